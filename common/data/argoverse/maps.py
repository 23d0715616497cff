"""Argoverse 2's vector maps. They have no speed limits, lights, stop lines or signs."""

import json
import pathlib
from typing import Any

import numpy as np
import shapely

from common.data.lines import Line, length_of, resample
from common.data.mapping import Furniture, Lane, build_map
from common.errors import InputError
from common.roadmap import Marking, RoadMap

_LAYERS = "lane_segments, drivable_areas and pedestrian_crossings"
_PIECE_LENGTH, _PIECE_SEGMENTS = 30.0, 10
_MARKINGS = {"DASHED": Marking.DASHED, "SOLID": Marking.SOLID, "DOUBLE_SOLID": Marking.DOUBLE_SOLID}


def read_map(file: pathlib.Path) -> RoadMap:
    try:
        return build_map(*_parse(json.loads(file.read_bytes())))
    except (OSError, ValueError, KeyError, TypeError, AttributeError, shapely.GEOSException) as error:
        found = f"{type(error).__name__}: {error}"
        raise InputError(f"{file.name} cannot be read ({found}); accepted: a JSON map with {_LAYERS}.") from error


def _parse(archive: dict[str, Any]) -> tuple[list[Lane], Furniture]:
    """Cycle lanes are left out: they lie over the lanes of cars, and no route may follow them."""
    segments = {each["id"]: each for each in archive["lane_segments"].values() if each["lane_type"] != "BIKE"}
    if not segments:
        raise ValueError("no lane is for vehicles")
    borders = {key: (_line(s["left_lane_boundary"]), _line(s["right_lane_boundary"])) for key, s in segments.items()}
    beside = {key: [_neighbour(segments, borders, key, side) for side in ("left", "right")] for key in segments}
    counts = _piece_counts(segments, borders, beside)
    starts = dict(zip(segments, np.cumsum([0, *counts.values()]).tolist(), strict=False))
    lanes: list[Lane] = []
    furniture = Furniture()
    for key, segment in segments.items():
        left, right = (resample(border, counts[key] * _PIECE_SEGMENTS) for border in borders[key])
        following = [starts[each] for each in segment["successors"] if each in starts]
        for piece in range(counts[key]):
            part = slice(piece * _PIECE_SEGMENTS, (piece + 1) * _PIECE_SEGMENTS + 1)
            sides = [-1 if other is None else starts[other] + piece for other in beside[key]]
            successors = following if piece + 1 == counts[key] else [len(lanes) + 1]
            centre, is_connector = (left[part] + right[part]) / 2, bool(segment["is_intersection"])
            lanes.append(Lane(centre, left[part], right[part], is_connector, 0.0, successors, *sides))
            furniture.markings += _marking(left[part], segment["left_lane_mark_type"])
            if beside[key][1] is None:  # otherwise it is the neighbour's left marking
                furniture.markings += _marking(right[part], segment["right_lane_mark_type"])
    furniture.surfaces = [_line(area["area_boundary"], 3) for area in archive["drivable_areas"].values()]
    for crossing in archive.get("pedestrian_crossings", {}).values():
        furniture.crossings.append(np.concatenate([_line(crossing["edge1"]), _line(crossing["edge2"])[::-1]]))
    return lanes, furniture


def _line(points: list[dict[str, float]], fewest: int = 2) -> Line:
    line = np.array([[point["x"], point["y"]] for point in points], float)
    if len(line) < fewest or not np.isfinite(line).all() or not np.ptp(line, axis=0).any():
        raise ValueError(f"a line needs {fewest} distinct finite points")
    return line


def _neighbour(segments: dict[int, Any], borders: dict[int, tuple[Line, Line]], key: int, side: str) -> int | None:
    """Argoverse also names neighbours that run the other way; those are not wanted."""
    other = segments[key][f"{side}_neighbor_id"]
    if other not in segments or segments[other]["is_intersection"] != segments[key]["is_intersection"]:
        return None
    own, theirs = (borders[each][0][-1] - borders[each][0][0] for each in (key, other))
    return other if (own * theirs).sum() > 0 else None


def _piece_counts(
    segments: dict[int, Any], borders: dict[int, tuple[Line, Line]], beside: dict[int, list[int | None]]
) -> dict[int, int]:
    """Into how many pieces each lane is cut: the same number as its neighbours, and one for a connector."""
    lengths = {key: length_of(left) for key, (left, _) in borders.items()}
    counts = {k: 1 if s["is_intersection"] else int(np.ceil(lengths[k] / _PIECE_LENGTH)) for k, s in segments.items()}
    pairs = [(key, other) for key in segments for other in beside[key] if other is not None]
    while unequal := [(a, b) for a, b in pairs if counts[a] != counts[b]]:
        for a, b in unequal:
            counts[a] = counts[b] = max(counts[a], counts[b])
    return counts


def _marking(line: Line, name: str) -> list[tuple[Line, int]]:
    """Names are a pattern and a colour, as in DOUBLE_SOLID_YELLOW."""
    return [] if name == "NONE" else [(line, _MARKINGS.get(name.rpartition("_")[0], Marking.OTHER))]
