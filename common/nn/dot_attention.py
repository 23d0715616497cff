"""Scaled dot-product attention with float32 softmax. Query head i reads key head i // (heads / key heads)."""

import jax
import jax.numpy as jnp
from einops import rearrange

from common.arrays import Array, Bool, Float
from common.nn.layers import batched_product

_MASKED = -1e30


def attend(
    query: Float[Array, "batch token head depth"],
    keys: Float[Array, "batch token kv_head depth"],
    values: Float[Array, "batch token kv_head depth"],
    *,
    causal: bool,
) -> Float[Array, "batch token head depth"]:
    """Self-attention within each sequence, by cuDNN's fused kernel where that applies."""
    if _can_fuse(query):
        return jax.nn.dot_product_attention(query, keys, values, is_causal=causal, implementation="cudnn")
    return attend_masked(query, keys, values, jnp.tri(query.shape[1], dtype=bool) if causal else None)


def _can_fuse(query: Array) -> bool:
    """cuDNN needs half precision, a head depth that is a multiple of 8 up to 128, and Ampere or later."""
    device, depth = jax.local_devices()[0], query.shape[-1]
    recent = device.client.platform_version.count("cuda") > 0 and float(device.compute_capability) >= 8
    return recent and query.dtype in (jnp.bfloat16, jnp.float16) and depth % 8 == 0 and depth <= 128


def attend_masked(
    query: Float[Array, "batch token head depth"],
    keys: Float[Array, "batch token kv_head depth"],
    values: Float[Array, "batch token kv_head depth"],
    visible: Bool[Array, "token token"] | None,
) -> Float[Array, "batch token head depth"]:
    """Self-attention in which row i of `visible` says what token i sees."""
    tokens, kv_heads = keys.shape[1:3]
    query = rearrange(query * query.shape[-1] ** -0.5, "b t (k g) d -> b k (g t) d", k=kv_heads)
    scores = batched_product(query, keys.swapaxes(1, 2), True).astype(jnp.float32)
    if visible is not None:
        scores = jnp.where(jnp.tile(visible, (query.shape[2] // tokens, 1)), scores, _MASKED)
    message = batched_product(jax.nn.softmax(scores).astype(values.dtype), values.swapaxes(1, 2), False)
    return rearrange(message, "b k (g t) d -> b t (k g) d", t=tokens)


def attend_after_prefix(
    query: Float[Array, "block token head depth"],
    keys: Float[Array, "block token kv_head depth"],
    values: Float[Array, "block token kv_head depth"],
    prefix_keys: Float[Array, "prefix kv_head depth"],
    prefix_values: Float[Array, "prefix kv_head depth"],
) -> Float[Array, "block token head depth"]:
    """Each block sees itself and the prefix. All blocks' queries meet one copy of the prefix in a single product."""
    blocks, tokens, kv_heads, depth = keys.shape
    query = rearrange(query * depth**-0.5, "b t (k g) d -> k b (g t) d", k=kv_heads)
    keys, values = (rearrange(each, "b t k d -> k b t d") for each in (keys, values))
    own = batched_product(query, keys, True).astype(jnp.float32)
    shared = batched_product(query.reshape(kv_heads, -1, depth), prefix_keys.swapaxes(0, 1), True)
    shared = shared.reshape(*query.shape[:-1], -1).astype(jnp.float32)
    shares = jax.nn.softmax(jnp.concatenate([shared, own], axis=-1)).astype(values.dtype)
    shared, own = jnp.split(shares, [len(prefix_keys)], axis=-1)
    message = batched_product(shared.reshape(kv_heads, -1, len(prefix_keys)), prefix_values.swapaxes(0, 1), False)
    message = message.reshape(query.shape) + batched_product(own, values, False)
    return rearrange(message, "k b (g t) d -> b t (k g) d", b=blocks, t=tokens)
