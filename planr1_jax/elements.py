"""The map as the network reads it: elements (lanes, crossings, road edges, obstacles), their segments, and links."""

import enum
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from common import geometry
from common.arrays import Array, Bool, Float, Int
from common.roadmap import Lanes, Shapes
from common.scene import Light, Observation
from planr1_jax.inputs import Ranking, vertices
from planr1_jax.settings import InputSettings

_CROSSING_POINTS, _EDGE_POINTS = 30, 11


class Element(enum.IntEnum):
    LANE = 0
    CROSSING = 1
    ROAD_EDGE = 2
    OBSTACLE = 3


class Lines(NamedTuple):
    """The outlines of one kind of element."""

    segments: Float[Array, "element segment 2 2"]
    count: Int[Array, "element"]  # 0 for padding

    @property
    def valid(self) -> Bool[Array, "element segment"]:
        return jnp.arange(self.segments.shape[1]) < self.count[:, None]

    def anchors(self, kind: Element) -> Float[Array, "element 3"]:
        """The start of the middle segment or, with no heading, the mean of a closed outline's listed points."""
        if kind in (Element.CROSSING, Element.OBSTACLE):
            total = self.segments[:, :, 0].sum(axis=1, where=self.valid[..., None]) + self.segments[:, 0, 0]
            return jnp.pad(total / (self.count[:, None] + 1), ((0, 0), (0, 1)))
        pose = geometry.segment_poses(self.segments[jnp.arange(len(self.count)), self.count // 2])[0]
        return pose.at[:, 2].add(-math.pi / 2) if kind == Element.ROAD_EDGE else pose


def _through(points: Float[Array, "element point 2"], count: Int[Array, "element"]) -> Lines:
    return Lines(jnp.stack([points[:, :-1], points[:, 1:]], axis=2), count)


class Links(NamedTuple):
    """Edges of the lane graph. A padding edge has a target past the last element."""

    source: Int[Array, "link"]
    target: Int[Array, "link"]
    relation: Int[Array, "link"]  # the source is the target's left, right, predecessor or successor
    hops: Int[Array, "link"]
    complete: Bool[Array, ""]


class Elements(NamedTuple):
    pose: Float[Array, "element 3"]
    kind: Int[Array, "element"]
    speed_limit: Float[Array, "element"]
    light: Int[Array, "element"]
    on_route: Bool[Array, "element"]
    lines: tuple[Lines, ...]  # in the elements' order
    links: Links | None

    @property
    def valid(self) -> Bool[Array, "element"]:
        return jnp.concatenate([lines.count > 0 for lines in self.lines])

    @property
    def has_heading(self) -> Bool[Array, "element"]:
        return (self.kind == Element.LANE) | (self.kind == Element.ROAD_EDGE)


def choose_elements(observation: Observation, near: Ranking, settings: InputSettings, hops: int) -> Elements:
    """The nearest elements of each kind, lanes first."""
    road_map, lanes = observation.map, observation.map.lanes
    index, lane_lines = _nearest_lines(lanes.centre, Element.LANE, near, settings.lanes, settings.lane_points)
    groups = {Element.LANE: lane_lines}
    for kind, shapes, count, points in (
        (Element.CROSSING, road_map.crossings, settings.crossings, _CROSSING_POINTS),
        (Element.ROAD_EDGE, road_map.road_edges, settings.road_edges, _EDGE_POINTS),
    ):
        if count:
            groups[kind] = _nearest_lines(shapes, kind, near, count, points)[1]
    if settings.obstacles:
        groups[Element.OBSTACLE] = _obstacles(observation, near, settings.obstacles)

    kinds = jnp.concatenate([jnp.full(len(lines.count), kind) for kind, lines in groups.items()])

    def of_lanes(values: Array, fill: int = 0) -> Array:
        return jnp.pad(values[index], (0, len(kinds) - len(index)), constant_values=fill)

    capacity = settings.links_per_lane * len(index)
    return Elements(
        pose=jnp.concatenate([lines.anchors(kind) for kind, lines in groups.items()]),
        kind=kinds,
        speed_limit=of_lanes(lanes.speed_limit),
        light=of_lanes(observation.lights.astype(jnp.int32), Light.NONE),
        on_route=of_lanes(observation.route.holds(lanes.block)),
        lines=tuple(groups.values()),
        links=lane_graph(_relations(lanes, index, lane_lines.count > 0), hops, capacity, len(kinds)) if hops else None,
    )


def _nearest_lines(shapes: Shapes, kind: Element, near: Ranking, count: int, points: int) -> tuple[Array, Lines]:
    """Outlines with more than `points` points are resampled evenly in point index. Lanes are always resampled, evenly
    in length: that is what the authors' code makes of nuPlan's dense centre lines, whatever a source's spacing."""
    everything = jnp.arange(len(shapes.kind))
    segments = shapes.valid * (points - 1) if kind == Element.LANE else jnp.minimum(shapes.counts, points - 1)

    def resampled(index: Array, steps: Array) -> Array:
        share = jnp.minimum(steps / jnp.maximum(segments[index, None], 1), 1.0)
        places = _places(shapes, index, share) if kind == Element.LANE else share * shapes.counts[index, None]
        return vertices(shapes, places, index)

    def lines(index: Array) -> Lines:
        return _through(resampled(index, jnp.arange(points)), segments[index])

    if kind == Element.CROSSING:
        anchors = lines(everything).anchors(kind)[:, :2]
    else:
        anchors = resampled(everything, segments[:, None] // 2)[:, 0]
    index = near.nearest(anchors, shapes.valid, count)[0]
    return index, lines(index)


def _places(shapes: Shapes, index: Int[Array, "kept"], share: Float[Array, "kept point"]) -> Float[Array, "kept point"]:
    """From shares of each polyline's length to places counted in its vertices."""
    arc = jnp.cumulative_sum(geometry.segment_poses(shapes.segments)[1], include_initial=True)
    first, last = shapes.offsets[index, None], shapes.offsets[index + 1, None]
    place = jnp.interp(arc[first] + share * (arc[last] - arc[first]), arc, jnp.arange(len(arc), dtype=jnp.float32))
    return jnp.clip(place, first, last) - first


def _obstacles(observation: Observation, near: Ranking, count: int) -> Lines:
    objects = observation.objects
    index, valid = near.nearest(objects.pose[:, -1, :2], objects.valid[:, -1] & objects.is_static, count)
    corners = geometry.corners(geometry.box(objects.pose[index, -1], objects.size[index]))
    return _through(corners[:, (0, 1, 2, 3, 0)], 4 * valid)


def _relations(lanes: Lanes, index: Int[Array, "lane"], valid: Bool[Array, "lane"]) -> Bool[Array, "4 lane lane"]:
    tables = lanes.left[:, None], lanes.right[:, None], lanes.predecessors, lanes.successors
    related = jnp.stack([(table[index, None] == index[:, None]).any(axis=-1) for table in tables])
    return related & valid[:, None] & valid


def lane_graph(related: Bool[Array, "4 lane lane"], hops: int, capacity: int, elements: int) -> Links:
    """From [relation, target, source]: the side neighbours, and lanes exactly 1 to `hops` steps behind or ahead."""
    step = related[2:].astype(jnp.float32)
    reached = [step]
    for _ in range(hops - 1):
        reached.append(jnp.minimum(reached[-1] @ step, 1.0))
    edges = jnp.concatenate([related[:2], *(each > 0 for each in reached)])
    # Fewer hops come first, so those are what is kept of a graph that does not fit.
    running = jnp.cumsum(edges.ravel())
    flat = jnp.searchsorted(running, jnp.arange(capacity) + 1)
    layer, target, source = jnp.unravel_index(flat, edges.shape)
    target = jax.lax.select(flat < edges.size, target, jnp.full_like(target, elements))
    return Links(
        source, target, jnp.where(layer < 2, layer, 2 + layer % 2), jnp.maximum(layer // 2, 1), running[-1] <= capacity
    )
