"""A map with nuPlan's ids, and what nuPlan and NAVSIM share on it: the classes, routes and lights."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from common.arrays import Float, Int
from common.data import drive
from common.data.crop import MapCropper
from common.data.log import Log
from common.data.routes import LaneFinder
from common.data.source import Recording
from common.roadmap import RoadMap
from common.scene import Kind

KINDS = {
    "vehicle": Kind.VEHICLE,
    "pedestrian": Kind.PEDESTRIAN,
    "bicycle": Kind.BICYCLE,
    "traffic_cone": Kind.CONE,
    "barrier": Kind.BARRIER,
    "czone_sign": Kind.SIGN,
}
# A log is stored in clips, since its route changes as it goes. Each has these frames around its scenes.
BEFORE, AFTER = 25, 150
_LONGEST_GAP, _LONGEST_APPROACH = 30, 15  # roadblocks, as in PDM's repair


def heading_of(quaternion: Float[np.ndarray, "sample 4"]) -> Float[np.ndarray, "sample"]:
    """From w, x, y, z, as the devkits take it. Its sign of xy differs from the usual yaw's, which shows on a slope."""
    w, x, y, z = quaternion.T
    return np.arctan2(2 * (w * z - x * y), w * w + x * x - y * y - z * z)


@dataclasses.dataclass
class City:
    map: RoadMap
    blocks: dict[int, int]  # from nuPlan's ids to indices
    connectors: dict[int, int]

    @functools.cached_property
    def finder(self) -> LaneFinder:
        return LaneFinder(self.map)

    @functools.cached_property
    def cropper(self) -> MapCropper:
        return MapCropper(self.map)

    @functools.cached_property
    def _graph(self) -> sparse.csr_array:
        lanes, count = self.map.lanes, len(self.map.blocks.kind)
        lane, link = np.nonzero(lanes.successors >= 0)
        edges = lanes.block[lane], lanes.block[lanes.successors[lane, link]]
        return sparse.csr_array((np.ones(len(lane)), edges), shape=(count, count))

    def lights(self, named: Int[np.ndarray, "light 3"]) -> Int[np.ndarray, "known 3"]:
        """`Drive.lights` from rows that name a connector by its id."""
        lanes = np.array([self.connectors.get(fid, -1) for fid in named[:, 1].tolist()], int)
        return np.column_stack([named[:, 0], lanes, named[:, 2]])[lanes >= 0]

    def route(self, ids: Iterable[int], start: Float[np.ndarray, "3"]) -> Int[np.ndarray, "block"]:
        """The listed roadblocks, repaired: unknown and repeated ids are dropped, gaps are closed by the shortest way,
        and so is one between the ego's start and the route's. It is empty if no id is known."""
        route: list[int] = []
        for block in (self.blocks[fid] for fid in ids if fid in self.blocks):
            route += (self._way(route[-1:], [block], _LONGEST_GAP) or [-1, block])[1:] if route else [block]
        here = self.map.lanes.block[self.finder.candidates(start)].tolist()
        if route and not set(here) & set(route) and (way := self._way(here, route[:3], _LONGEST_APPROACH)):
            route = way + route[route.index(way[-1]) + 1 :]
        return np.array(route, np.int32)

    def _way(self, sources: Sequence[int], targets: Sequence[int], limit: int) -> list[int]:
        """The fewest blocks from any source to any target, both included."""
        hops, previous, _ = sparse.csgraph.dijkstra(
            self._graph, indices=sources, unweighted=True, limit=limit, min_only=True, return_predecessors=True
        )
        way = [targets[hops[targets].argmin()]]
        while previous[way[-1]] >= 0:
            way.append(int(previous[way[-1]]))
        return way[::-1] if way[-1] in sources else []

    def routed(self, log: Log, ids: Iterable[int], frame: int) -> Log:
        """`log` with the route of an ego that sets out at this frame."""
        poses = drive.rear_axle(log)
        route = self.route(ids, poses[np.clip(frame - log.first[0], 0, len(poses) - 1)])
        return drive.with_route(log, route, self.finder.steps(route, poses[:, :2]))

    def recording(
        self, name: str, group: str, map_name: str, log: Log, presents: Int[np.ndarray, "scene"]
    ) -> Recording:
        return Recording(name, map_name, self.map, log, log.valid, group, presents, self.finder)
