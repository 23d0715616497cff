"""Alternating Step Decode: what a full frame leaves behind, and whether the next frame may start from it."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Bool, Float, Int
from common.scene import Observation
from reflect_jax.settings import STRIDE, WAYPOINTS

LONGEST_GAP = 5  # steps of 0.1 s
_TRACKING_ERROR = 1.0  # metres


class Memory(NamedTuple):
    waypoints: Float[Array, "waypoint 2"]  # in the frame in which they were planned
    clock: Int[Array, ""]
    command: Int[Array, ""]
    full: Bool[Array, ""]  # false after a lite frame, and before the first frame


def nothing() -> Memory:
    return Memory(jnp.zeros((WAYPOINTS, 2)), jnp.int32(0), jnp.int32(0), jnp.bool_(False))


def carry_over(memory: Memory, observation: Observation) -> tuple[Float[Array, "waypoint 2"], Bool[Array, ""]]:
    """The last plan, moved on in time and into the present frame, and whether it is fit to edit."""
    gap, ego = observation.clock - memory.clock, observation.ego
    then = jnp.maximum(len(ego.valid) - 1 - gap.clip(0, LONGEST_GAP), 0)
    old = memory.waypoints
    path = jnp.concatenate([jnp.zeros((1, 2)), old, 2 * old[-1:] - old[-2:-1]])
    times = gap / STRIDE + np.arange(WAYPOINTS + 1)
    later = jnp.column_stack([jnp.interp(times, np.arange(len(path)), axis) for axis in path.T])
    frame = jnp.asarray(ego.pose)[then]
    moved = geometry.rotate(later, frame[2]) + frame[:2]
    recent = (gap > 0) & (gap <= min(LONGEST_GAP, len(ego.valid) - 1)) & jnp.asarray(ego.valid)[then]
    on_track = geometry.norm(moved[0]) <= _TRACKING_ERROR
    return moved[1:], memory.full & recent & on_track & (memory.command == observation.route.command)
