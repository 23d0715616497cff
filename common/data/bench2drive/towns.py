"""Bench2Drive's HD maps: lane centres and markings with a point every 5 cm, and the volumes of lights and signs."""

import dataclasses
import pathlib
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import shapely
from scipy import spatial

from common import geometry
from common.data import downloads
from common.data.bench2drive.carla import MIRROR
from common.data.lines import Line, offset, resample
from common.data.mapping import Furniture, Lane, build_map
from common.errors import InputError
from common.roadmap import Control, Marking, RoadMap

VERSION = 1
_MARKINGS = {"Broken": Marking.DASHED, "Solid": Marking.SOLID, "SolidSolid": Marking.DOUBLE_SOLID}
_CONTROLS = {"TrafficLight": Control.LIGHT, "StopSign": Control.STOP}
_THINNING = 10  # one point in so many is read
_PIECE_LENGTH, _PIECE_SEGMENTS = 30.0, 15
_JOINT = 0.5  # metres within which one lane ends and the next begins
_BESIDE = 8.0  # metres within which the middles of neighbours lie
_HALF_LANE = 1.75  # metres, for a lane without markings
_REACH = 200.0  # metres around the ego's path that a clip's map holds


class _Strip(NamedTuple):
    """A lane from one end of its road, or of a part of it, to the other."""

    key: tuple[int, int]  # road and lane
    line: shapely.LineString
    sides: shapely.Geometry
    in_junction: bool
    neighbours: tuple[Any, Any]


@dataclasses.dataclass
class Town:
    """The largest towns span kilometres, so each clip gets a map of its own surroundings."""

    lanes: list[Lane]
    markings: list[tuple[Line, int]]
    stop_lines: list[tuple[Line, int]]

    def around(self, path: Line) -> tuple[RoadMap, list[Lane]]:
        tree = spatial.KDTree(path)

        def near(lines: list[Line]) -> dict[int, int]:
            gaps = tree.query(np.reshape([line[0] for line in lines], (-1, 2)), distance_upper_bound=_REACH)[0]
            return {old: new for new, old in enumerate(np.flatnonzero(np.isfinite(gaps)).tolist())}

        new = near([lane.centre for lane in self.lanes])
        stops, markings = (near([line for line, _ in each]) for each in (self.stop_lines, self.markings))
        if not new:
            raise InputError(f"It is over {_REACH:g} m from every lane of its town; accepted: a clip on that map.")
        lanes = [
            dataclasses.replace(
                lane,
                successors=[new[each] for each in lane.successors if each in new],
                left=new.get(lane.left, -1),
                right=new.get(lane.right, -1),
                stop_line=stops.get(lane.stop_line, -1),
            )
            for lane in (self.lanes[old] for old in new)
        ]
        furniture = Furniture(
            markings=[self.markings[i] for i in markings], stop_lines=[self.stop_lines[i] for i in stops]
        )
        return build_map(lanes, furniture), lanes


def read_town(file: pathlib.Path) -> Town:
    try:
        with zipfile.ZipFile(file) as archive, archive.open("arr.npy") as stream:
            np.lib.format.read_magic(stream)
            np.lib.format.read_array_header_1_0(stream)
            return _town(dict(downloads.unpickle(stream)))
    except (OSError, ValueError, KeyError, TypeError, IndexError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{file.name} cannot be read ({error!r}); accepted: a whole Bench2Drive HD map.") from error
    except InputError as error:
        raise InputError(f"{file.name} is refused. {error}") from error


def _town(roads: dict[int, dict[Any, list[dict[str, Any]]]]) -> Town:
    town, strips = Town([], [], []), []
    for road, parts in roads.items():
        for volume in parts.pop("Trigger_Volumes", ()):
            hull = shapely.MultiPoint(np.reshape(volume["Points"], (-1, 3))[:, :2] * MIRROR).convex_hull
            if hull.area > 0:
                town.stop_lines.append((shapely.get_coordinates(hull), _CONTROLS[volume["Type"]]))
        painted: list[shapely.LineString] = []
        for lane, entries in parts.items():
            lines = [(entry, line) for entry in entries if (line := _line(entry["Points"])).length > 0]
            sides = shapely.MultiLineString([line for entry, line in lines if entry["Type"] != "Center"])
            for entry, line in _distinct([each for each in lines if each[0]["Type"] == "Center"], []):
                in_junction = bool(entry["Points"][len(entry["Points"]) // 2][2])
                strips.append(_Strip((road, lane), line, sides, in_junction, (entry["Left"], entry["Right"])))
            for entry, line in _distinct(
                [each for each in lines if each[0]["Type"] not in ("Center", "NONE")], painted
            ):
                kind = _MARKINGS.get(entry["Type"], Marking.OTHER)
                town.markings += [(piece, kind) for piece in _pieces(line, line.length)]
    if not strips:
        raise ValueError("it has no lanes")
    _add_lanes(town, strips)
    _add_stop_lines(town)
    return town


def _line(points: list[Any]) -> shapely.LineString:
    return shapely.LineString(np.array([point[0][:2] for point in points[::_THINNING] + points[-1:]]) * MIRROR)


def _distinct(lines: list[tuple[Any, shapely.LineString]], kept: list[shapely.LineString]) -> Iterator[tuple]:
    """Those that lie on no longer one. A map repeats a lane from each of its sections, and a marking for each lane."""
    for entry, line in sorted(lines, key=lambda each: -each[1].length):
        probes = line.interpolate([0.0, 0.5, 1.0], normalized=True)
        if not any(shapely.dwithin(other, probes, 0.1).all() for other in kept):
            kept.append(line)
            yield entry, line


def _pieces(line: shapely.LineString, length: float) -> list[Line]:
    count = int(np.ceil(length / _PIECE_LENGTH))
    points = resample(shapely.get_coordinates(line), count * _PIECE_SEGMENTS)
    return [points[start : start + _PIECE_SEGMENTS + 1] for start in range(0, len(points) - 1, _PIECE_SEGMENTS)]


def _add_lanes(town: Town, strips: list[_Strip]) -> None:
    """Lanes on one side of a road are cut into as many pieces each. A piece leads to those that begin where it ends."""
    longest: dict[tuple[int, bool], float] = {}
    for (road, place), line, *_ in strips:
        longest[road, place > 0] = max(longest.get((road, place > 0), 0.0), line.length)
    lanes, owners, by_key = town.lanes, [], dict[Any, list[int]]()
    for strip in strips:
        side = longest[strip.key[0], strip.key[1] > 0]
        for centre in _pieces(strip.line, side if strip.line.length > side / 2 else strip.line.length):
            half = np.nan_to_num(shapely.distance(strip.sides, shapely.points(centre)), nan=_HALF_LANE).clip(0.1, 4.0)
            by_key.setdefault(strip.key, []).append(len(lanes))
            lanes.append(Lane(centre, offset(centre, half), offset(centre, -half), strip.in_junction))
            owners.append(strip)
    centres = np.array([lane.centre for lane in lanes])
    following = spatial.KDTree(centres[:, 0]).query_ball_point(centres[:, -1], _JOINT, return_sorted=True)
    middles, setting_out = centres[:, _PIECE_SEGMENTS // 2], centres[:, 1] - centres[:, 0]
    for number, (lane, strip) in enumerate(zip(lanes, owners, strict=True)):
        arriving = lane.centre[-1] - lane.centre[-2]
        lane.successors = [
            other for other in following[number] if other != number and setting_out[other] @ arriving > 0
        ]
        for name, key in zip(("left", "right"), map(tuple, strip.neighbours), strict=True):
            if key in by_key and key[1] * strip.key[1] > 0:
                gaps = geometry.norm(middles[by_key[key]] - middles[number])
                setattr(lane, name, by_key[key][gaps.argmin()] if gaps.min() < _BESIDE else -1)


def _add_stop_lines(town: Town) -> None:
    """A connector waits at the volume that the lane before it crosses."""
    lines = shapely.linestrings([lane.centre for lane in town.lanes])
    volumes = np.array([shapely.Polygon(ring) for ring, _ in town.stop_lines], object)
    for volume, crossed in shapely.STRtree(lines).query(volumes, "intersects").T.tolist():
        for after in town.lanes[crossed].successors:
            if town.lanes[after].is_connector and not town.lanes[crossed].is_connector:
                town.lanes[after].stop_line = volume
