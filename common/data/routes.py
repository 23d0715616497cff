"""Placing tracks on a map: the lanes they are in, the roadblocks they drive, and how far along a route they are."""

import itertools
from collections.abc import Sequence

import numpy as np
import scipy
import shapely

from common import geometry
from common.arrays import Float, Int
from common.data.mapping import polygons_of
from common.roadmap import RoadMap

_SPACING = 0.5  # metres between the points that stand for a centre line
_METRES_PER_RADIAN = 3.0  # what a wrong heading costs, against distance
_CANDIDATES, _FURTHEST = 64, 6.0
_LINK_COST, _SIDE_COST, _JUMP_COST = 0.1, 4.0, 100.0
_LONGEST_SKIP = 4  # blocks; a match further along a route is a later visit to the same place
_EXTENSION = 400.0  # metres; further than any view reaches


def _features(pose: Float[np.ndarray, "point 3"]) -> Float[np.ndarray, "point 4"]:
    return np.concatenate([pose[:, :2], _METRES_PER_RADIAN * geometry.direction(pose[:, 2])], axis=1)


class LaneFinder:
    """A map, indexed for matching poses to lanes."""

    def __init__(self, road_map: RoadMap) -> None:
        self.lanes = lanes = road_map.lanes
        starts, lengths = geometry.segment_poses(lanes.centre.segments)
        counts = np.ceil(lengths / _SPACING).astype(int)
        segment = np.repeat(np.arange(len(counts)), counts)
        fraction = (np.arange(len(segment)) - (counts.cumsum() - counts)[segment] + 0.5) / counts[segment]
        self._tree = scipy.spatial.KDTree(_features(geometry.advance(starts[segment], fraction * lengths[segment])))
        self._lane = lanes.centre.owner[segment]
        self._length = np.add.reduceat(lengths, lanes.centre.offsets[:-1])
        self._end_heading = starts[lanes.centre.offsets[1:] - 1, 2]
        self._blocks = polygons_of(road_map.blocks)
        self._bounds = shapely.bounds(self._blocks)
        shapely.prepare(self._blocks)

    def nearest(
        self, pose: Float[np.ndarray, "point 3"]
    ) -> tuple[Int[np.ndarray, "point"], Float[np.ndarray, "point"]]:
        """The best lane for each pose, and the mismatch: distance from its centre line, with heading, in metres."""
        mismatch, point = self._tree.query(_features(pose))
        return self._lane[point], mismatch

    def candidates(self, pose: Float[np.ndarray, "3"]) -> Int[np.ndarray, "candidate"]:
        """The lanes that match a pose about as well as the best does. Connectors overlap, so there can be several."""
        mismatch, point = self._tree.query(_features(pose[None])[0], k=min(_CANDIDATES, self._tree.n))
        return np.unique(self._lane[point[mismatch <= mismatch[0] + _SPACING]])

    def route(self, pose: Float[np.ndarray, "time 3"]) -> Int[np.ndarray, "block"]:
        """The roadblocks that these poses drive, and then straight on, so that the end gives nothing away."""
        lanes = self._driven(pose)
        extension = 0.0
        while extension < _EXTENSION:
            last = lanes[-1]
            beside = np.flatnonzero(self.lanes.block == self.lanes.block[last])
            options = [lane for lane in self.lanes.successors[beside].ravel() if lane >= 0 and lane not in lanes]
            if not options:
                break
            turn = np.abs(geometry.wrap(self._end_heading[options] - self._end_heading[last]))
            lanes.append(int(options[turn.argmin()]))
            extension += self._length[lanes[-1]]
        return np.array([block for block, _ in itertools.groupby(self.lanes.block[lanes])], np.int32)

    def steps(self, route: Int[np.ndarray, "block"], points: Float[np.ndarray, "time 2"]) -> Int[np.ndarray, "time"]:
        """How many blocks of `route` each point has left behind. It never falls, even if the route crosses itself."""
        steps, since = np.zeros(len(points), np.int32), 0
        x, y = points.T
        for step, block in enumerate(route):
            if steps[-1] and step > steps[-1] + _LONGEST_SKIP:
                break
            west, south, east, north = self._bounds[block]
            near = since + np.flatnonzero(((x >= west) & (x <= east) & (y >= south) & (y <= north))[since:])
            inside = near[shapely.contains_xy(self._blocks[block], x[near], y[near])]
            if len(inside):
                since = inside[0]
                steps[since:] = step
        return steps

    def _driven(self, pose: Float[np.ndarray, "time 3"]) -> list[int]:
        """The likeliest chain of linked lanes, by Viterbi's algorithm: overlapping connectors differ only later."""
        mismatch, point = self._tree.query(_features(pose), k=min(_CANDIDATES, self._tree.n))
        lanes, column = np.unique(self._lane[point], return_inverse=True)
        costs = np.full((len(pose), len(lanes)), _FURTHEST)
        np.minimum.at(costs, (np.arange(len(pose))[:, None], column), mismatch)
        moves = self._move_costs(lanes)
        total, origins = costs[0], []
        for cost in costs[1:]:
            options = total[:, None] + moves
            origins.append(options.argmin(axis=0))
            total = options.min(axis=0) + cost
        chain: Sequence[int] = list(
            itertools.accumulate(reversed(origins), lambda at, origin: origin[at], initial=int(total.argmin()))
        )
        return [int(lane) for lane, _ in itertools.groupby(lanes[chain[::-1]])]

    def _move_costs(self, lanes: Int[np.ndarray, "lane"]) -> Float[np.ndarray, "lane lane"]:
        follows = (self.lanes.successors[lanes, :, None] == lanes).any(axis=1)
        beside = (self.lanes.left[lanes, None] == lanes) | (self.lanes.right[lanes, None] == lanes)
        return np.select([lanes[:, None] == lanes, follows, beside], [0.0, _LINK_COST, _SIDE_COST], _JUMP_COST)
