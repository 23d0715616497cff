"""What the backbone is told of a scene: objects and map lines, either perceived or true."""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp

from common.arrays import Array, Bool, Float, Int


class Type(enum.IntEnum):
    CAR = 0
    TRUCK = 1
    PEDESTRIAN = 2
    CYCLIST = 3
    PROP = 4  # cones, barriers and whatever else never moves


class Line(enum.IntEnum):
    DASHED = 0
    SOLID = 1
    DOUBLE_SOLID = 2
    CENTRE = 3
    LIGHT = 4  # this and the next lie across the end of a lane
    STOP = 5


class Signal(enum.IntEnum):
    """What holds traffic at the end of a lane."""

    GREEN = 0
    YELLOW = 1
    RED = 2
    STOP = 3
    NONE = 4


class Objects(NamedTuple):
    pose: Float[Array, "object 3"]
    velocity: Float[Array, "object 2"]
    size: Float[Array, "object 3"]
    type: Int[Array, "object"]
    valid: Bool[Array, "object"]


class Lines(NamedTuple):
    points: Float[Array, "line point 2"]
    kind: Int[Array, "line"]
    signal: Int[Array, "line"]
    governs: Bool[Array, "line"]  # whether it is a light or sign that the ego must obey
    valid: Bool[Array, "line"]

    @property
    def segments(self) -> Float[Array, "line segment 2 2"]:
        return jnp.stack([self.points[:, :-1], self.points[:, 1:]], axis=2)


class Features(NamedTuple):
    """The Q-Former's outputs."""

    scene: Float[Array, "query feature"]
    objects: Float[Array, "object feature"]
    lines: Float[Array, "line feature"]


class Percept(NamedTuple):
    objects: Objects
    lines: Lines
    features: Features | None  # None in vector mode
    ego: Float[Array, "11"]
    ego_size: Float[Array, "3"]
    command: Int[Array, ""]


def least(cost: Float[Array, "row"], count: int) -> tuple[Int[Array, "count"], Bool[Array, "count"]]:
    """The rows of least cost in order, and which of them have a finite one."""
    gain, index = jax.lax.top_k(-jnp.pad(cost, (0, max(count - len(cost), 0)), constant_values=jnp.inf), count)
    return jnp.minimum(index, len(cost) - 1), gain > -jnp.inf


def take[Rows](rows: Rows, index: Int[Array, "*shape"]) -> Rows:
    return jax.tree.map(lambda field: jnp.asarray(field)[index], rows)
