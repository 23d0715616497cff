"""Scaled dot-product attention with float32 softmax. Query head i reads key head i // (heads / key heads).

Export finds the jitted functions by their names, and puts PyTorch's fused attention in their place.
"""

import functools

import jax
import jax.numpy as jnp
from einops import rearrange

from common.arrays import Array, Bool, Float
from common.nn.layers import batched_product, target_platform

_MASKED = -1e30


def attend(
    query: Float[Array, "batch token head depth"],
    keys: Float[Array, "batch key kv_head depth"],
    values: Float[Array, "batch key kv_head depth"],
    *,
    causal: bool,
) -> Float[Array, "batch token head depth"]:
    """Attention within each sequence, by cuDNN's fused kernel where that applies."""
    return (_attend_causally if causal else _attend_freely)(query, keys, values, _can_fuse(query))


@functools.partial(jax.jit, static_argnums=3)
def _attend_causally(query: Array, keys: Array, values: Array, fused: bool) -> Array:
    return _attend(query, keys, values, fused, causal=True)


@functools.partial(jax.jit, static_argnums=3)
def _attend_freely(query: Array, keys: Array, values: Array, fused: bool) -> Array:
    return _attend(query, keys, values, fused, causal=False)


def _attend(query: Array, keys: Array, values: Array, fused: bool, *, causal: bool) -> Array:
    batch, tokens, sources = len(query), query.shape[1], keys.shape[1]
    if not fused:
        return attend_masked(query, keys, values, jnp.tri(tokens, dtype=bool) if causal else None)
    # JAX refuses to differentiate the kernel at odd lengths, so a hidden token is appended.
    query, keys, values = (jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, 0), (0, 0))) for x in (query, keys, values))
    lengths = jnp.full(batch, sources, jnp.int32) if sources % 2 and not causal else None
    return jax.nn.dot_product_attention(
        query, keys, values, is_causal=causal, key_value_seq_lengths=lengths, implementation="cudnn"
    )[:, :tokens]


def _can_fuse(query: Array) -> bool:
    """cuDNN needs half precision, a head depth that is a multiple of 8 up to 128, and Ampere or later."""
    device, depth = jax.local_devices()[0], query.shape[-1]
    recent = "cuda" in device.client.platform_version and float(device.compute_capability) >= 8
    fits = query.dtype in (jnp.bfloat16, jnp.float16) and depth % 8 == 0 and depth <= 128
    return recent and fits and target_platform() != "tpu"


@jax.jit
def attend_masked(
    query: Float[Array, "batch token head depth"],
    keys: Float[Array, "batch key kv_head depth"],
    values: Float[Array, "batch key kv_head depth"],
    visible: Bool[Array, "token key"] | None,
) -> Float[Array, "batch token head depth"]:
    """Row i of `visible` says what token i sees."""
    tokens, kv_heads = query.shape[1], keys.shape[2]
    query = rearrange(query * query.shape[-1] ** -0.5, "b t (k g) d -> b k (g t) d", k=kv_heads)
    scores = batched_product(query, keys.swapaxes(1, 2), True).astype(jnp.float32)
    if visible is not None:
        scores = jnp.where(jnp.tile(visible, (query.shape[2] // tokens, 1)), scores, _MASKED)
    message = batched_product(jax.nn.softmax(scores).astype(values.dtype), values.swapaxes(1, 2), False)
    return rearrange(message, "b k (g t) d -> b t (k g) d", t=tokens)


@jax.jit
def attend_after_prefix(
    query: Float[Array, "block token head depth"],
    keys: Float[Array, "block key kv_head depth"],
    values: Float[Array, "block key kv_head depth"],
    prefix_keys: Float[Array, "prefix kv_head depth"],
    prefix_values: Float[Array, "prefix kv_head depth"],
    visible: Bool[Array, "key"] | None = None,
) -> Float[Array, "block token head depth"]:
    """Each block sees its own visible keys and the prefix. All queries meet one copy of the prefix in one product."""
    tokens, (blocks, sources, kv_heads, depth) = query.shape[1], keys.shape
    query = rearrange(query * depth**-0.5, "b t (k g) d -> k b (g t) d", k=kv_heads)
    keys, values = (rearrange(each, "b t k d -> k b t d") for each in (keys, values))
    # With the prefix's tokens last, the backward pass transposes queries and messages, not the wider scores.
    prefix_keys, prefix_values = (rearrange(each, "p k d -> k d p") for each in (prefix_keys, prefix_values))
    own = batched_product(query, keys, True).astype(jnp.float32).reshape(kv_heads, -1, sources)
    own = own if visible is None else jnp.where(visible, own, _MASKED)
    shared = batched_product(query.reshape(kv_heads, -1, depth), prefix_keys, False).astype(jnp.float32)
    peak = jax.lax.stop_gradient(jnp.maximum(own.max(axis=-1), shared.max(axis=-1)))[..., None]
    own, shared = jnp.exp(own - peak), jnp.exp(shared - peak)  # one softmax over both, normalised at the end
    gain = 1 / (own.sum(axis=-1) + shared.sum(axis=-1))[..., None]
    message = batched_product(shared.astype(values.dtype), prefix_values, True)
    own = own.astype(values.dtype).reshape(kv_heads, blocks, -1, sources)
    message = (message + batched_product(own, values, False).reshape(message.shape)) * gain
    return rearrange(message.astype(values.dtype), "k (b g t) d -> b t (k g) d", b=blocks, t=tokens)
