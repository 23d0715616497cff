"""A Q-Former decoder: learnt queries, each anchored at a point around the ego, that read the image tokens."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from flax import nnx

from common import geometry
from common.arrays import Array, Float
from common.nn.dot_attention import attend
from common.nn.layers import MLP, LayerNorm, Linear
from common.nn.stack import scan_layers, stack_layers
from maple_jax.settings import PerceptionSettings

_RANGES = (9.0, 28.0, 16.0, 42.0)  # metres, in turn
_CROWDING = 1.7  # above 1, anchors lie closer together ahead than behind


class Surround(NamedTuple):
    tokens: Float[Array, "token width"]
    bearing: Float[Array, "token 2"]  # of each token's ray, as a unit vector
    motion: Float[Array, "3"]  # the ego's speed, sideways speed and yaw rate


def anchors(count: int) -> tuple[Float[np.ndarray, "query"], Float[np.ndarray, "query"]]:
    """Bearings and ranges."""
    spread = (2 * np.arange(count) + 1) / count - 1
    bearing = np.pi * np.sign(spread) * abs(spread) ** _CROWDING
    return bearing.astype(np.float32), np.resize(np.float32(_RANGES), count)


class _Layer(nnx.Module):
    def __init__(self, settings: PerceptionSettings, rngs: nnx.Rngs) -> None:
        self.settings, width = settings, settings.width
        self.norms = nnx.List([LayerNorm(width) for _ in range(3)])
        self.query, self.key_value = Linear(width, width, rngs), Linear(width, 2 * width, rngs)
        self.read = Linear(width + 2 * settings.heads * bool(settings.locality), width, rngs)
        self.qkv, self.out = Linear(width, 3 * width, rngs), Linear(width, width, rngs, gain=0.3)
        self.ffn_in, self.ffn_out = Linear(width, settings.ffn_width, rngs), Linear(settings.ffn_width, width, rngs)

    def __call__(self, x: Float[Array, "query width"], sight: Surround, bearing: Array) -> Float[Array, "query width"]:
        x += self.read(self._look(self.norms[0](x), sight, bearing).reshape(len(x), -1))
        x += self.out(attend(*self._heads(self.qkv(self.norms[1](x)), 3), causal=False).reshape(x.shape))
        return x + self.ffn_out(jax.nn.relu(self.ffn_in(self.norms[2](x))))

    def _heads(self, x: Array, parts: int) -> list[Array]:
        return jnp.split(rearrange(x, "t (h d) -> 1 t h d", h=parts * self.settings.heads), parts, axis=2)

    def _look(self, x: Array, sight: Surround, bearing: Array) -> Array:
        """With `locality`, two more dimensions of each head carry bearings. In the scores they give the cosine between
        a query's and a token's, and in the values they tell a query where it has looked."""
        (query,), (keys, values) = self._heads(self.query(x), 1), self._heads(self.key_value(sight.tokens), 2)
        if not self.settings.locality:
            return attend(query, keys, values, causal=False)
        heads, depth = query.shape[2:]
        sharpness = np.geomspace(self.settings.locality, 2.0, heads, dtype=np.float32)[:, None]
        aim = geometry.direction(bearing)[None, :, None] * sharpness * np.float32(np.sqrt(depth + 2))
        rays = jnp.broadcast_to(sight.bearing[:, None], (*keys.shape[:3], 2))
        wide = (jnp.concatenate(pair, -1, jnp.float32) for pair in ((query, aim), (keys, rays), (values, rays)))
        message, looked = jnp.split(attend(*wide, causal=False)[0], [depth], axis=-1)
        offset = (geometry.rotate(looked, -bearing[:, None]) - np.float32([1, 0])) * np.sqrt(sharpness)
        return jnp.concatenate([message, offset], axis=-1, dtype=x.dtype)


class QueryDecoder(nnx.Module):
    """`count` queries for things, then the scene queries."""

    def __init__(self, settings: PerceptionSettings, count: int, remat: str, rngs: nnx.Rngs) -> None:
        self.counts, self.remat, width = (count, settings.scene_queries), remat, settings.width
        self.queries = nnx.Param(0.2 * jax.random.normal(rngs.params(), (sum(self.counts), width)))
        self.anchor = MLP(6, width, width, rngs)
        self.layers = stack_layers(functools.partial(_Layer, settings), settings.layers, rngs)
        self.norm = LayerNorm(width)

    def __call__(self, sight: Surround) -> tuple[Float[Array, "thing width"], Float[Array, "scene width"]]:
        bearing, distance = np.concatenate([anchors(count) for count in self.counts], axis=1)
        motion = geometry.rotate(sight.motion[:2] / 8, -bearing), jnp.full(len(bearing), 5 * sight.motion[2])
        placed = jnp.column_stack([geometry.direction(bearing), np.log(distance / 20), *motion])
        x = (self.queries[...] + self.anchor(placed)).astype(sight.tokens.dtype)
        x, _ = scan_layers(lambda layer, x, _: (layer(x, sight, bearing), None), self.layers, x, remat=self.remat)
        things, scene = jnp.split(self.norm(x), self.counts[:1])
        return things, scene
