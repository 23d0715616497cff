"""State tokens <DYN, TYPE, MS, TS>: their embeddings, and the heads that predict the next step's."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from common import geometry
from common.arrays import Array, Bool, Float, Int
from common.nn.layers import MLP, Linear
from common.rl.objective import log_probability
from maple_jax.agents import Cast, States, segment_of
from maple_jax.percept import Line, Lines, Signal, Type
from maple_jax.settings import LINE_POINTS, ModelSettings

FIELDS = 4
LINE_FEATURES = 2 * len(range(0, LINE_POINTS, 2)) + len(Line) + len(Signal) + 1
_NEIGHBOUR_FEATURES = 8 + len(Type)
_COMPRESSION = np.float32([8.0, 2.0])  # metres ahead and aside, beyond which a position is known less finely


class Atlas(NamedTuple):
    """The lines, and a token for each and for "none"."""

    lines: Lines
    tokens: Float[Array, "line+1 width"]

    def signal(self, segment: Int[Array, "agent"]) -> Int[Array, "agent"]:
        return jnp.append(self.lines.signal, Signal.NONE)[segment]


def table(rngs: nnx.Rngs, *shape: int) -> nnx.Param:
    return nnx.Param(0.3 * jax.random.normal(rngs.params(), shape))


def _compress(points: Float[Array, "*shape 2"]) -> Float[Array, "*shape 2"]:
    scaled = points / _COMPRESSION
    return scaled * jax.lax.rsqrt(1 + abs(scaled))


def line_features(lines: Lines, frame: Float[Array, "3"]) -> Float[Array, "line feature"]:
    points = _compress(geometry.point_to_local(lines.points[:, ::2], frame)).reshape(len(lines.kind), -1)
    classes = jax.nn.one_hot(lines.kind, len(Line)), jax.nn.one_hot(lines.signal, len(Signal))
    return jnp.where(lines.valid[:, None], jnp.column_stack([points, *classes, lines.governs]), 0.0)


def dynamics(states: States) -> Float[Array, "agent 6"]:
    pose = states.pose
    return jnp.column_stack(
        [pose[:, :2] / 50, geometry.direction(pose[:, 2]), states.speed / 10, states.acceleration / 3]
    )


class _Pooled(nnx.Module):
    """For each agent, the strongest features among the things that it sees."""

    def __init__(self, inputs: int, hidden: int, width: int, rngs: nnx.Rngs) -> None:
        self.first, self.own = Linear(inputs, hidden, rngs), Linear(width, hidden, rngs, bias=False, gain=0.5)
        self.second, self.out = Linear(hidden, hidden, rngs), Linear(hidden, width, rngs)

    def __call__(self, things: Float[Array, "agent thing _"], seen: Bool[Array, "_ thing"], own: Array) -> Array:
        hidden = self.second(jax.nn.relu(self.first(things) + self.own(own)[:, None]))
        return self.out(jax.nn.relu(jnp.where(seen[..., None], hidden, 0.0).max(axis=1)))


class StateTokens(nnx.Module):
    def __init__(self, settings: ModelSettings, width: int, rngs: nnx.Rngs) -> None:
        self.settings = settings
        self.dynamics, self.size = MLP(6, width, width, rngs), Linear(2, width, rngs)
        self.types, self.signals = table(rngs, len(Type), width), table(rngs, len(Signal), width)
        self.head = MLP(width, width, 6 + len(Type) + len(Signal) + width, rngs, gain=0.2)
        if hidden := settings.surroundings:
            self.neighbours = _Pooled(_NEIGHBOUR_FEATURES, hidden, width, rngs)
            self.lines, self.lane = _Pooled(LINE_FEATURES, hidden, width, rngs), Linear(LINE_FEATURES, width, rngs)

    def embed(
        self, cast: Cast, states: States, atlas: Atlas, role: Float[Array, "agent width"]
    ) -> Float[Array, "agent field width"]:
        segment, shown = segment_of(states.pose, atlas.lines), np.float32([1] * 5 + [self.settings.acceleration])
        on_line = jax.nn.one_hot(segment, len(atlas.tokens))
        moving, lane = self.dynamics(dynamics(states) * shown), on_line @ atlas.tokens
        if self.settings.surroundings:
            own, others = moving + role, cast.valid & ~np.eye(len(segment), dtype=bool)
            lines = jax.vmap(line_features, (None, 0))(atlas.lines, states.pose)
            moving += self.neighbours(_neighbour_features(cast, states), others, own)
            lane += self.lines(lines, atlas.lines.valid[None], own) + self.lane((lines * on_line[:, :-1, None]).sum(1))
        kind = self.types[cast.type] + self.size(cast.size / 4)
        signal = jax.nn.one_hot(atlas.signal(segment), len(Signal)) @ self.signals[...]
        return jnp.stack([moving, kind, lane, signal], axis=1)

    def transition_loss(
        self, hidden: Float[Array, "agent width"], cast: Cast, following: States, atlas: Atlas
    ) -> Float[Array, "agent"]:
        """L1 on the change of the dynamics, and cross-entropy on the type, the map segment and its signal."""
        change, kind, signal, pointer = jnp.split(self.head(hidden), np.cumsum([6, len(Type), len(Signal)]), axis=-1)
        lines, segment = atlas.lines, segment_of(following.pose, atlas.lines)
        offered = jnp.append(lines.valid & (lines.kind == Line.CENTRE), True)
        scores = jnp.where(offered, pointer @ atlas.tokens.T / np.sqrt(hidden.shape[-1]), -1e9)
        chosen = (kind, cast.type), (scores, segment), (signal, atlas.signal(segment))
        error = abs(dynamics(cast.start) + change / 4 - dynamics(following)).sum(axis=-1)
        return error - sum(log_probability(logits, label) for logits, label in chosen)


def _neighbour_features(cast: Cast, states: States) -> Float[Array, "agent agent feature"]:
    frame, count = states.pose[:, None], len(cast.type)
    place = _compress(geometry.point_to_local(states.pose[:, :2], frame))
    heading = geometry.rotate(geometry.direction(states.pose[:, 2]), -frame[..., 2])
    velocity = (heading * states.speed[:, None] - states.speed[:, None, None] * np.float32([1, 0])) / 5
    kind = jnp.column_stack([cast.size / 4, jax.nn.one_hot(cast.type, len(Type))])
    return jnp.concatenate([place, heading, velocity, jnp.broadcast_to(kind, (count, *kind.shape))], axis=-1)
