"""The other road users of a course, as data. Each keeps to a rail, at the lower of its scripted speed and IDM's.

Unlike nuPlan's in `common.sim.traffic`, they drive at the limit, brake as hard as they must, and can enter late.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Bool, Float, Int
from common.geometry import Box
from common.scene import DT, Light
from common.score.course import Signals
from common.sim import idm_law
from common.sim.traffic import Frame

FAR = 1e4  # metres, or m/s: no place, and no limit
LAW = idm_law.Law(acceleration=2.0, braking=6.0, exponent=4, min_gap=2.0, headway=1.0)
_CELL, _CELLS = 4.0, 12  # the stretch of rail that is searched for a leader
_SIDE_ROOM = 0.2  # metres
_SAME_WAY = 0.7  # the cosine of the angle between two headings
_YELLOW_BRAKING = 3.0  # m/s^2; whoever would need more drives on


class Rail(NamedTuple):
    """Evenly spaced poses of a box centre, with unwrapped headings, and the speed that the road allows at each."""

    points: Float[Array, "*rail point 4"]
    length: Float[Array, "*rail"]

    def at(self, place: Float[Array, "*shape"]) -> Float[Array, "*shape 4"]:
        """For one rail. Its ends are held."""
        points, last = jnp.asarray(self.points), len(self.points) - 1
        index = jnp.clip(place / self.length, 0.0, 1.0) * last
        before = jnp.minimum(index.astype(jnp.int32), last - 1)
        return points[before] + (index - before)[..., None] * (points[before + 1] - points[before])


class Trigger(NamedTuple):
    """Starts the scripts' clock when the ego is within `seconds` of `place` at its speed, or within `metres`."""

    place: Float[Array, ""]
    seconds: Float[Array, ""]
    metres: Float[Array, ""]


class Actors(NamedTuple):
    """An actor exists while it is on its rail, so one that starts before the rail enters later."""

    rail: Rail
    size: Float[Array, "actor 3"]  # zero for padding
    kind: Int[Array, "actor"]
    start: Float[Array, "actor"]  # its place on the rail
    start_speed: Float[Array, "actor"]
    script: Float[Array, "actor knot 2"]  # seconds since the trigger, and the speed then
    waits: Bool[Array, "actor"]  # it neither moves nor exists before the trigger
    yields: Bool[Array, "actor"]  # it brakes for anything in its way, and not only for what goes the same way
    signals: Signals


class Motion(NamedTuple):
    place: Float[Array, "actor"]
    speed: Float[Array, "actor"]
    clock: Float[Array, ""]  # seconds since the trigger; 0 until then


def start(actors: Actors) -> Motion:
    return Motion(actors.start, actors.start_speed, jnp.float32(0))


def frame(actors: Actors, motion: Motion) -> Frame:
    pose = jax.vmap(Rail.at)(actors.rail, motion.place)[:, :3]
    on_rail = (motion.place >= 0) & (motion.place <= actors.rail.length)
    valid = on_rail & (actors.size[:, 0] > 0) & (~actors.waits | (motion.clock > 0))
    velocity = motion.speed[:, None] * geometry.direction(pose[:, 2])
    return Frame(pose.at[:, 2].set(geometry.wrap(pose[:, 2])) * valid[:, None], velocity * valid[:, None], valid)


def history(actors: Actors, steps: int) -> Frame:
    """The steps before the start, in which everybody kept their speed."""
    first = start(actors)
    seconds = DT * np.arange(-steps, 0, dtype=np.float32)
    return jax.vmap(lambda time: frame(actors, first._replace(place=first.place + time * first.speed)))(seconds)


def scripted_speed(actors: Actors, clock: Float[Array, ""]) -> Float[Array, "actor"]:
    times, speeds = actors.script[..., 0], actors.script[..., 1]
    done = jnp.clip((clock - times[:, :-1]) / jnp.maximum(jnp.diff(times), 1e-6), 0.0, 1.0)
    return jnp.maximum(speeds[:, 0] + (done * jnp.diff(speeds)).sum(axis=1), 0.0)


def gaps(
    rail: Rail, place: Float[Array, ""], size: Float[Array, "3"], others: Box
) -> tuple[Float[Array, "other"], Float[Array, "other"]]:
    """From a box's front to each other box on the rail ahead, or `FAR`; and the cosine of its heading to the rail."""
    reach = _CELL * (np.arange(_CELLS, dtype=np.float32) + 0.5)[:, None]
    cell = geometry.box(rail.at(place + reach)[..., :3], size)
    dx, dy = others.x - cell.x, others.y - cell.y
    along, across = dx * cell.cos + dy * cell.sin, dy * cell.cos - dx * cell.sin
    cos, sin = cell.cos * others.cos + cell.sin * others.sin, abs(cell.cos * others.sin - cell.sin * others.cos)
    depth = others.half_length * abs(cos) + others.half_width * sin
    breadth = others.half_length * sin + others.half_width * abs(cos)
    within = (abs(along) < _CELL / 2 + depth) & (abs(across) < cell.half_width + breadth + _SIDE_ROOM)
    within &= reach + along > 0
    gap = jnp.where(within, reach + along - depth - cell.half_length, FAR)
    return gap.min(axis=0), jnp.where(within, cos, 1.0).min(axis=0)


def _light_gap(actors: Actors, motion: Motion, step: Int[Array, ""]) -> Float[Array, "actor"]:
    gap = actors.signals.place - (motion.place + actors.size[:, 0] / 2)[:, None]
    light, stoppable = actors.signals.light[..., step], motion.speed[:, None] ** 2 < 2 * _YELLOW_BRAKING * gap
    stops = (gap > 0) & ((light == Light.RED) | ((light == Light.YELLOW) & stoppable))
    return jnp.where(stops, gap, FAR).min(axis=1)


def step(
    actors: Actors,
    motion: Motion,
    now: Frame,
    ego: Box,
    ego_speed: Float[Array, ""],
    triggered: Bool[Array, ""],
    time: Int[Array, ""],
) -> Motion:
    """The motion a step after `time`, the step of the episode that `now` shows."""
    boxes = Box(*map(jnp.append, geometry.box(now.pose, actors.size), ego, strict=True))
    gap, cos = jax.vmap(gaps, (0, 0, 0, None))(actors.rail, motion.place, actors.size, boxes)
    others = jnp.append(now.valid, True) & ~np.eye(len(gap), len(gap) + 1, dtype=np.bool_)
    gap = jnp.where(now.valid[:, None] & others & (actors.yields[:, None] | (cos > _SAME_WAY)), gap, FAR)
    gap = jnp.column_stack([gap, _light_gap(actors, motion, time)])
    speed = motion.speed[:, None]
    lead_speed = jnp.clip(jnp.pad(jnp.append(motion.speed, ego_speed) * cos, ((0, 0), (0, 1))), 0.0, speed)
    limit = jax.vmap(Rail.at)(actors.rail, motion.place)[:, 3:]
    acceleration = idm_law.acceleration(LAW, speed, limit, gap, lead_speed).min(axis=1)

    clock = motion.clock + DT * (triggered | (motion.clock > 0))
    later = jnp.clip(motion.speed + DT * acceleration, 0.0, scripted_speed(actors, clock))
    moves = ~actors.waits | (clock > 0)
    return Motion(motion.place + DT * later * moves, jnp.where(moves, later, motion.speed), clock)
