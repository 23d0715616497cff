"""The rules of nuPlan's closed-loop score, each as a series over the steps of a drive."""

import jax
import jax.numpy as jnp
import numpy as np

from common import compact, geometry, polygons
from common.arrays import Array, Bool, Float, Int
from common.geometry import Box
from common.roadmap import Lanes, RoadMap
from common.scene import DT, Body, Tracks, speed_of
from common.score import collision, comfort
from common.score.lanes_baselines import Baselines
from common.score.lanes_surfaces import road_and_lanes, surfaces

_ROAD_TOLERANCE = 0.3  # metres
_CORNERS_AT_ONCE = 16
_DIRECTION_WINDOW = 11  # steps
_TTC_STEPS, _TTC_MIN_SPEED = 9, 0.005  # a time to collision under 0.95 s fails


def contacts(
    body: Body,
    states: Float[Array, "time 11"],
    objects: Tracks,
    out_of_lane: Bool[Array, "time"],
    in_intersection: Bool[Array, "time"],
) -> tuple[Bool[Array, "object time"], Bool[Array, "time"]]:
    """The first contacts that are the ego's fault, and the steps at which the time to collision is too short."""
    ego, speed, steps = body.box(states[:, :3]), speed_of(states), np.arange(len(states))
    others = geometry.box(objects.pose, objects.size[:, None])
    other_speed = jnp.where(objects.is_static[:, None], 0.0, geometry.norm(objects.velocity))
    first_touch = jnp.where(geometry.overlap(ego, others) & objects.valid, steps, len(steps)).min(axis=1)[:, None]
    blamed = collision.at_fault(ego, body.axle_to_centre, speed, out_of_lane, others, other_speed <= collision.STOPPED)
    faults = blamed & (steps == first_touch)

    bearing = collision.bearing(ego, body.axle_to_centre, others)
    watched = bearing.ahead | (~bearing.behind & (out_of_lane | in_intersection))
    watched &= objects.valid & (steps < first_touch) & (speed > _TTC_MIN_SPEED)
    dx, dy = other_speed * others.cos - speed * ego.cos, other_speed * others.sin - speed * ego.sin
    soon = jnp.zeros_like(watched)
    for ahead in DT * np.arange(1, _TTC_STEPS + 1, dtype=np.float32):
        soon |= geometry.overlap(ego, others.shifted(ahead * dx, ahead * dy))
    return faults, (faults | (watched & soon)).any(axis=0)


def first_off_road(
    road: RoadMap, ego: Box, stray: Bool[Array, "time 4"], centre_lanes: Bool[Array, "time lane"]
) -> Int[Array, ""]:
    """The first step with a corner too far from both the drivable area and the centre's lanes, or -1.

    `stray` marks the corners that no lane and no drivable polygon holds. Only those are measured, a few at a time.
    """
    points, total, shapes = geometry.corners(ego).reshape(-1, 2), stray.size, surfaces(road)
    owner = polygons.owners(shapes)

    def measure(first: Array, corner: Array, _: Array) -> Array:
        counts = road_and_lanes(road, centre_lanes[corner // 4]).T[owner]
        near = geometry.project_on_segments(points[corner], shapes.segments[:, None])[1] < _ROAD_TOLERANCE**2
        return jnp.minimum(first, jnp.where((counts & near).any(axis=0), total, corner).min())

    first = compact.fold(measure, jnp.int32(total), compact.rows(stray.ravel()), _CORNERS_AT_ONCE)
    return jnp.where(first < total, first // 4, -1)


def progress_with_traffic(
    lines: Baselines, lane: Int[Array, "time"], centre: Float[Array, "time 2"]
) -> Float[Array, "time"]:
    """Metres gained in the direction of the centre's lane over the last second.

    The first two steps in a new lane gain nothing, and steps in no lane are passed over.
    """
    steps, arc = np.arange(len(lane)), lines.project(lane, centre)[0]
    before = jnp.append(-1, jax.lax.cummax(jnp.where(lane >= 0, steps, -1))[:-1])
    stays = (lane >= 0) & ((steps == 0) | ((before >= 0) & (lane == lane[before])))
    gain = jnp.where(stays & (before >= 0) & stays[before] & (arc != 0), arc - arc[before], 0.0)
    return jax.lax.reduce_window(gain, 0.0, jax.lax.add, (_DIRECTION_WINDOW,), (1,), [(_DIRECTION_WINDOW - 1, 0)])


def overspeed(lanes: Lanes, driven: Bool[Array, "time lane"], speed: Float[Array, "time"]) -> Float[Array, "time"]:
    """m/s over the limit. On connectors that is the highest of the lanes that they join, if all of those are known."""
    known = jnp.where(lanes.speed_limit > 0, lanes.speed_limit, jnp.inf)
    links = jnp.concatenate([lanes.predecessors, lanes.successors], axis=1)
    limits = jnp.where(lanes.is_connector, jnp.where(links >= 0, known[links], 0.0).max(axis=1), known)
    limit = jnp.where(driven, limits, 0.0).max(axis=1)
    return jnp.where(limit > 0, jnp.maximum(speed - limit, 0.0), 0.0)


def first_discomfort(body: Body, states: Float[Array, "time 11"], count: Int[Array, ""]) -> Int[Array, ""]:
    """-1 if the first `count` states are comfortable. Otherwise a step that makes the drive up to it uncomfortable."""

    def bisect(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        good, bad = bounds
        trial = jnp.where(bad > count, count, (good + bad) // 2)
        fine = comfort.comfortable(states, body.axle_to_centre, comfort.NUPLAN, trial)
        return jnp.where(fine, trial, good), jnp.where(fine, bad, trial)

    shortest = jnp.minimum(comfort.NUPLAN.jerk.window, count) - 1
    bad = jax.lax.while_loop(lambda bounds: bounds[1] - bounds[0] > 1, bisect, (shortest, count + 1))[1]
    return jnp.where(bad > count, -1, bad - 1)
