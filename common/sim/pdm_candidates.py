"""PDM-Closed's candidates: IDM along each of a few paths, at five target speeds, behind the forecast's leaders."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common import compact, geometry, polygons
from common.arrays import Array, Bool, Float
from common.geometry import Box
from common.scene import DT, Body, State
from common.score.pdms import STEPS
from common.sim import idm_law
from common.sim.pdm_forecast import RENEWAL, Forecast
from common.sim.route_path import SPACING, Path

FRACTIONS = np.float32([0.2, 0.4, 0.6, 0.8, 1.0])  # of the speed limit
_OBJECT_CHUNK, _EDGE_CHUNK, _LANE_CHUNK = 2, 32, 4


class _Corridor(NamedTuple):
    """A stretch of path at the ego's width, with round joins and square ends."""

    strips: Box
    joins: Float[Array, "segment 2"]
    valid: Bool[Array, "segment"]

    def touches(self, boxes: Box) -> Bool[Array, "..."]:
        boxes = boxes.pick(..., None)
        at_join = geometry.squared_distance_to_box(self.joins[:, 0], self.joins[:, 1], boxes)
        return (self.valid & (geometry.overlap(self.strips, boxes) | (at_join <= self.strips.half_width**2))).any(-1)


def _corridor(path: Path, start: Array, end: Array, half_width: Array) -> _Corridor:
    """The stretch runs between the path's own vertices, where two lie close enough to the ends asked for."""
    first = jnp.where(path.arc >= start, path.arc, jnp.inf).min()
    last = jnp.where(path.arc <= end, path.arc, -jnp.inf).max()
    start = jnp.where((first < last) & (first - start <= SPACING), first, start)
    end = jnp.where((first < last) & (end - last <= SPACING), last, end)

    low, high = jnp.clip(path.arc[:-1], start, end), jnp.clip(path.arc[1:], start, end)
    valid, whole = high > low, geometry.segment_box(path.segments, half_width)
    rank = valid.cumsum()
    back, front = low - half_width * (rank == 1), high + half_width * (rank == rank[-1])
    slide, heading = (back + front) / 2 - path.arc[:-1] - whole.half_length, jnp.stack([whole.cos, whole.sin], axis=-1)
    strips = whole.shifted(slide * whole.cos, slide * whole.sin)._replace(half_length=(front - back) / 2)
    return _Corridor(strips, path.poses[:-1, :2] + (low - path.arc[:-1])[:, None] * heading, valid)


class _Obstacles(NamedTuple):
    """For one path, the arc length at which each obstacle's centre projects; -inf while it is clear of the corridor."""

    objects: Float[Array, "object renewal"]
    red: Float[Array, "lane"]


def _objects_at(forecast: Forecast, rows: Array, time: Array) -> Box:
    objects = forecast.objects
    velocity = objects.velocity[rows]
    boxes = geometry.box(objects.pose[rows], objects.size[rows, None])
    return boxes.shifted(velocity[..., 0] * time, velocity[..., 1] * time)


def _object_arcs(path: Path, corridor: _Corridor, forecast: Forecast, times: np.ndarray) -> Array:
    """An object moves along its own axis, so all it sweeps is one box. Only if that touches are its steps tested."""
    objects = forecast.objects
    swept = _objects_at(forecast, np.arange(len(objects.kind)), times[-1] / 2).pick(..., 0)
    swept = swept._replace(half_length=swept.half_length + geometry.norm(objects.velocity[:, 0]) * times[-1] / 2)

    def place(arcs: Array, rows: Array, _: Array) -> Array:
        boxes = _objects_at(forecast, rows, times)
        arc = path.project(jnp.stack([boxes.x, boxes.y], axis=-1))
        return arcs.at[rows].set(jnp.where(corridor.touches(boxes), arc, -jnp.inf))

    chosen = compact.rows(objects.valid[:, 0] & corridor.touches(swept))
    return compact.fold(place, jnp.full((len(objects.kind), len(times)), -jnp.inf), chosen, _OBJECT_CHUNK)


class _RedEdges(NamedTuple):
    chosen: compact.Rows
    owner: Array


def _red_arcs(path: Path, corridor: _Corridor, forecast: Forecast, edges: _RedEdges) -> Array:
    segments = forecast.outlines.segments

    def gather(carry: tuple[Array, Array], rows: Array, valid: Array) -> tuple[Array, Array]:
        """Marks the polygons that touch, and sums the shoelace moments of each about its first vertex."""
        owner = edges.owner[rows]
        anchor = segments[forecast.outlines.offsets[owner], 0]
        a, b = segments[rows, 0] - anchor, segments[rows, 1] - anchor
        area = (valid * (a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]))[:, None]
        moments = carry[1].at[owner].add(jnp.concatenate([area * (anchor + (a + b) / 3), area], axis=1))
        return carry[0].at[owner].max(corridor.touches(geometry.segment_box(segments[rows]))), moments

    def place(arcs: Array, rows: Array, _: Array) -> Array:
        return arcs.at[rows].set(path.project(moments[rows, :2] / moments[rows, 2:]))

    count = len(forecast.red)
    touched, moments = compact.fold(gather, (jnp.zeros(count, bool), jnp.zeros((count, 3))), edges.chosen, _EDGE_CHUNK)
    return compact.fold(place, jnp.full(count, -jnp.inf), compact.rows(touched), _LANE_CHUNK)


class _Leader(NamedTuple):
    arc: Float[Array, "path speed"]
    speed: Float[Array, "path speed"]
    rear: Float[Array, "path speed"]


def _nearest_object(ego: Box, arc: Array, arcs: Array, forecast: Forecast, chosen: compact.Rows, time: Array) -> Array:
    """The gap to the nearest object ahead and its speed along the ego's heading, stacked."""

    def closer(best: Array, rows: Array, _: Array) -> Array:
        others = _objects_at(forecast, rows, time).pick(..., 0)
        gaps = jnp.where(arcs[:, None, rows] > arc[..., None], geometry.gap(ego.pick(..., None), others), jnp.inf)
        row = gaps.argmin(axis=-1)
        alignment = others.cos[row] * ego.cos + others.sin[row] * ego.sin
        found = jnp.stack([gaps.min(axis=-1), geometry.norm(forecast.objects.velocity[rows, 0])[row] * alignment])
        return jnp.where(found[0] < best[0], found, best)

    return compact.fold(closer, jnp.full((2, *arc.shape), jnp.inf), chosen, 8 * _OBJECT_CHUNK)


def _nearest_red(ego: Box, arc: Array, arcs: Array, forecast: Forecast, edges: _RedEdges) -> Array:
    def closer(best: Array, rows: Array, _: Array) -> Array:
        gaps = geometry.gap(ego.pick(..., None), geometry.segment_box(forecast.outlines.segments[rows]))
        ahead = arcs[:, None, edges.owner[rows]] > arc[..., None]
        return jnp.minimum(best, jnp.where(ahead, gaps, jnp.inf).min(axis=-1))

    return compact.fold(closer, jnp.full(arc.shape, jnp.inf), edges.chosen, _EDGE_CHUNK)


def _leader(arc: Array, behind_object: Array, red_gap: Array, length: Array, body: Body, together: Array) -> _Leader:
    """While the official planner unrolls a path's candidates `together`, each inherits what it does not set itself."""
    gap, speed = behind_object
    free, follows = jnp.isinf(gap) & jnp.isinf(red_gap), jnp.isfinite(gap) & (gap <= red_gap)
    source = jax.lax.cummax(jnp.where(follows | ~together, np.arange(arc.shape[1]), 0), axis=1)
    return _Leader(
        arc=jnp.where(free, length[:, None], arc + jnp.minimum(gap, red_gap)),
        speed=jnp.take_along_axis(jnp.where(follows, speed, 0.0), source, axis=1),
        rear=jnp.where(together, free.cumsum(axis=1) > 0, free) * body.size[0] / 2,
    )


def _obstacles(paths: Path, start: Array, reach: Array, body: Body, forecast: Forecast, times: np.ndarray) -> tuple:
    """The obstacles of every path, then the objects and the red edges that are obstacles on any."""
    owner = polygons.owners(forecast.outlines)

    def edges_of(lanes: Array) -> _RedEdges:
        return _RedEdges(compact.rows(jnp.append(lanes, False)[owner]), owner)

    def find(path_and_start: tuple[Path, Array]) -> _Obstacles:
        path, start = path_and_start
        corridor = _corridor(path, start, start + reach, body.size[1] / 2)
        return _Obstacles(_object_arcs(path, corridor, forecast, times), _red_arcs(path, corridor, forecast, red))

    red = edges_of(forecast.red)
    found = jax.lax.map(find, (paths, start))
    return found, compact.rows(jnp.isfinite(found.objects).any(axis=(0, 2))), edges_of(jnp.isfinite(found.red).any(0))


def generate(
    paths: Path, state: Float[Array, "11"], body: Body, forecast: Forecast, top_speed: Float[Array, ""], steps: int
) -> Float[Array, "candidate pose 3"]:
    """Poses from now to `steps` ahead for stacked `paths`, path-major. Each starts where the rear axle projects."""
    times = (DT * np.arange(RENEWAL, steps + 1, RENEWAL)).astype(np.float32)
    start = jax.vmap(lambda path: path.project(state[:2]))(paths)
    obstacles, objects, edges = _obstacles(paths, start, top_speed * steps * DT, body, forecast, times)

    def advance(arc: Array, speed: Array, leader: _Leader) -> tuple[Array, Array]:
        gap = leader.arc - arc - leader.rear
        change = idm_law.acceleration(idm_law.PDM, speed, FRACTIONS * top_speed, gap, leader.speed)
        return arc + DT * speed, speed + DT * change

    def two_steps(carry: tuple[Array, Array, _Leader], now: tuple[Array, Array, Array]) -> tuple[tuple, Array]:
        time, object_arcs, together = now
        arc, speed = advance(*carry)
        ego = jax.tree.map(lambda field: jnp.broadcast_to(field, arc.shape), body.box(jax.vmap(Path.at)(paths, arc)))
        behind_object = _nearest_object(ego, arc, object_arcs, forecast, objects, time)
        red_gap = _nearest_red(ego, arc, obstacles.red, forecast, edges)
        leader = _leader(arc, behind_object, red_gap, lengths, body, together)
        later = advance(arc, speed, leader)
        return (*later, leader), jnp.stack([arc, later[0]])

    # The first step has no leader yet. Its zeros read as a wall, so every moving candidate starts by braking.
    zero, lengths = jnp.zeros((len(start), len(FRACTIONS))), jax.vmap(lambda path: path.length)(paths)
    first = start[:, None] + zero, state[State.VX] + zero, _Leader(zero, zero, zero)
    schedule = times, jnp.moveaxis(obstacles.objects, -1, 0), np.arange(len(times)) < STEPS // RENEWAL
    arcs = jnp.concatenate([first[0][None], jax.lax.scan(two_steps, first, schedule)[1].reshape(-1, *zero.shape)])
    return jax.vmap(Path.at)(paths, jnp.moveaxis(arcs, 0, -1)).reshape(zero.size, -1, 3)
