"""Built-in traffic as a recording car would have logged it, and built-in maps with whole streets for roadblocks."""

from typing import NamedTuple

import numpy as np
import shapely

from common import geometry
from common.arrays import Float, Int
from common.data.index import index_of
from common.data.log import Log
from common.data.source import Recording
from common.roadmap import Lanes, RoadMap
from common.scene import DT

_CAR = 5.5  # metres, at most


class Trip(NamedTuple):
    log: Log
    ego: int
    frames: Int[np.ndarray, "time"]
    motion: Float[np.ndarray, "time 7"]  # the rear axle's x, y and heading; its vx, vy, ax, ay in the body frame

    def others(self, time: int, most: int) -> Int[np.ndarray, "row"]:
        """The rows of the nearest objects."""
        log, since = self.log, self.frames[time] - self.log.first
        rows = (log.offsets[:-1] + since)[
            (since >= 0) & (since < np.diff(log.offsets)) & (np.arange(len(since)) != self.ego)
        ]
        return np.sort(rows[np.argsort(geometry.norm(log.pose[rows, :2] - self.motion[time, :2]))[:most]])

    def route(self, time: int) -> Int[np.ndarray, "block"]:
        """What is left of it."""
        log, ego = self.log, self.ego
        step = log.route_step[log.offsets[ego] + self.frames[time] - log.first[ego]]
        return log.route_blocks[log.route_offsets[ego] + step : log.route_offsets[ego + 1]]


def trips(recording: Recording, frames: int) -> list[Trip]:
    """One for each car that is fit to be the ego for this long, those that go furthest first."""
    log, index, found = recording.log, index_of(recording), []
    able = np.flatnonzero((index.future >= frames) & (log.size[index.ego, 0] < _CAR))
    for row in able[np.unique(index.ego[able], return_index=True)[1]]:
        ego, times = int(index.ego[row]), index.frame[row] + np.arange(frames)
        rows = log.offsets[ego] + times - log.first[ego]
        pose, speed = (
            geometry.advance(log.pose[rows], -float(log.axle_to_centre[ego])),
            geometry.norm(log.velocity[rows]),
        )
        pose[:, 2] = np.unwrap(pose[:, 2])
        rates = np.gradient(speed, DT), speed * np.gradient(pose[:, 2], DT)
        found.append(Trip(log, ego, times, np.column_stack([pose, speed, 0 * speed, *rates])))
    return sorted(found, key=lambda trip: -trip.motion[:, 3].sum())


def chains(lanes: Lanes) -> list[list[int]]:
    """Each connector, and each run of road lanes from one junction to the next."""
    road, found = np.append(~lanes.is_connector, False), []
    for lane in np.flatnonzero(lanes.is_connector | ~road[lanes.predecessors].any(axis=1)).tolist():
        found.append([lane])
        while road[lane] and road[lanes.successors[lane, 0]]:
            lane = int(lanes.successors[lane, 0])
            found[-1].append(lane)
    return found


def centre_line(road_map: RoadMap, chain: list[int]) -> shapely.LineString:
    centre = road_map.lanes.centre
    segments = np.concatenate([centre.segments[centre.offsets[lane] : centre.offsets[lane + 1]] for lane in chain])
    return shapely.LineString([*segments[:, 0], segments[-1, 1]])
