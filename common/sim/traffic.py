"""nuPlan's reactive traffic: vehicles that keep to their lanes, follow by IDM, and obey lights and stop lines."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Bool, Float, Int
from common.geometry import Box
from common.scene import DT, Light, Scene, Tracks, speed_of
from common.sim import traffic_leaders, traffic_paths, traffic_start
from common.sim.idm_law import TRAFFIC
from common.sim.traffic_leaders import Bodies, Followers
from common.sim.traffic_paths import Path, Rails

_RADIUS = 100.0  # metres from the ego, beyond which a vehicle is removed for good
_MIN_PATH = 20.0  # metres
_COARSE_LANE = 8  # segments


@dataclasses.dataclass(frozen=True)
class Capacity:
    """The simulator's fixed shapes. An episode that needs more is marked incomplete."""

    agents: int = 64  # IDM vehicles
    path: int = 64  # straight pieces in one vehicle's path
    footprint: int = 32  # boxes in one vehicle's footprint

    @classmethod
    def fitting(cls, scene: Scene) -> "Capacity":
        """The defaults, or half of them if the view allows a lane few vertices, as it does for the built-in towns."""
        lanes = scene.map.lanes
        if len(lanes.centre.segments) > _COARSE_LANE * len(lanes.block):
            return cls()
        return cls(max(cls.agents, len(scene.objects.kind)) // 2, cls.path // 2, cls.footprint // 2)


class Frame(NamedTuple):
    """The scene's objects at a step."""

    pose: Float[Array, "*time object 3"]
    velocity: Float[Array, "*time object 2"]
    valid: Bool[Array, "*time object"]


class Setting(NamedTuple):
    """What stays the same throughout an episode."""

    rails: Rails
    stop_lines: Box
    order: Int[Array, "object"]  # the objects, with IDM vehicles first
    slot: Int[Array, "object"]  # the inverse of `order`
    size: Float[Array, "agent 2"]


class Agents(NamedTuple):
    active: Bool[Array, "agent"]
    path: Path
    arc: Float[Array, "agent"]  # may overrun the end of the path
    speed: Float[Array, "agent"]
    target_speed: Float[Array, "agent"]
    pose: Float[Array, "agent 3"]
    span: Float[Array, "agent 2"]  # of the footprint
    fits: Bool[Array, ""]

    @property
    def complete(self) -> Bool[Array, ""]:
        return self.fits & self.path.fits.all()


def logged_frame(objects: Tracks, time: Int[Array, "*time"]) -> Frame:
    fields = objects.pose, objects.velocity, objects.valid
    return Frame(*(jnp.moveaxis(field, 1, 0)[time] for field in fields))


def _with_vehicles(objects: Tracks, logged: Frame, vehicle: Array, pose: Array, speed: Array) -> Frame:
    """Replayed objects from `logged`, and IDM vehicles where `vehicle` is set."""
    replayed = logged.valid & traffic_start.is_replayed(objects)
    velocity = speed[:, None] * geometry.direction(pose[:, 2])
    return Frame(
        jnp.where(vehicle[:, None], pose, logged.pose * replayed[:, None]),
        jnp.where(vehicle[:, None], velocity, logged.velocity * replayed[:, None]),
        vehicle | replayed,
    )


def _in_range(pose: Float[Array, "agent 3"], ego: Box) -> Bool[Array, "agent"]:
    return (pose[:, 0] - ego.x) ** 2 + (pose[:, 1] - ego.y) ** 2 <= _RADIUS**2


def start(scene: Scene, capacity: Capacity) -> tuple[Setting, Agents, Frame]:
    """The traffic at the scene's present. No vehicle joins it later."""
    rails, logged = traffic_paths.lay_rails(scene.map.lanes), logged_frame(scene.objects, np.int32(scene.present))
    placed, speed = traffic_start.place(scene, rails), geometry.norm(logged.velocity)
    driven = placed.created & _in_range(placed.pose, scene.ego.body.box(scene.ego.pose[scene.present]))
    order = jnp.argsort(~driven, stable=True)
    chosen = order[: capacity.agents]
    active, lane = driven[chosen], jnp.maximum(placed.lane[chosen], 0)

    empty = traffic_paths.empty_path(capacity.path)
    path = jax.vmap(lambda first: traffic_paths.append(rails, empty, first, empty.begin))(lane)
    path, arc = path._replace(fits=path.fits | ~active), placed.arc[chosen]
    on_path = jnp.minimum(arc, path.end)
    pose = jax.vmap(traffic_paths.pose_at, (None, 0, 0))(rails, path, on_path)
    span, fits = jnp.stack([on_path, on_path], axis=1), driven.sum() <= capacity.agents
    agents = Agents(active, path, arc, speed[chosen], placed.target_speed[chosen], pose, span, fits)
    stop_lines, size = traffic_start.stop_line_boxes(scene.map), scene.objects.size[chosen, :2]
    shown = placed.pose.at[chosen].set(jnp.where(active[:, None], pose, placed.pose[chosen]))
    frame = _with_vehicles(scene.objects, logged, placed.created, shown, speed)
    return Setting(rails, stop_lines, order, jnp.argsort(order), size), agents, frame


def _remaining(rails: Rails, path: Path, arc: Float[Array, "agent"]) -> Float[Array, "agent"]:
    """Where the remaining path starts. For a vehicle that has overrun the end, it is the last segment."""
    return jnp.where(arc < path.end, arc, path.end - rails.tail[path.lanes[:, -1]])


def _extend_paths(setting: Setting, agents: Agents, lights: Int[Array, "lane"]) -> Agents:
    """Adds lanes to the paths that are running out, as far as the lights allow."""
    rails, wanted = setting.rails, _MIN_PATH + TRAFFIC.headway * agents.target_speed

    def next_lanes(path: Path, arc: Array) -> Array:
        lane = jax.vmap(traffic_paths.next_lane, (None, 0, None))(rails, path, lights)
        return jnp.where(agents.active & path.fits & (path.end - arc < wanted), lane, -1)

    def extend_one(carry: tuple[Path, Array, Array]) -> tuple[Path, Array, Array]:
        path, arc, lanes = carry
        i = lanes.argmax()
        begin, own = _remaining(rails, path, arc)[i], jax.tree.map(lambda field: field[i], path)
        own = traffic_paths.append(rails, own._replace(begin=begin), lanes[i], jnp.minimum(agents.span[i, 0], begin))
        path, arc = jax.tree.map(lambda field, row: field.at[i].set(row), (path, arc), (own, begin))
        return path, arc, next_lanes(path, arc)

    carry = agents.path, agents.arc, next_lanes(agents.path, agents.arc)
    path, arc, _ = jax.lax.while_loop(lambda carry: carry[2].max() >= 0, extend_one, carry)
    return agents._replace(path=path, arc=arc)


def _surroundings(
    scene: Scene, setting: Setting, agents: Agents, ego: Float[Array, "11"], logged: Frame, lights: Int[Array, "lane"]
) -> tuple[Bodies, Bool[Array, "agent body"]]:
    """The objects, the ego and the stop lines; and which of them each vehicle heeds."""
    order, count, lanes = setting.order, len(agents.active), agents.path.lanes
    spare = len(order) - count
    vehicle = jnp.pad(agents.active, (0, spare))
    pose = jnp.where(vehicle[:, None], jnp.pad(agents.pose, ((0, spare), (0, 0))), logged.pose[order])
    boxes = geometry.box(pose, scene.objects.size[order]), scene.ego.body.box(ego[:3]), setting.stop_lines
    box = Box(*map(jnp.hstack, zip(*boxes, strict=True)))
    rest = len(box.x) - count
    speed = jnp.pad(agents.speed * agents.active, (0, rest)).at[len(order)].set(speed_of(ego))
    span = jnp.pad(agents.span * agents.active[:, None], ((0, rest), (0, 0)))

    exists = jnp.append(vehicle | (logged.valid & traffic_start.is_replayed(scene.objects))[order], True)
    red = jnp.where((lanes >= 0) & (lights[lanes] == Light.RED), scene.map.lanes.stop_line[lanes], -1)
    stops = (red[..., None] == np.arange(len(setting.stop_lines.x))).any(axis=1)
    heeds = jnp.concatenate([exists & ~np.eye(count, len(exists), dtype=bool), stops], axis=1)
    return Bodies(box, span, speed), heeds & agents.active[:, None]


def step(
    scene: Scene, setting: Setting, agents: Agents, ego: Float[Array, "11"], time: Int[Array, ""], capacity: Capacity
) -> tuple[Agents, Frame]:
    """The traffic at the scene's step `time`. It sees that step's lights and objects, but the ego of before."""
    rails, lights, logged = setting.rails, scene.lights[:, time], logged_frame(scene.objects, time)
    agents = agents._replace(active=agents.active & _in_range(agents.pose, scene.ego.body.box(ego[:3])))
    agents = _extend_paths(setting, agents, lights)
    path, half_length = agents.path, setting.size[:, 0] / 2
    limit = rails.lanes.speed_limit[path.lanes[:, -1]]
    target_speed, arc = jnp.where(limit > 0, limit, agents.target_speed), agents.arc + DT * agents.speed
    pose = jax.vmap(traffic_paths.pose_at, (None, 0, 0))(rails, path, jnp.minimum(arc, path.end))
    under_box = jnp.stack([_remaining(rails, path, jnp.maximum(arc - half_length, path.begin)), arc + half_length], 1)

    ahead = jnp.stack([_remaining(rails, path, agents.arc), path.end], axis=1)
    free_gap, moved = path.end - agents.arc - half_length, geometry.box(pose, setting.size)
    followers = Followers(agents.active, path, ahead, target_speed, free_gap, moved, under_box)
    bodies, heeds = _surroundings(scene, setting, agents, ego, logged, lights)
    speed, fits = traffic_leaders.next_speeds(rails, followers, bodies, heeds, capacity.footprint)
    span = traffic_leaders.footprint_span(under_box, speed, path.end)
    agents = Agents(agents.active, path, arc, speed, target_speed, pose, span, agents.fits & fits)
    slot = setting.slot
    vehicle = (slot < len(speed)) & agents.active[slot]
    return agents, _with_vehicles(scene.objects, logged, vehicle, pose[slot], speed[slot])
