"""A stored map as a graph of lanes, and the ways through it that need no change of lane."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from common import geometry
from common.arrays import Bool, Float, Int
from common.data.lines import arc_lengths, resample, smooth
from common.data.log import Log
from common.data.routes import LaneFinder
from common.roadmap import Control, RoadMap
from common.scene import Light
from common.sim.actors import Rail

STRAIGHT = math.radians(35.0)  # a lane that turns less goes straight on
LANE_WIDTH = 3.5  # metres, roughly
_SPACING, _SMOOTHING = 0.5, 1.0  # metres
_TOUCHING = 2.4  # metres between two centre lines
_DEFAULT_LIMIT, _LINE_SPEED = 11.0, 1.0  # m/s: where a map has none; up to a stop sign
_SIDEWAYS, _SLOWING, _LINE_GAP = 2.3, 1.5, 4.0  # m/s^2 in bends; m/s^2 before them; metres from box centre to line


class Way(NamedTuple):
    """Linked lanes. Places are metres from the start of the lane that it was grown from."""

    lanes: Int[np.ndarray, "lane"]
    starts: Float[np.ndarray, "lane"]
    places: Float[np.ndarray, "point"]
    points: Float[np.ndarray, "point 4"]  # x, y, the unwrapped heading, and the speed that the road allows

    def at(self, place: Float[np.ndarray, "*shape"] | float) -> Float[np.ndarray, "... 4"]:
        return np.stack([np.interp(place, self.places, column) for column in self.points.T], axis=-1)

    def pose(self, place: float, left: float = 0.0) -> Float[np.ndarray, "3"]:
        return geometry.to_world(np.array([0.0, left, 0.0]), self.at(place)[:3])

    def locate(self, point: Float[np.ndarray, "2"]) -> tuple[float, float]:
        """The place nearest to a point, and how far to its left the point is."""
        nearest = geometry.norm(self.points[:, :2] - point).argmin()
        along, left = geometry.point_to_local(point, self.points[nearest, :3])
        return float(self.places[nearest] + along), float(left)

    def swerving(self, places: list[float], lefts: list[float]) -> "Way":
        """Moved aside by `lefts` at `places`, with half a cosine between."""
        index = np.interp(self.places, places, np.arange(len(places)))
        left = np.interp(index // 1 + (1 - np.cos(np.pi * (index % 1))) / 2, np.arange(len(places)), lefts)
        line = self.points[:, :2] + left[:, None] * geometry.direction(self.points[:, 2] + np.pi / 2)
        return self._replace(points=_described(line, self.places, self.points[:, 3]))

    def rail(self, first: float, last: float, points: int, origin: Float[np.ndarray, "3"]) -> Rail:
        """The part between two places, seen from `origin`."""
        last = min(last, self.places[-1])
        rows = self.at(np.linspace(first, last, points))
        rows[:, :2], rows[:, 2] = geometry.point_to_local(rows[:, :2], origin), rows[:, 2] - origin[2]
        rows[:, 2] += geometry.wrap(rows[0, 2]) - rows[0, 2]
        return Rail(rows.astype(np.float32), np.float32(last - first))


def _described(line: np.ndarray, places: np.ndarray, limit: np.ndarray) -> Float[np.ndarray, "point 4"]:
    """Adds headings to a line, and lowers its speed limit in and before bends."""
    tangent = np.gradient(line, axis=0)
    heading = np.unwrap(np.arctan2(tangent[:, 1], tangent[:, 0]))
    curvature = abs(scipy.ndimage.gaussian_filter1d(np.gradient(heading, places), 2 * _SMOOTHING / _SPACING))
    energy = np.minimum(limit**2, _SIDEWAYS / np.maximum(curvature, 1e-6)) + 2 * _SLOWING * places
    return np.column_stack([line, heading, np.sqrt(np.minimum.accumulate(energy[::-1])[::-1] - 2 * _SLOWING * places)])


def straight_way(pose: Float[np.ndarray, "3"], length: float, speed: float) -> Way:
    """A way from a pose, off the lanes."""
    places, none = np.array([0.0, length]), np.zeros(0, int)
    return Way(none, np.zeros(0), places, np.column_stack([geometry.advance(pose, places), [speed, speed]]))


class Streets:
    """`log` is a recording on the map. It tells which lights are green together."""

    def __init__(self, road: RoadMap, log: Log) -> None:
        self.lanes, self._log, self._finder = road.lanes, log, LaneFinder(road)
        centre = road.lanes.centre
        poses, lengths = geometry.segment_poses(centre.segments)
        self._lines = [np.vstack([run[:, 0], run[-1:, 1]]) for run in np.split(centre.segments, centre.offsets[1:-1])]
        self.length, self.entry = np.add.reduceat(lengths, centre.offsets[:-1]), poses[centre.offsets[:-1]]
        self.turn = geometry.wrap(poses[centre.offsets[1:] - 1, 2] - self.entry[:, 2]) * road.lanes.is_connector
        self.limit = np.where(road.lanes.speed_limit > 0, road.lanes.speed_limit, _DEFAULT_LIMIT)
        self.control = np.append(road.stop_lines.kind, np.int32(-1))[road.lanes.stop_line]
        self.signal = np.full(len(self.length), -1)  # each lane's column in the log's lights
        self.signal[log.signal_lanes] = np.arange(len(log.signal_lanes))
        ever_green = np.append((log.lights == Light.GREEN).any(axis=0), True)[self.signal]
        self.usable = ever_green & (self.control != Control.STOP)
        self.touches = self._touching()

    def _touching(self) -> Bool[np.ndarray, "lane lane"]:
        lines = [resample(line, int(length) + 1) for line, length in zip(self._lines, self.length, strict=True)]
        owner = np.repeat(np.arange(len(lines)), [len(line) for line in lines])
        pairs = owner[scipy.spatial.KDTree(np.concatenate(lines)).query_pairs(_TOUCHING, output_type="ndarray")]
        touches = np.eye(len(lines), dtype=bool)
        touches[pairs[:, 0], pairs[:, 1]] = touches[pairs[:, 1], pairs[:, 0]] = True
        return touches

    def opposite(self, pose: Float[np.ndarray, "3"]) -> int:
        """The oncoming lane just to the left of a pose, or -1."""
        lane, mismatch = self._finder.nearest(geometry.to_world(np.array([[0.0, LANE_WIDTH, np.pi]]), pose))
        return int(lane[0]) if mismatch[0] < 1.0 else -1

    def way(self, lane: int, before: float, after: float, rng: np.random.Generator | None = None) -> Way:
        """Through `lane`, as far each way as is asked and the map allows, and past no other stop sign.

        It arrives straight. It goes on straight too, unless there is an `rng` to choose turns.
        """
        behind = self._grown(lane, self.lanes.predecessors, before, None)
        ahead = self._grown(lane, self.lanes.successors, after - self.length[lane], rng)
        lanes = np.array([*behind[::-1], lane, *ahead])
        starts = self.length[lanes].cumsum() - self.length[lanes] - self.length[behind].sum()
        vertices = np.concatenate([self._lines[each] for each in lanes])
        line = smooth(resample(vertices, max(int(self.length[lanes].sum() / _SPACING), 2)), _SMOOTHING / _SPACING)
        places = arc_lengths(line)
        even = starts[0] + np.linspace(0.0, self.length[lanes].sum(), len(line))
        limit = self.limit[lanes[np.searchsorted(starts, even, side="right") - 1]]
        if self.control[lane] == Control.STOP:
            limit[abs(even + _LINE_GAP) < 1.0] = _LINE_SPEED
        places -= np.interp(0.0, even, places)  # smoothing shortens turns
        return Way(lanes, np.interp(starts, even, places), places, _described(line, places, limit))

    def _grown(self, lane: int, links: np.ndarray, length: float, rng: np.random.Generator | None) -> list[int]:
        chain = [lane]
        while length > 0:
            options = [each for each in links[chain[-1]].tolist() if each >= 0 and self.usable[each]]
            options = [each for each in options if each not in chain and (rng or abs(self.turn[each]) < STRAIGHT)]
            if not options:
                break
            chain.append(options[rng.integers(len(options)) if rng else abs(self.turn[options]).argmin()])
            length -= self.length[chain[-1]]
        return chain[1:]

    def green_with(self, lane: int) -> Bool[np.ndarray, "signal"]:
        """The most lights that the log has green together with this lane's."""
        green = self._log.lights == Light.GREEN
        return green[(green.sum(axis=1) * green[:, self.signal[lane]]).argmax()]

    @property
    def signal_lanes(self) -> Int[np.ndarray, "signal"]:
        return self._log.signal_lanes
