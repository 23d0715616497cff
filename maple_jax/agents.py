"""Who takes part in a rollout, and how a plan moves them. Slots hold the ego, the reactive agents and the background.

The ego's pose is its rear axle's, and any other the centre of its box.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from common import geometry
from common.arrays import Array, Bool, Float, Int
from common.scene import State
from maple_jax.labels import remoteness
from maple_jax.percept import Line, Lines, Percept, Type, least, take
from maple_jax.settings import INTERVAL, RolloutSettings

_LEAST_MOVE = 0.3  # metres in half a second, under which a heading holds
_LANE_DISTANCE, _LANE_COSINE = 3.0, 0.5**0.5


class States(NamedTuple):
    pose: Float[Array, "*step agent 3"]
    speed: Float[Array, "*step agent"]
    acceleration: Float[Array, "*step agent"]


class Cast(NamedTuple):
    start: States
    size: Float[Array, "agent 2"]
    type: Int[Array, "agent"]
    valid: Bool[Array, "agent"]
    source: Int[Array, "agent-1"]  # rows of the percept's objects


def cast_of(percept: Percept, settings: RolloutSettings) -> Cast:
    """The nearest objects that can move are reactive. Of the rest, those that matter most are the background."""
    objects, ego = percept.objects, percept.ego
    able = objects.valid & (objects.type != Type.PROP)
    reactive, acting = least(jnp.where(able, geometry.norm(objects.pose[:, :2]), jnp.inf), settings.reactive)
    left = objects.valid & ~jnp.zeros_like(able).at[reactive].max(acting)
    background, shown = least(jnp.where(left, remoteness(objects.pose[:, :2]), jnp.inf), settings.background)
    source, valid = jnp.append(reactive, background), jnp.append(acting, shown)
    others = take(objects, source)
    speed = jnp.maximum(geometry.rotate(others.velocity, -others.pose[:, 2])[:, 0], 0.0)
    start = States(
        jnp.vstack([jnp.zeros(3), jnp.where(valid[:, None], others.pose, 0.0)]),
        jnp.append(ego[State.VX], speed * valid),
        jnp.pad(ego[State.AX, None], (0, len(source))),
    )
    size = jnp.vstack([percept.ego_size, others.size])[:, :2]
    return Cast(start, size, jnp.append(Type.CAR, others.type), jnp.append(True, valid), source)


def drivable(waypoints: Float[Array, "waypoint 2"]) -> Float[Array, "waypoint 3"]:
    """Poses through the waypoints. One that would back up stands instead."""
    moves = jnp.diff(waypoints, axis=0, prepend=0.0)
    heading = jnp.append(0.0, geometry.poses_along(waypoints, _LEAST_MOVE)[:-1, 2])
    backwards = (moves * geometry.direction(heading)).sum(axis=-1, keepdims=True) < 0
    return geometry.poses_along(jnp.where(backwards, 0.0, moves).cumsum(axis=0), _LEAST_MOVE)


def trace(start: States, waypoints: Float[Array, "agent waypoint 2"]) -> States:
    """The states at each waypoint of plans that are in their agents' own frames."""
    poses = jax.vmap(drivable, out_axes=1)(waypoints)
    pace = geometry.norm(jnp.diff(poses[..., :2], axis=0, prepend=0.0)) / INTERVAL
    speed = (pace + jnp.concatenate([pace[1:], pace[-1:]])) / 2
    acceleration = jnp.diff(speed, axis=0, prepend=start.speed[None]) / INTERVAL
    return States(geometry.to_world(poses, start.pose), speed, acceleration)


def execute(states: States, waypoints: Float[Array, "agent waypoint 2"], count: int) -> States:
    """After the first `count` waypoints. The next one only helps to tell the heading and the speed."""
    return jax.tree.map(lambda field: field[count - 1], trace(states, waypoints[:, : count + 1]))


def segment_of(pose: Float[Array, "agent 3"], lines: Lines) -> Int[Array, "agent"]:
    """The nearest centre line within 3 m and 45 degrees, or the number of lines for none."""
    segments = lines.segments
    vector, heading = segments[:, :, 1] - segments[:, :, 0], geometry.direction(pose[:, None, None, 2])
    aligned = vector[..., 0] * heading[..., 0] + vector[..., 1] * heading[..., 1] > _LANE_COSINE * geometry.norm(vector)
    squared = geometry.project_on_segments(pose[:, None, None, :2], segments)[1]
    usable = aligned & (lines.valid & (lines.kind == Line.CENTRE))[:, None]
    nearest = jnp.where(usable, squared, jnp.inf).min(axis=-1)
    return jnp.pad(nearest, ((0, 0), (0, 1)), constant_values=_LANE_DISTANCE**2).argmin(axis=-1)
