"""The next-token network: a map encoder, and blocks of temporal, map and social attention.

`decode` takes any number of new steps after a cache, so one function serves teacher forcing and rollouts.
"""

import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from einops import rearrange, repeat
from flax import nnx

from common.arrays import Array, Bool, Float, Key
from common.nn.attention import Edges, EdgeWeights, Sources, shortlist
from common.nn.layers import MLP
from common.nn.stack import REMAT
from planr1_jax import features
from planr1_jax.elements import Elements
from planr1_jax.inputs import Agents
from planr1_jax.map_encoder import MapEncoder, attention_unit, table
from planr1_jax.settings import CLASSES, STRIDE, ModelSettings
from planr1_jax.tokens import Nodes, Vocabulary

_MOTION_SCALE = (0.25, 0.12, 0.04)  # a typical change of (x, y, heading) from one token to the next


class Context(NamedTuple):
    """What one network computes once for a scene."""

    vocabulary: Vocabulary
    agents: Agents
    elements: Elements
    agent_features: Float[Array, "agent width"]
    map_sources: tuple[Sources, ...]  # by block
    weights: tuple[tuple[EdgeWeights, ...], ...]  # by block and unit


class Cache(NamedTuple):
    """The last `window` steps, with each block's temporal keys and values."""

    pose: Float[Array, "agent window 3"]
    valid: Bool[Array, "agent window"]
    sources: tuple[Sources, ...]
    complete: Bool[Array, ""]  # whether every map element and link so far found room


class Block(nnx.Module):
    def __init__(self, settings: ModelSettings, rngs: nnx.Rngs) -> None:
        self.temporal = attention_unit(settings, rngs, cross=False)
        self.map = attention_unit(settings, rngs, cross=True)
        self.social = attention_unit(settings, rngs, cross=False)


class Network(nnx.Module):
    def __init__(self, settings: ModelSettings, dtype: jnp.dtype, rngs: nnx.Rngs) -> None:
        self.settings, self.dtype = settings, dtype
        width, edge = settings.width, settings.edge_width
        self.map_encoder = MapEncoder(settings, rngs)
        self.kinds, self.roles = table(CLASSES, settings, rngs), table(2, settings, rngs)
        self.tokens = nnx.Param(jnp.concatenate([table(settings.tokens, settings, rngs)[...] for _ in range(CLASSES)]))
        self.agent = MLP(4, width, width, rngs)
        self.fusion = MLP(2 * width + 6 * settings.token_geometry, width, width, rngs)
        self.temporal_edge, self.map_edge, self.social_edge = (
            MLP(inputs, edge, edge, rngs) for inputs in ((7, 14, 12) if settings.rich_edges else (6, 6, 5))
        )
        self.blocks = nnx.List([Block(settings, rngs) for _ in range(settings.blocks)])
        self.head = MLP(width, width, settings.tokens + 6 * settings.token_geometry, rngs)

    def encode(
        self, vocabulary: Vocabulary, agents: Agents, elements: Elements, key: Key[Array, ""] | None = None
    ) -> Context:
        is_other = (jnp.arange(len(agents.kind)) > 0).astype(int)
        agent = self.agent(agents.extent) + self.kinds[agents.kind] + self.roles[is_other]
        encoded = self.map_encoder(elements, self.dtype, key)
        weights = tuple(tuple(u.fold(self.dtype) for u in (b.temporal, b.map, b.social)) for b in self.blocks)
        sources = tuple(b.map.sources(encoded[None], w[1]) for b, w in zip(self.blocks, weights, strict=True))
        return Context(vocabulary, agents, elements, agent, sources, weights)

    def empty_cache(self, context: Context) -> Cache:
        shape, links = (len(context.agents.kind), self.settings.window), context.elements.links
        blank = jnp.zeros((*shape, self.settings.width), self.dtype)
        sources = (Sources(blank, blank),) * len(self.blocks)
        return Cache(jnp.zeros((*shape, 3)), jnp.zeros(shape, bool), sources, jnp.asarray(not links or links.complete))

    def decode(
        self, context: Context, nodes: Nodes, cache: Cache, *, ego_only: bool = False, key: Key[Array, ""] | None = None
    ) -> tuple[Float[Array, "row step width"], Cache]:
        """The nodes' final features, for all agents or for the ego alone. A key turns dropout on."""
        agents, steps = nodes.token.shape
        motion = context.vocabulary[context.agents.kind[:, None], nodes.token]
        pose, valid = jnp.concatenate([cache.pose, nodes.pose], 1), jnp.concatenate([cache.valid, nodes.valid], 1)
        temporal = self._temporal_edges(pose, valid, motion)
        (to_map, covered), social = self._map_edges(context.elements, nodes, motion), self._social_edges(nodes, motion)
        keys = [None] * (3 * len(self.blocks)) if key is None else list(jax.random.split(key, 3 * len(self.blocks)))

        def run(depth: int, x: Array) -> tuple[Array, Sources]:
            block, (temporal_weights, map_weights, social_weights) = self.blocks[depth], context.weights[depth]
            own_keys, fresh = iter(keys[3 * depth :]), block.temporal.sources(x, temporal_weights)
            past = jax.tree.map(lambda old, new: jnp.concatenate([old, new], 1), cache.sources[depth], fresh)
            x = rearrange(x, "a t w -> (a t) 1 w")
            x = block.temporal(x, jax.tree.map(self._windows, past), temporal, temporal_weights, next(own_keys))
            x = block.map(x.swapaxes(0, 1), context.map_sources[depth], to_map, map_weights, next(own_keys))
            x = rearrange(x, "1 (a t) w -> t a w", a=agents)
            rows = slice(1 if ego_only and depth == len(self.blocks) - 1 else None)
            edges = jax.tree.map(operator.itemgetter((slice(None), rows)), social)
            x = block.social(x[:, rows], block.social.sources(x, social_weights), edges, social_weights, next(own_keys))
            return x.swapaxes(0, 1), jax.tree.map(lambda each: each[:, steps:], past)

        x, kept, policy = self._embed(context, nodes, motion), [], REMAT[self.settings.remat]
        for depth in range(len(self.blocks)):
            x, sources = (jax.checkpoint(run, policy=policy, static_argnums=0) if policy else run)(depth, x)
            kept.append(sources)
        return x, Cache(pose[:, steps:], valid[:, steps:], tuple(kept), cache.complete & covered)

    def logits(
        self, context: Context, x: Float[Array, "row step width"], nodes: Nodes
    ) -> Float[Array, "row step token"]:
        """The next token's logits for the first rows of `nodes`."""
        output = self.head(x).astype(jnp.float32)
        if not self.settings.token_geometry:
            return output
        # Add a heavy-tailed peak around a predicted change of the last motion.
        kind, logits = context.agents.kind[: len(x)], output[..., 6:]
        last, choices = context.vocabulary[kind[:, None], nodes.token[: len(x)]], context.vocabulary[kind]
        centre = last + output[..., :3] * jnp.array(_MOTION_SCALE) / 2
        sharpness = jnp.exp(output[..., 3:6] / 4) / jnp.array(_MOTION_SCALE)
        misses = (((choices[:, None, :, i] - centre[..., i, None]) * sharpness[..., i, None]) ** 2 for i in range(3))
        return logits / 4 - 5 * jnp.log(1 + sum(misses) / 4)

    def _embed(self, context: Context, nodes: Nodes, motion: Array) -> Array:
        token = self.tokens[context.agents.kind[:, None] * self.settings.tokens + nodes.token]
        parts = [repeat(context.agent_features, "a w -> a t w", t=nodes.token.shape[1]), token]
        if self.settings.token_geometry:
            parts += [motion * jnp.array([2.0, 8.0, 16.0]), 4 * jnp.tanh(motion * jnp.array([1.0, 4.0, 16.0]))]
        return self.fusion(jnp.concatenate(parts, axis=-1).astype(self.dtype))

    def _windows(self, past: Array) -> Array:
        """From [agent, window + step, ...] to [node, window + 1, ...], ending with the node's own step."""
        size = self.settings.window + 1
        steps = past.shape[1] - size + 1
        if steps == 1:
            return past
        return jnp.stack([past[:, lag : lag + steps] for lag in range(size)], axis=2).reshape(-1, size, *past.shape[2:])

    def _temporal_edges(self, pose: Array, valid: Array, motion: Array) -> Edges:
        source, lag = self._windows(pose), jnp.arange(-self.settings.window, 1.0)
        seen = features.relative(source, source[:, -1:])
        if self.settings.rich_edges:
            surplus = seen[0] - lag * motion[..., 0].reshape(-1, 1)  # against a steady speed
            described = [
                seen[0] / 20,
                surplus / 2,
                jnp.tanh(surplus * 2),
                jnp.tanh(seen[1]),
                seen[2],
                4 * seen[3],
                lag / 3,
            ]
        else:
            described = [*features.polar(*seen), STRIDE * lag]
        embedding = self.temporal_edge.standardised(features.stack(described), self.dtype)
        return Edges(embedding[:, None], self._windows(valid)[:, None])

    def _map_edges(self, elements: Elements, nodes: Nodes, motion: Array) -> tuple[Edges, Array]:
        """Also whether `map_neighbours` covered the radius."""
        target = nodes.pose.reshape(-1, 3)
        seen = features.relative(elements.pose, target[:, None])
        if self.settings.rich_edges:
            anchor, seen = seen, features.nearest_points(elements, target)
            step = motion[..., 0].reshape(-1, 1)
            described = [*features.cartesian(*seen), anchor[0] / 10, jnp.tanh(anchor[1] / 4), anchor[3], step / 4]
            described += [elements.has_heading, elements.on_route, jnp.tanh(step - elements.speed_limit / 2)]
        else:
            described = [*features.polar(*seen), elements.has_heading]
        distance, stacked = (seen[0] ** 2 + seen[1] ** 2)[None], features.stack(described)[None]
        near, cap = elements.valid & (distance < self.settings.map_radius**2), self.settings.map_neighbours
        if not 0 < cap < len(elements.kind):
            return Edges(self.map_edge.standardised(stacked, self.dtype), near), jnp.array(True)
        kept = shortlist(jnp.where(near, distance, jnp.inf), cap)
        embedding = self.map_edge.standardised(jnp.take_along_axis(stacked, kept.index[..., None], axis=2), self.dtype)
        covered = (near.sum(axis=-1) <= cap) | ~nodes.valid.ravel()
        return Edges(embedding, jnp.take_along_axis(near, kept.index, axis=2), kept), covered.all()

    def _social_edges(self, nodes: Nodes, motion: Array) -> Edges:
        pose, step = nodes.pose.swapaxes(0, 1), motion[..., 0].T
        seen = features.relative(pose[:, None], pose[:, :, None])
        if self.settings.rich_edges:
            described = [*features.cartesian(*seen), *features.closing(seen, step[:, None], step[:, :, None])]
        else:
            described = features.polar(*seen)
        near = nodes.valid.T[:, None] & (seen[0] ** 2 + seen[1] ** 2 < self.settings.agent_radius**2)
        return Edges(self.social_edge.standardised(features.stack(described), self.dtype), near)
