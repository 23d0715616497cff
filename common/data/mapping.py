"""Building a `RoadMap` from the lanes that a source describes: roadblocks, intersections and road edges."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np
import scipy
import shapely

from common.arrays import Int
from common.data.lines import Line, arc_lengths
from common.roadmap import Area, Block, Lanes, RoadMap, Shapes, shapes_of

TOLERANCE = 0.04  # metres that simplification may move a line
_OVERLAP = 0.1  # neighbouring polygons grow into each other by this much, so that no sliver is left between them
_EDGE_TOLERANCE, _SMALLEST_HOLE = 0.1, 5.0  # Plan-R1's rule for the road's boundary
_EDGE_SEGMENTS, _EDGE_LENGTH = 10, 30.0
_CORNER_RADIUS = 4.0  # notches between connectors that are tighter than this count as intersection
_TILE = 50.0


@dataclasses.dataclass
class Lane:
    """A lane or a connector. Its three lines run in the driving direction; links are positions in the list of lanes."""

    centre: Line
    left_border: Line
    right_border: Line
    is_connector: bool
    speed_limit: float = 0.0
    successors: list[int] = dataclasses.field(default_factory=list)
    left: int = -1
    right: int = -1
    stop_line: int = -1


@dataclasses.dataclass
class Furniture:
    """Everything on a map but its lanes. Lines come with their `Marking` or `Control`; rings need not be closed."""

    surfaces: list[Line] = dataclasses.field(default_factory=list)  # rings of road, which may overlap the lanes
    crossings: list[Line] = dataclasses.field(default_factory=list)
    markings: list[tuple[Line, int]] = dataclasses.field(default_factory=list)
    stop_lines: list[tuple[Line, int]] = dataclasses.field(default_factory=list)
    signs: list[tuple[Line, int]] = dataclasses.field(default_factory=list)


def build_map(lanes: Sequence[Lane], furniture: Furniture) -> RoadMap:
    """Road surface outside every roadblock and intersection becomes `Area.CAR_PARK`, so those three cover the road."""
    predecessors: list[list[int]] = [[] for _ in lanes]
    for index, lane in enumerate(lanes):
        for successor in lane.successors:
            predecessors[successor].append(index)
    kind = np.array([Block.CONNECTOR if lane.is_connector else Block.ROAD for lane in lanes])
    outlines = np.array([_polygon(np.concatenate([lane.left_border, lane.right_border[::-1]])) for lane in lanes])
    block = _group(lanes, predecessors)
    grown = grow(outlines, _OVERLAP)
    blocks = shapely.simplify([shapely.union_all(grown[block == each]) for each in range(block.max() + 1)], TOLERANCE)
    intersections = _intersections(grown[kind == Block.CONNECTOR])
    paved = shapely.union_all([*blocks, *intersections])
    car_parks = _remainder(shapely.union_all([_polygon(ring) for ring in furniture.surfaces]), paved)
    area_kinds = [Area.INTERSECTION] * len(intersections) + [Area.CAR_PARK] * len(car_parks)
    return RoadMap(
        lanes=Lanes(
            centre=polylines([(lane.centre, each) for lane, each in zip(lanes, kind, strict=True)]),
            outline=polygons(shapely.simplify(outlines, TOLERANCE), kind),
            block=block,
            speed_limit=np.array([lane.speed_limit for lane in lanes], np.float32),
            successors=link_table([lane.successors for lane in lanes]),
            predecessors=link_table(predecessors),
            left=np.array([lane.left for lane in lanes], np.int32),
            right=np.array([lane.right for lane in lanes], np.int32),
            stop_line=np.array([lane.stop_line for lane in lanes], np.int32),
        ),
        blocks=polygons(blocks, kind[np.unique(block, return_index=True)[1]]),
        areas=polygons([*intersections, *car_parks], area_kinds),
        road_edges=road_edges(shapely.union_all([paved, *car_parks])),
        markings=polylines(furniture.markings),
        crossings=polygons([shapely.MultiPoint(ring).convex_hull for ring in furniture.crossings]),
        stop_lines=polygons([_polygon(ring) for ring, _ in furniture.stop_lines], [k for _, k in furniture.stop_lines]),
        signs=polylines(furniture.signs),
    )


def polygons_of(shapes: Shapes) -> np.ndarray:
    """Stored polygons as shapely's."""
    lines = shapely.multilinestrings(shapely.linestrings(shapes.segments), indices=shapes.owner)
    return shapely.build_area(lines)


def road_of(road_map: RoadMap) -> shapely.Geometry:
    """The surface that lies both inside the road edges and inside a roadblock or an area."""
    parts = [*polygons_of(road_map.blocks), *(polygons_of(road_map.areas) if len(road_map.areas.kind) else ())]
    return shapely.union_all(parts).buffer(-_EDGE_TOLERANCE, join_style="mitre")


def _group(lanes: Sequence[Lane], predecessors: Sequence[Sequence[int]]) -> Int[np.ndarray, "lane"]:
    """Each lane's roadblock: neighbours share one, and so do connectors between the same two roadblocks."""
    sets = scipy.cluster.hierarchy.DisjointSet(range(len(lanes)))
    for index, lane in enumerate(lanes):
        for side in (lane.left, lane.right):
            if side >= 0 and lanes[side].is_connector == lane.is_connector:
                sets.merge(index, side)
    between = collections.defaultdict(list)
    for index, lane in enumerate(lanes):
        if lane.is_connector and lane.successors and predecessors[index]:
            between[sets[predecessors[index][0]], sets[lane.successors[0]]].append(index)
    for first, *others in between.values():
        for other in others:
            sets.merge(first, other)
    return np.unique([sets[index] for index in range(len(lanes))], return_inverse=True)[1].astype(np.int32)


def _intersections(connectors: np.ndarray) -> list[shapely.Polygon]:
    groups = shapely.get_parts(shapely.union_all(connectors))
    closed = _mended(shapely.buffer(shapely.buffer(groups, _CORNER_RADIUS), -_CORNER_RADIUS, join_style="mitre"))
    filled = [shapely.Polygon(part.exterior) for part in shapely.get_parts(shapely.union(groups, closed))]
    return [part.simplify(TOLERANCE) for part in filled if part.area > 1.0]


def _remainder(surface: shapely.Geometry, paved: shapely.Geometry) -> list[shapely.Polygon]:
    """What `paved` leaves of `surface`, cut into tiles so that a crop takes only the parts nearby."""
    rest = surface.difference(paved)
    if rest.is_empty:
        return []
    west, south, east, north = rest.bounds
    x, y = np.meshgrid(np.arange(west, east, _TILE), np.arange(south, north, _TILE))
    tiles = grow(shapely.intersection(rest, shapely.box(x, y, x + _TILE, y + _TILE).ravel()), 2 * _OVERLAP)
    parts = shapely.get_parts(shapely.intersection(tiles, surface))
    return [part.simplify(TOLERANCE) for part in parts if part.area > 0.01]


def road_edges(road: shapely.Geometry) -> Shapes:
    rings = []
    for part in shapely.get_parts(road):
        holes = [hole for hole in part.interiors if shapely.Polygon(hole).area > _SMALLEST_HOLE]
        outline = shapely.Polygon(part.exterior, holes).simplify(_EDGE_TOLERANCE).segmentize(_EDGE_LENGTH)
        rings += _rings(shapely.orient_polygons(outline, exterior_cw=True))
    return shapes_of([[piece] for ring in rings for piece in _chunks(ring)])


def _chunks(ring: Line) -> Iterable[Line]:
    """Consecutive pieces of a ring, short enough for one point to say where each is."""
    arc = arc_lengths(ring)
    start = 0
    while start < len(ring) - 1:
        within = int(np.searchsorted(arc, arc[start] + _EDGE_LENGTH)) - 1
        end = min(max(within, start + 1), start + _EDGE_SEGMENTS)
        yield ring[start : end + 1]
        start = end


def _polygon(ring: Line) -> shapely.Geometry:
    return shapely.make_valid(shapely.Polygon(ring), method="structure")


def grow(surfaces: np.ndarray, distance: float) -> np.ndarray:
    return _mended(shapely.buffer(surfaces, distance, join_style="mitre", mitre_limit=2.0))


def _mended(surfaces: np.ndarray) -> np.ndarray:
    """A mitred buffer can cross itself, and every later overlay would then fail."""
    fixed = shapely.make_valid(surfaces, method="structure", keep_collapsed=False)
    return np.where(shapely.is_valid(surfaces), surfaces, fixed)[()]


def _rings(polygon: shapely.Geometry) -> list[Line]:
    return [shapely.get_coordinates(ring) for ring in shapely.get_rings(shapely.get_parts(polygon))]


def polygons(surfaces: Iterable[shapely.Geometry], kind: Sequence[int] | np.ndarray | None = None) -> Shapes:
    return shapes_of([_rings(polygon) for polygon in surfaces], kind)


def polylines(lines: Sequence[tuple[Line, int | np.integer]]) -> Shapes:
    simple = [shapely.get_coordinates(shapely.LineString(line).simplify(TOLERANCE)) for line, _ in lines]
    return shapes_of([[line] for line in simple], [int(kind) for _, kind in lines])


def link_table(links: Sequence[Sequence[int]]) -> Int[np.ndarray, "lane link"]:
    width = max(1, *map(len, links))
    return np.array([[*row, *[-1] * (width - len(row))] for row in links], np.int32)
