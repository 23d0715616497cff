"""What stands up from the ground, as coloured boxes: objects, traffic lights and signs."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Bool, Float, Int
from common.roadmap import Control, Lanes, Shapes
from common.scene import Kind, Light, Observation, Tracks

OBJECT_COLOURS = {
    Kind.VEHICLE: (30, 100, 255),
    Kind.PEDESTRIAN: (255, 40, 255),
    Kind.BICYCLE: (0, 255, 255),
    Kind.CONE: (255, 130, 0),
    Kind.BARRIER: (255, 130, 0),
    Kind.SIGN: (200, 130, 70),
    Kind.GENERIC: (200, 130, 70),
}
LIGHT_COLOURS = {
    Light.GREEN: (0, 255, 0),
    Light.YELLOW: (255, 255, 0),
    Light.RED: (255, 0, 0),
    Light.UNKNOWN: (0, 0, 0),
}
STOP_SIGN, YIELD_SIGN = (140, 0, 50), (0, 110, 110)
LIGHT_SIZE, LIGHT_BASE = (0.1, 1.1, 1.0), 2.5  # above the traffic, yet in sight of a low rig that waits at the line
SIGN_SIZE, SIGN_BASE = (0.1, 1.0, 1.0), 1.6
LIGHT_SETBACK = 1.0  # metres past the start of its lane
_FACING = math.cos(math.radians(50.0))


class Solids(NamedTuple):
    pose: Float[Array, "solid 3"]
    size: Float[Array, "solid 3"]
    base: Float[Array, "solid"]  # the height of the underside
    colour: Float[Array, "solid 3"]
    is_signal: Bool[Array, "solid"]  # signals are not shaded
    valid: Bool[Array, "solid"]


def gather(observation: Observation, step: int | Int[Array, ""]) -> Solids:
    """A signal is there only for an ego that has not passed it, and that heads the way of the traffic it governs."""
    ego, road_map = jnp.asarray(observation.ego.pose)[step], observation.map
    parts = [_objects(observation.objects, step)]
    if len(road_map.lanes.centre.segments):
        parts.append(_lights(road_map.lanes, observation.lights, ego))
    if len(road_map.signs.segments):
        parts.append(_signs(road_map.signs, ego))
    return jax.tree.map(lambda *fields: jnp.concatenate(fields), *parts)


def _objects(objects: Tracks, step: int | Array) -> Solids:
    pose, valid = jnp.asarray(objects.pose)[:, step], jnp.asarray(objects.valid)[:, step]
    colour = jnp.array([OBJECT_COLOURS[kind] for kind in Kind], np.float32)[objects.kind]
    return Solids(pose, objects.size, jnp.zeros(len(valid)), colour, jnp.zeros_like(valid), valid)


def _lights(lanes: Lanes, lights: Array, ego: Array) -> Solids:
    """One panel for each lane with a light, over its start. Those of turns hang to their side of the one for ahead."""
    segments, offsets = jnp.asarray(lanes.centre.segments), lanes.centre.offsets
    first, last = (geometry.segment_poses(segments[rows])[0] for rows in (offsets[:-1], offsets[1:] - 1))
    turn = geometry.wrap(last[:, 2] - first[:, 2])
    left = LIGHT_SIZE[1] * jnp.sign(turn) * (abs(turn) > math.pi / 4)
    pose = geometry.to_world(jnp.stack([jnp.full_like(left, LIGHT_SETBACK), left, jnp.zeros_like(left)], -1), first)
    colour = jnp.array([LIGHT_COLOURS.get(light, (0, 0, 0)) for light in Light], np.float32)[lights]
    return _signals(pose, LIGHT_SIZE, LIGHT_BASE, colour, lanes.centre.valid & (lights != Light.NONE), ego)


def _signs(signs: Shapes, ego: Array) -> Solids:
    """A sign's segment runs from the right of its traffic to the left."""
    start, length = geometry.segment_poses(jnp.asarray(signs.segments)[signs.offsets[:-1]])
    pose = geometry.advance(start, length / 2) - np.float32([0, 0, math.pi / 2])
    stop = signs.kind == Control.STOP
    colour = jnp.where(stop[:, None], np.float32(STOP_SIGN), np.float32(YIELD_SIGN))
    return _signals(pose, SIGN_SIZE, SIGN_BASE, colour, signs.valid & (stop | (signs.kind == Control.YIELD)), ego)


def _signals(pose: Array, size: tuple[float, ...], base: float, colour: Array, valid: Array, ego: Array) -> Solids:
    seen, count = geometry.to_local(ego, pose), len(pose)
    facing = (seen[:, 0] < 0) & (jnp.cos(seen[:, 2]) > _FACING)
    sizes = jnp.tile(np.float32(size), (count, 1))
    return Solids(pose, sizes, jnp.full(count, base), colour, jnp.ones(count, bool), valid & facing)
