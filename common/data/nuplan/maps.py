"""nuPlan's GeoPackage maps, which NAVSIM shares."""

import json
import pathlib
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyogrio
import pyproj
import shapely

from common.arrays import Int
from common.data import downloads, mapping
from common.data.atlas import Atlas
from common.data.nuplan.city import City
from common.data.source import cache_folder
from common.errors import InputError
from common.roadmap import Area, Block, Lanes, Marking, RoadMap, Shapes

VERSION = 1
_INDEX = "nuplan-maps-v1.0.json"
_ACCEPTED = f"nuPlan's maps folder, with {_INDEX}, below data.path or as data.maps"
_AREAS = {
    "intersections": Area.INTERSECTION,
    "carpark_areas": Area.CAR_PARK,
    "road_segments": Area.DRIVABLE,
    "generic_drivable_areas": Area.DRIVABLE,
}
_TOLERANCE = 0.01  # metres. Surfaces first grow by twice this, so that simplifying them opens no gap between two
_SLIVER = 0.1  # metres by which surfaces grow before their common edge is taken
_HALF_LANE = 1.5  # metres, for a connector that has no outline

type Layer = dict[str, np.ndarray]  # columns, with "fid" and "shape"


def atlas(config: Any, files: Sequence[pathlib.Path] | None = None) -> Atlas:
    """The cities of the `data` section of a config. `files` saves a search of `data.path`."""
    if config.maps or files is None:
        files = downloads.survey("data.maps" if config.maps else "data.path", config.maps or config.path, _ACCEPTED)[1]
    index = next((file for file in files if file.name == _INDEX), None)
    if index is None:
        raise InputError(f"{config.maps or config.path} holds no {_INDEX}; accepted: {_ACCEPTED}.")
    try:
        versions = {name: about["version"] for name, about in json.loads(index.read_bytes()).items()}
        found = {name: index.parent / name / version / "map.gpkg" for name, version in versions.items()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{index} cannot be read ({error!r}); accepted: a version for each city.") from error
    present = {name: file for name, file in found.items() if file.is_file()}
    accepted = f"{{name}}/VERSION/map.gpkg beside {_INDEX}"
    return Atlas.of(read_city, VERSION, present, cache_folder(config.cache_dir), accepted)


def read_city(file: pathlib.Path) -> City:
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # GDAL's remarks on the file's version
            return _city(_Package(file))
    except (RuntimeError, ValueError, KeyError, IndexError, shapely.GEOSException) as error:
        name = file.parents[1].name
        raise InputError(f"The map {name} cannot be read ({error!r}); accepted: nuPlan's whole map.gpkg.") from error


class _Package:
    """Layers in metres. The file holds longitudes and latitudes, and names the projection of the logs."""

    def __init__(self, file: pathlib.Path) -> None:
        self._file = file
        meta = self._read("meta")[1]
        self._projection = dict(zip(meta["key"], meta["value"], strict=True))["projectedCoordSystem"]

    def _read(self, layer: str) -> tuple[str | None, dict[str, Any]]:
        about, fids, shapes, columns = pyogrio.raw.read(self._file, layer=layer, force_2d=True, return_fids=True)
        return about["crs"], dict(zip(about["fields"], columns, strict=True)) | {"fid": fids, "shape": shapes}

    def __getitem__(self, layer: str) -> Layer:
        crs, columns = self._read(layer)
        project = pyproj.Transformer.from_crs(crs, self._projection, always_xy=True).transform
        columns["shape"] = shapely.transform(shapely.from_wkb(columns["shape"]), project, interleaved=False)
        return _where(columns, shapely.length(columns["shape"]) > 0)


def _where(layer: Layer, kept: np.ndarray) -> Layer:
    return {name: column[kept] for name, column in layer.items()}


def _rows(keys: np.ndarray, wanted: np.ndarray) -> Int[np.ndarray, "wanted"]:
    """Where each wanted id is among `keys`, or -1. Columns hold ids as integers, floats or text, and may be null."""
    rows = {key: row for row, key in enumerate(keys.astype(float).tolist())}
    return np.array([rows.get(key, -1) for key in wanted.astype(float).tolist()], np.int32)


def _linked(layer: Layer, name: str, other: Layer, key: str, wanted: str = "fid") -> Layer:
    """The rows of `layer` that have a match in `other`, with its shape as a new column."""
    rows = _rows(other[key], layer[wanted])
    return _where(layer | {name: other["shape"][rows]}, rows >= 0)


def _city(package: _Package) -> City:
    paths, outlines = package["baseline_paths"], package["gen_lane_connectors_scaled_width_polygons"]
    roads = _linked(package["lanes_polygons"], "centre", paths, "lane_fid")
    roads = _linked(roads, "block", package["lane_groups_polygons"], "fid", "lane_group_fid")
    turns = _linked(package["lane_connectors"], "centre", paths, "lane_connector_fid")
    turns = _linked(turns, "block", package["lane_group_connectors"], "fid", "lane_group_connector_fid")
    rows = _rows(outlines["lane_connector_fid"], turns["fid"])
    turns["shape"] = np.where(
        rows >= 0, outlines["shape"][rows], shapely.buffer(turns["centre"], _HALF_LANE, quad_segs=2)
    )

    def both(road: str, turn: str = "") -> np.ndarray:
        return np.concatenate([roads[road], turns[turn or road]])

    count, stops = len(roads["fid"]), package["stop_polygons"]
    kind = np.repeat([Block.ROAD, Block.CONNECTOR], [count, len(turns["fid"])])
    groups = np.column_stack([kind, both("lane_group_fid", "lane_group_connector_fid").astype(int)])
    groups, first, block = np.unique(groups, axis=0, return_index=True, return_inverse=True)
    left, right = (np.pad(_beside(roads, side), (0, len(kind) - count), constant_values=-1) for side in (-1, 1))
    lanes = Lanes(
        mapping.polylines(
            [(shapely.get_coordinates(line), each) for line, each in zip(both("centre"), kind, strict=True)]
        ),
        _polygons(both("shape"), kind),
        block.astype(np.int32),
        np.nan_to_num(both("speed_limit_mps").astype(np.float32)),
        *_links(roads, turns),
        left,
        right,
        np.concatenate([np.full(count, -1, np.int32), _stop_lines(turns, stops)]),
    )
    layers = [package[name]["shape"] for name in _AREAS]
    blocks, areas = _grown(both("block")[first]), _grown(np.concatenate(layers))
    road_map = RoadMap(
        lanes=lanes,
        blocks=_polygons(blocks, groups[:, 0]),
        areas=_polygons(areas, np.repeat(list(_AREAS.values()), [len(layer) for layer in layers])),
        road_edges=mapping.road_edges(shapely.union_all(mapping.grow(np.concatenate([blocks, areas]), _SLIVER))),
        markings=_markings(roads, package["boundaries"], left[:count] >= 0, right[:count] >= 0),
        crossings=_polygons(package["crosswalks"]["shape"]),
        stop_lines=_polygons(stops["shape"], stops["stop_polygon_type_fid"].astype(int)),
        signs=mapping.polylines([]),
    )
    connectors = {int(fid): count + row for row, fid in enumerate(turns["fid"])}
    return City(road_map, {int(fid): row for row, fid in reversed(list(enumerate(groups[:, 1])))}, connectors)


def _grown(polygons: np.ndarray) -> np.ndarray:
    return mapping.grow(shapely.make_valid(polygons, method="structure"), 2 * _TOLERANCE)


def _polygons(polygons: np.ndarray, kind: np.ndarray | None = None) -> Shapes:
    return mapping.polygons(shapely.orient_polygons(shapely.simplify(polygons, _TOLERANCE), exterior_cw=True), kind)


def _links(roads: Layer, turns: Layer) -> tuple[np.ndarray, np.ndarray]:
    """Successors and predecessors. A connector's "exit" lane is the one that it leaves."""
    count = len(roads["fid"])
    after, before = ([[] for _ in range(count + len(turns["fid"]))] for _ in range(2))  # type: ignore[var-annotated]
    leaves, enters = (_rows(roads["fid"], turns[f"{end}_lane_fid"]).tolist() for end in ("exit", "entry"))
    for turn, (left, entered) in enumerate(zip(leaves, enters, strict=True), count):
        for source, target in (left, turn), (turn, entered):
            if min(source, target) >= 0:
                after[source].append(target)
                before[target].append(source)
    return mapping.link_table(after), mapping.link_table(before)


def _beside(roads: Layer, side: int) -> Int[np.ndarray, "lane"]:
    """A roadblock's lanes are numbered from its left."""
    place = 1000 * roads["lane_group_fid"].astype(int) + roads["lane_index"].astype(int)
    return _rows(place, place + side)


def _stop_lines(turns: Layer, stops: Layer) -> Int[np.ndarray, "connector"]:
    """Of the stop lines that a connector's light has, the nearest to it."""
    rows = {str(fid): row for row, fid in enumerate(stops["fid"])}
    named = (
        [rows[fid] for fid in re.findall(r"\d+", text or "") if fid in rows]
        for text in turns["traffic_light_stop_line_fids"]
    )
    nearest = [
        own[shapely.distance(stops["shape"][own], centre).argmin()] if own else -1
        for own, centre in zip(named, turns["centre"], strict=True)
    ]
    return np.array(nearest, np.int32)


def _markings(roads: Layer, boundaries: Layer, has_left: np.ndarray, has_right: np.ndarray) -> Shapes:
    """The devkit reads no type of paint, so lines between a roadblock's lanes are dashed, and its sides solid."""
    kinds: dict[int, int] = {}
    for side, inner in ("left", has_left), ("right", has_right):
        rows = _rows(boundaries["fid"], roads[f"{side}_boundary_fid"])
        kinds |= dict(zip(rows.tolist(), np.where(inner, Marking.DASHED, Marking.SOLID), strict=True))
    return mapping.polylines(
        [(shapely.get_coordinates(boundaries["shape"][row]), kind) for row, kind in kinds.items() if row >= 0]
    )
