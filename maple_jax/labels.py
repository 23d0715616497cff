"""True objects and lines: the labels of perception, and the input in vector mode."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry, polygons
from common.arrays import Array, Float, Int
from common.roadmap import Control, Marking, RoadMap, Shapes
from common.scene import Kind, Light, Observation, Route, Tracks
from maple_jax.percept import Line, Lines, Objects, Signal, Type, least, take
from maple_jax.settings import LINE_POINTS, RANGE

_SHORTEST_TRUCK = 6.0
_FOCUS, _STRETCH = np.float32([12.0, 0.0]), np.float32([0.5, 1.0])  # what lies ahead matters more than what is beside
_FACING = math.cos(math.radians(50.0))
GATE_WIDTH = 3.5


def types(objects: Tracks) -> Int[Array, "object"]:
    kind, vehicle = objects.kind, jnp.where(objects.size[:, 0] < _SHORTEST_TRUCK, Type.CAR, Type.TRUCK)
    others = jnp.where(kind == Kind.PEDESTRIAN, Type.PEDESTRIAN, jnp.where(objects.is_static, Type.PROP, Type.CYCLIST))
    return jnp.where(kind == Kind.VEHICLE, vehicle, others)


def remoteness(points: Float[Array, "*shape 2"]) -> Float[Array, "*shape"]:
    return geometry.norm((points - _FOCUS) * _STRETCH)


def true_objects(observation: Observation, count: int) -> tuple[Objects, Int[Array, "count"]]:
    """The objects in range that matter most, and their rows in the observation."""
    tracks = observation.objects
    pose = tracks.pose[:, -1]
    in_range = tracks.valid[:, -1] & (abs(pose[:, :2]) <= RANGE).all(axis=-1)
    index, valid = least(jnp.where(in_range, remoteness(pose[:, :2]), jnp.inf), count)
    return take(Objects(pose, tracks.velocity[:, -1], tracks.size, types(tracks), in_range), index)._replace(
        valid=valid
    ), index


def ends(shapes: Shapes) -> tuple[Float[Array, "shape 3"], Float[Array, "shape 3"]]:
    """The poses at which polylines start and end."""
    first, last = (jnp.asarray(shapes.segments)[rows] for rows in (shapes.offsets[:-1], shapes.offsets[1:] - 1))
    return geometry.segment_poses(first)[0], geometry.advance(*geometry.segment_poses(last))


def signals(road_map: RoadMap, route: Route, lights: Int[Array, "lane *time"]) -> Int[Array, "lane *time"]:
    """At the end of each lane: the most lenient signal of the connectors that leave it, of the route's if any does."""
    lanes, along = road_map.lanes, (..., *[None] * (lights.ndim - 1))
    stops = jnp.append(road_map.stop_lines.kind == Control.STOP, False)[lanes.stop_line]
    own = jnp.where(lights <= Light.RED, lights, jnp.where(stops, Signal.STOP, Signal.NONE)[along]).astype(jnp.int32)
    linked = (lanes.successors >= 0) & jnp.asarray(lanes.is_connector)[lanes.successors] & ~lanes.is_connector[:, None]
    routed = linked & route.holds(jnp.asarray(lanes.block)[lanes.successors])
    chosen = jnp.where(routed.any(axis=1, keepdims=True), routed, linked)
    return jnp.where(chosen[along], own[lanes.successors], Signal.NONE).min(axis=1)


def true_lines(observation: Observation, count: int) -> Lines:
    """Signals that face the ego, then the centre lines and markings that matter most to it."""
    road_map, lanes = observation.map, observation.map.lanes
    signal, (start, end) = signals(road_map, observation.route, observation.lights), ends(lanes.centre)
    askew = (1 - jnp.cos(start[:, 2])) * jnp.where(lanes.is_connector, 15.0, 4.0)
    cost, index, valid = _rank(lanes.centre, askew, count)
    centres = polygons.resample(lanes.centre, index, LINE_POINTS)
    parts = [(cost, Lines(centres, jnp.full(count, Line.CENTRE), signal[index], jnp.zeros(count, bool), valid))]

    ego = geometry.to_local(jnp.zeros(3), end)
    facing = lanes.centre.valid & (signal != Signal.NONE) & (ego[:, 0] < 0) & (jnp.cos(ego[:, 2]) > _FACING)
    cost = jnp.where(facing & (abs(end[:, :2]) <= RANGE).all(axis=-1), remoteness(end[:, :2]) - RANGE, jnp.inf)
    index, valid = least(cost, count)
    across = np.outer(np.linspace(-0.5, 0.5, LINE_POINTS), [0, GATE_WIDTH, 0]).astype(np.float32)
    gates = geometry.to_world(across, end[index, None])[..., :2]
    kind = jnp.where(signal[index] == Signal.STOP, Line.STOP, Line.LIGHT)
    parts.append((cost[index], Lines(gates, kind, signal[index], observation.route.holds(lanes.block)[index], valid)))

    if len(road_map.markings.segments):
        cost, index, valid = _rank(road_map.markings, 4.0, count)
        kind, none = jnp.asarray(road_map.markings.kind)[index], jnp.full(count, Signal.NONE)
        points = polygons.resample(road_map.markings, index, LINE_POINTS)
        kind = jnp.where(kind == Marking.OTHER, Line.DASHED, kind)
        parts.append((cost, Lines(points, kind, none, jnp.zeros(count, bool), valid)))
    cost, lines = jax.tree.map(lambda *each: jnp.concatenate(each), *parts)
    return take(lines, least(jnp.where(lines.valid, cost, jnp.inf), count)[0])


def _rank(shapes: Shapes, penalty: Array | float, count: int) -> tuple[Array, Array, Array]:
    """The cost, row and validity of the best polylines, judged by their chords."""
    chord = jnp.stack([pose[:, :2] for pose in ends(shapes)], axis=1)
    cost = jnp.sqrt(geometry.project_on_segments(jnp.zeros(2), (chord - _FOCUS) * _STRETCH)[1]) + penalty
    cost = jnp.where(shapes.valid & (abs(chord) <= RANGE).all(axis=-1).any(axis=-1), cost, jnp.inf)
    index, valid = least(cost, count)
    return cost[index], index, valid
