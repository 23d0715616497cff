"""A Qwen2.5 or Llama decoder on embeddings, for one scene: a causal prefix, then blocks of action tokens."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from common.arrays import Array, Bool, Float, Int
from common.errors import require
from common.nn.dot_attention import attend, attend_after_prefix, attend_masked
from common.nn.layers import Linear, RMSNorm
from common.nn.stack import REMAT, scan_layers, stack_layers


@dataclasses.dataclass(frozen=True)
class DecoderSettings:
    """The defaults are Qwen2.5-0.5B's."""

    width: int = 896
    heads: int = 14
    kv_heads: int = 2
    layers: int = 24
    ffn_width: int = 4864
    expert_width: int = 0  # of the action tokens' own FFN; with 0 they use the main one
    rope_theta: float = 1e6
    qkv_bias: bool = True
    epsilon: float = 1e-6
    remat: str = "none"  # what the backward pass recomputes: also "cheap", which is all but products, or "full"

    def __post_init__(self) -> None:
        for name in ("width", "heads", "kv_heads", "layers", "ffn_width", "rope_theta", "epsilon"):
            require(getattr(self, name) > 0, f"The decoder's {name}", getattr(self, name), "positive")
        require(self.expert_width >= 0, "The decoder's expert_width", self.expert_width, "0 or more")
        even = self.width % (2 * self.heads) == 0
        require(even, "The decoder's width", self.width, f"a multiple of twice its {self.heads} heads")
        grouped = self.heads % self.kv_heads == 0
        require(grouped, "The decoder's kv_heads", self.kv_heads, f"a divisor of its {self.heads} heads")
        require(self.remat in REMAT, "The decoder's remat", self.remat, f"one of {', '.join(REMAT)}")

    @property
    def depth(self) -> int:
        return self.width // self.heads


class Cache(NamedTuple):
    """A prefix's rotated keys and its values. It holds only for the weights that produced it."""

    keys: Float[Array, "*scene layer token kv_head depth"]
    values: Float[Array, "*scene layer token kv_head depth"]


class FeedForward(nnx.Module):
    """RMS norm, then SwiGLU."""

    def __init__(self, width: int, hidden: int, epsilon: float, rngs: nnx.Rngs) -> None:
        self.norm = RMSNorm(width, epsilon)
        self.gate_up = Linear(width, 2 * hidden, rngs, bias=False)
        self.down = Linear(hidden, width, rngs, bias=False)

    def __call__(self, x: Float[Array, "row width"]) -> Float[Array, "row width"]:
        gate, up = jnp.split(self.gate_up(self.norm(x)), 2, axis=-1)
        return self.down(jax.nn.silu(gate) * up)


class _Adapter(nnx.Module):
    """LoRA: a low-rank term beside a linear layer, which starts at zero."""

    def __init__(self, beside: Linear, rank: int, rngs: nnx.Rngs) -> None:
        inputs, outputs = beside.kernel.shape
        self.down, self.up = Linear(inputs, rank, rngs, bias=False), Linear(rank, outputs, rngs, bias=False, gain=0.0)

    def __call__(self, x: Float[Array, "row inputs"]) -> Float[Array, "row outputs"]:
        return self.up(self.down(x))


class _Layer(nnx.Module):
    def __init__(self, settings: DecoderSettings, lora_rank: int, rngs: nnx.Rngs) -> None:
        self.settings, self.adapted, width = settings, lora_rank > 0, settings.width
        self.norm = RMSNorm(width, settings.epsilon)
        self.qkv = Linear(width, width + 2 * settings.kv_heads * settings.depth, rngs, bias=settings.qkv_bias)
        self.out = Linear(width, width, rngs, bias=False)
        self.ffn = FeedForward(width, settings.ffn_width, settings.epsilon, rngs)
        if settings.expert_width:
            self.expert = FeedForward(width, settings.expert_width, settings.epsilon, rngs)
        if lora_rank:
            self.lora = nnx.Dict({name: _Adapter(getattr(self, name), lora_rank, rngs) for name in ("qkv", "out")})

    def _project(self, name: str, x: Array) -> Array:
        return getattr(self, name)(x) + self.lora[name](x) if self.adapted else getattr(self, name)(x)

    def mix(
        self, x: Float[Array, "row width"], positions: range | Array, attention: Callable[[Array, Array, Array], Array]
    ) -> tuple[Float[Array, "row width"], Array, Array]:
        """The attention half of the layer, and its keys and values. The rows are sequences laid end to end."""
        heads, kv_heads, depth = self.settings.heads, self.settings.kv_heads, self.settings.depth
        projected = self._project("qkv", self.norm(x)).reshape(-1, len(positions), heads + 2 * kv_heads, depth)
        query, keys, values = jnp.split(projected, [heads, heads + kv_heads], axis=2)
        query, keys = (_rotate(each, positions, self.settings.rope_theta) for each in (query, keys))
        return x + self._project("out", attention(query, keys, values).reshape(x.shape)), keys, values

    def feed(self, x: Float[Array, "row width"], *, expert: bool) -> Float[Array, "row width"]:
        return x + (self.expert if expert and self.settings.expert_width else self.ffn)(x)


def _rotate(x: Float[Array, "block token head depth"], positions: range | Array, theta: float) -> Array:
    """RoPE, pairing dimension j with j + depth / 2."""
    half, xp = x.shape[-1] // 2, np if isinstance(positions, range) else jnp
    angles = xp.asarray(positions)[:, None, None] * theta ** (-np.arange(half) / half)
    cos, sin = jnp.asarray(xp.cos(angles), x.dtype), jnp.asarray(xp.sin(angles), x.dtype)
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


class Decoder(nnx.Module):
    """Computes in the precision of its input. Hidden states are returned after the final norm."""

    def __init__(self, settings: DecoderSettings, rngs: nnx.Rngs, lora_rank: int = 0) -> None:
        """With a rank, the attention's projections get adapters, whose weights are under "lora"."""
        self.settings = settings
        self.layers = stack_layers(functools.partial(_Layer, settings, lora_rank), settings.layers, rngs)
        self.norm = RMSNorm(settings.width, settings.epsilon)

    def prefill(self, x: Float[Array, "token width"]) -> tuple[Float[Array, "token width"], Cache]:
        """A causal pass over the prefix."""

        def step(layer: _Layer, x: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
            x, keys, values = layer.mix(x, range(len(x)), functools.partial(attend, causal=True))
            return layer.feed(x, expert=False), (keys[0], values[0])

        x, kept = scan_layers(step, self.layers, x, remat=self.settings.remat)
        return self.norm(x), Cache(*kept)

    def cache(self, x: Float[Array, "token width"]) -> Cache:
        """The prefix's cache alone. Under `jit`, an unrolled stack skips its last attention and FFN."""
        return self.prefill(x)[1]

    def extend(
        self, x: Float[Array, "block token width"], cache: Cache, *, expert: bool
    ) -> Float[Array, "block token width"]:
        """Independent blocks, each placed right after the prefix and seeing all of it and all of itself."""
        start = cache.keys.shape[1]
        positions = range(start, start + x.shape[1])

        def step(layer: _Layer, x: Array, prefix: tuple[Array, Array]) -> tuple[Array, None]:
            attention = functools.partial(attend_after_prefix, prefix_keys=prefix[0], prefix_values=prefix[1])
            x = layer.mix(x, positions, attention)[0]
            return layer.feed(x, expert=expert), None

        rows, _ = scan_layers(step, self.layers, x.reshape(-1, x.shape[-1]), tuple(cache), remat=self.settings.remat)
        return self.norm(rows).reshape(x.shape)

    def advance(
        self,
        x: Float[Array, "token width"],
        prefix: Cache,
        past: Cache,
        step: Int[Array, ""],
        valid: Bool[Array, "token"],
    ) -> tuple[Float[Array, "token width"], Cache]:
        """One of a series of like blocks, and its own keys and values. `past` has room for those of the earlier ones.

        A block's tokens share one position, and see the prefix and the valid tokens up to and including their block.
        """
        room = past.keys.shape[1] // len(x)
        visible = ((jnp.arange(room + 1) < step).at[-1].set(True)[:, None] & valid).ravel()
        positions = jnp.full(len(x), prefix.keys.shape[1] + step)

        def run(layer: _Layer, x: Array, caches: tuple[Cache, Cache]) -> tuple[Array, Cache]:
            def attention(query: Array, *own: Array) -> Array:
                joined = (jnp.concatenate([old[None], new], axis=1) for old, new in zip(caches[1], own, strict=True))
                return attend_after_prefix(query, next(joined), next(joined), *caches[0], visible)

            x, keys, values = layer.mix(x, positions, attention)
            return layer.feed(x, expert=False), Cache(keys[0], values[0])

        x, own = scan_layers(run, self.layers, x, (prefix, past), remat=self.settings.remat)
        return self.norm(x), own

    def uncached(
        self, prefix: Float[Array, "prefix width"], block: Float[Array, "token width"], *, expert: bool
    ) -> Float[Array, "token width"]:
        """What `extend` gives for one block, in a single masked pass over the prefix and the block together."""
        start, length = len(prefix), len(prefix) + len(block)
        visible = np.tri(length, dtype=bool)
        visible[start:] = True

        def step(layer: _Layer, x: Array, _: None) -> tuple[Array, None]:
            x = layer.mix(x, range(length), functools.partial(attend_masked, visible=visible))[0]
            return jnp.concatenate([layer.feed(x[:start], expert=False), layer.feed(x[start:], expert=expert)]), None

        x, _ = scan_layers(step, self.layers, jnp.concatenate([prefix, block]), remat=self.settings.remat)
        return self.norm(x[start:])
