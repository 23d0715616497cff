"""nuPlan's IDM planner: it keeps to the route's centreline, behind the nearest object or red light on it."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common import compact, geometry, polygons
from common.arrays import Array, Bool, Float, Int, Key, StaticInt
from common.geometry import Box
from common.method import Params, Plan
from common.scene import DT, Light, Observation, State, speed_of
from common.sim import idm_law, route
from common.sim.route_path import SPACING, Path

LAW = idm_law.Law(acceleration=1.0, braking=3.0, exponent=4)
_CHUNK = 16
_OVERHANG = 1.0  # metres; no less than the ego's corners stick out of its corridor in a bend


class Memory(NamedTuple):
    """Chosen once, at the first plan."""

    chain: Int[Array, "depth"]  # the centreline's lanes; -1 before that
    target_speed: Float[Array, ""]


class _Obstacles(NamedTuple):
    """The objects, then the edges of the lanes' outlines. They stand still throughout a plan."""

    box: Box
    speed: Float[Array, "obstacle"]
    first: Float[Array, "obstacle"]  # the arc lengths between which it touches the corridor
    last: Float[Array, "obstacle"]
    relevant: compact.Rows


def _without_last_vertex(path: Path) -> Path:
    """nuPlan's paths end one vertex early. A long last segment is kept: nuPlan's maps have none."""
    before = jnp.maximum((path.arc < path.arc[-1]).sum() - 1, 0)
    drops = (path.beyond == 0) & (path.arc[-1] - path.arc[before] <= SPACING)
    rows = jnp.minimum(np.arange(len(path.arc)), jnp.where(drops, before, len(path.arc)))
    return path._replace(poses=path.poses[rows], arc=path.arc[rows])


def _in_sight(observation: Observation, ego: Box, radius: float) -> tuple[Box, Array, Bool[Array, "obstacle"]]:
    """Boxes and speeds of all possible obstacles, and which are near objects or edges of red lanes on the route."""
    objects, lanes = observation.objects, observation.map.lanes
    boxes = geometry.box(objects.pose[:, -1], objects.size)
    near = objects.valid[:, -1] & ((boxes.x - ego.x) ** 2 + (boxes.y - ego.y) ** 2 < radius**2)
    red = (observation.lights == Light.RED) & observation.route.holds(lanes.block)
    red = jnp.append(red, False)[polygons.owners(lanes.outline)]
    speed = jnp.pad(geometry.norm(objects.velocity[:, -1]) * ~objects.is_static, (0, len(red)))
    both = zip(boxes, geometry.segment_box(lanes.outline.segments), strict=True)
    return Box(*map(jnp.concatenate, both)), speed, jnp.concatenate([near, red])


def _obstacles(observation: Observation, path: Path, ego: Box, radius: float) -> _Obstacles:
    boxes, speed, seen = _in_sight(observation, ego, radius)
    corridor = geometry.segment_box(path.segments, ego.half_width)

    def survey(found: Array, rows: Array, valid: Array) -> Array:
        box = boxes.pick(rows, None)
        apart = jnp.where(corridor.half_length > 0, geometry.separation(corridor, box), jnp.inf)
        along = (box.x - corridor.x) * corridor.cos + (box.y - corridor.y) * corridor.sin + corridor.half_length
        extent = box.half_length * abs(box.cos * corridor.cos + box.sin * corridor.sin)
        extent += box.half_width * abs(box.cos * corridor.sin - box.sin * corridor.cos)
        first = jnp.where(apart <= 0, path.arc[:-1] + jnp.maximum(along - extent, 0.0), jnp.inf).min(axis=1)
        last = jnp.where(apart <= 0, jnp.minimum(path.arc[:-1] + along + extent, path.arc[1:]), -jnp.inf).max(axis=1)
        return found.at[:, rows].set(jnp.stack([first, last, apart.min(axis=1)]))

    first, last, apart = compact.fold(survey, jnp.full((3, len(seen)), jnp.inf), compact.rows(seen), _CHUNK)
    # An outline counts as a whole: once one edge is in the corridor, the gap is to its nearest edge.
    count = len(observation.objects.kind)
    shape = jnp.concatenate([jnp.arange(count), count + polygons.owners(observation.map.lanes.outline)])
    apart = jnp.where(geometry.overlap(ego, boxes), 0.0, apart)
    by_shape = jnp.full((count + len(observation.lights) + 1, 3), jnp.inf)
    first, last, apart = by_shape.at[shape].min(jnp.column_stack([first, -last, apart]))[shape].T
    return _Obstacles(boxes, speed, first, -last, compact.rows(seen & (apart < _OVERHANG)))


def _leader(obstacles: _Obstacles, ego: Box, start: Array, end: Array) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The gap to the nearest obstacle that touches the ego or this stretch of corridor, and its speed along the ego."""

    def nearer(best: tuple[Array, Array], rows: Array, valid: Array) -> tuple[Array, Array]:
        box = obstacles.box.pick(rows)
        gaps = geometry.gap(ego, box)
        gaps = jnp.where((gaps == 0) | ((obstacles.first[rows] <= end) & (obstacles.last[rows] >= start)), gaps, np.inf)
        speed = (obstacles.speed[rows] * (box.cos * ego.cos + box.sin * ego.sin))[gaps.argmin()]
        return jnp.minimum(gaps.min(), best[0]), jnp.where(gaps.min() < best[0], speed, best[1])

    return compact.fold(nearer, (jnp.float32(jnp.inf), jnp.float32(0)), obstacles.relevant, _CHUNK)


@dataclasses.dataclass(frozen=True)
class IDMPlanner:
    """The defaults are nuplan-devkit's. Lanes must keep their indices through an episode."""

    law: idm_law.Law = LAW
    fallback_speed: float = 10.0  # m/s, where the first lane has no limit
    samples: int = 16
    stride: int = 5  # steps of 0.1 s between samples
    radius: float = 40.0  # metres within which objects are seen
    points: int = route.POINTS  # vertices of the centreline in use at a time

    def init_state(self) -> Memory:
        return Memory(jnp.full(route.DEPTH, -1, jnp.int32), jnp.float32(0))

    def _remember(self, memory: Memory, observation: Observation) -> Memory:
        """The target speed is the first lane's limit, or the ego's first speed if that is higher."""
        lanes, ego = observation.map.lanes, observation.ego.state[-1]

        def choose() -> Memory:
            lane = route.start_lane(lanes, observation.route, observation.ego.body, ego[:3])
            limit = jnp.where(lanes.speed_limit[lane] > 0, lanes.speed_limit[lane], self.fallback_speed)
            return Memory(route.search(lanes, observation.route, lane), jnp.maximum(limit, speed_of(ego)))

        # A loop that runs at most once: unlike `cond`, it is also skipped under `vmap`.
        return jax.lax.while_loop(lambda memory: memory.target_speed == 0, lambda _: choose(), memory)

    def plan(self, params: Params, state: Memory, observation: Observation, key: Key[Array, ""]) -> tuple[Plan, Memory]:
        observation = jax.tree.map(jnp.asarray, observation)
        body, now, memory = observation.ego.body, observation.ego.state[-1], self._remember(state, observation)
        path = _without_last_vertex(route.path_along(observation.map.lanes, memory.chain, now[:3], self.points))
        centre, interval = geometry.advance(now[:3], body.axle_to_centre), self.stride * DT
        obstacles = _obstacles(observation, path, geometry.box(centre, body.size), self.radius)
        reach = memory.target_speed * self.samples * interval

        def sample(carry: tuple[Array, Array, Array], _: None) -> tuple[tuple[Array, Array, Array], Array]:
            arc, speed, pose = carry
            ego = geometry.box(pose, body.size)
            gap, lead_speed = _leader(obstacles, ego, arc - ego.half_width, arc + reach + ego.half_width)
            gap = jnp.where(gap < jnp.inf, gap, path.length - arc - ego.half_length)
            change = idm_law.acceleration(self.law, speed, memory.target_speed, gap, lead_speed)
            arc, pose = arc + interval * speed, path.at(arc + interval * speed)
            return (arc, jnp.maximum(speed + interval * change, 0.0), pose), pose

        arc = path.project(centre[:2])
        centres = jax.lax.scan(sample, (arc, now[State.VX], centre), length=self.samples)[1]
        poses = geometry.advance(jnp.concatenate([path.at(arc)[None], centres]), -body.axle_to_centre)
        return Plan(poses[1:], StaticInt(self.stride), start=poses[0]), memory
