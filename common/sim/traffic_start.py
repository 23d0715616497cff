"""Which of a scene's vehicles become IDM vehicles, and where they start."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry, polygons
from common.arrays import Array, Bool, Float, Int
from common.geometry import Box
from common.roadmap import RoadMap
from common.scene import Kind, Scene, Tracks
from common.score.lanes_surfaces import holders
from common.sim.traffic_paths import Rails

_DEFAULT_SPEED = 10.0  # m/s


class Placement(NamedTuple):
    created: Bool[Array, "object"]
    lane: Int[Array, "object"]
    arc: Float[Array, "object"]
    pose: Float[Array, "object 3"]  # snapped to the lane's centre line
    target_speed: Float[Array, "object"]


def is_replayed(objects: Tracks) -> Bool[Array, "object"]:
    """Pedestrians and static objects keep to their logs. Bicycles, and vehicles that are not created, vanish."""
    return (objects.kind == Kind.PEDESTRIAN) | objects.is_static


def _best_lane(
    road: RoadMap, rails: Rails, pose: Float[Array, "object 3"], wanted: Bool[Array, "object"]
) -> tuple[Int[Array, "object"], Float[Array, "object"], Int[Array, "object"]]:
    """The lane, arc length and segment with the nearest heading. As in nuPlan, the difference is not wrapped."""
    point, connector = pose[:, :2], road.lanes.is_connector
    held = holders(road, point)
    in_lane = (held.lanes & ~connector).any(axis=1, keepdims=True)
    holds = held.lanes & wanted[:, None] & jnp.where(in_lane, ~connector, held.in_intersection[:, None])

    def try_next(carry: tuple[Array, tuple[Array, ...]]) -> tuple[Array, tuple[Array, ...]]:
        untried, best = carry
        lane = jnp.where(untried.any(axis=1), untried.argmax(axis=1), -1)
        arc, segment = rails.lines.project(lane, point)
        turn = jnp.where(lane >= 0, abs(rails.heading[segment] - pose[:, 2]), jnp.inf)
        best = tuple(jnp.where(turn < best[0], *pair) for pair in zip((turn, lane, arc, segment), best, strict=True))
        return untried & (np.arange(len(connector)) != lane[:, None]), best

    none = jnp.full(len(pose), jnp.inf), jnp.full(len(pose), -1), jnp.zeros(len(pose)), jnp.zeros(len(pose), int)
    return jax.lax.while_loop(lambda carry: carry[0].any(), try_next, (holds, none))[1][1:]


def place(scene: Scene, rails: Rails) -> Placement:
    """Vehicles in a lane are snapped to it in turn, and dropped if they then overlap something that is there.

    Without a speed limit, a vehicle takes the target speed of the one created before it.
    """
    objects, now = scene.objects, scene.present
    logged, present, index = objects.pose[:, now], objects.valid[:, now], np.arange(len(objects.kind))
    lane, arc, segment = _best_lane(scene.map, rails, logged, present & (objects.kind == Kind.VEHICLE))
    point = rails.lines.point_on(segment, rails.lines.arc[rails.lines.offsets[lane]] + arc)
    pose = jnp.where(lane[:, None] >= 0, jnp.column_stack([point, rails.heading[segment]]), logged)
    boxes = geometry.box(pose, objects.size)
    clash = geometry.overlap(boxes.pick(..., None), boxes)
    blocked = (clash & present & is_replayed(objects)).any(axis=1)
    free = (lane >= 0) & ~blocked & ~geometry.overlap(scene.ego.body.box(scene.ego.pose[now]), boxes)

    def create(i: Array, created: Array) -> Array:
        return created.at[i].set(free[i] & ~(clash[i] & created).any())

    created = jax.lax.fori_loop(0, len(index), create, jnp.zeros_like(free))
    limit = rails.lanes.speed_limit[lane]
    donor = jax.lax.cummax(jnp.where(created & (limit > 0), index, -1))
    return Placement(created, lane, arc, pose, jnp.where(donor >= 0, limit[donor], _DEFAULT_SPEED))


def stop_line_boxes(road: RoadMap) -> Box:
    """The rectangle around each stop line that runs along its longest edge."""
    shapes, count = road.stop_lines, len(road.stop_lines.kind)
    if not len(shapes.segments):
        return Box(*jnp.zeros((6, count)))
    poses, lengths = geometry.segment_poses(shapes.segments)
    own = polygons.owners(shapes) == np.arange(count)[:, None]
    frame = poses[jnp.where(own, lengths, -1.0).argmax(axis=1)]
    local = jnp.where(own[..., None], geometry.point_to_local(poses[:, :2], frame[:, None]), 0.0)
    low, high = local.min(axis=1), local.max(axis=1)
    return geometry.box(geometry.to_world(jnp.pad((low + high) / 2, ((0, 0), (0, 1))), frame), high - low)
