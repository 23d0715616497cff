"""Finding the rows of a log that no planner should imitate: boxes that overlap, or that leave the road."""

import numpy as np
import scipy
import shapely

from common import geometry
from common.arrays import Bool, Float, Int
from common.data.log import Log
from common.data.mapping import road_of
from common.roadmap import RoadMap

_FRAME_GAP = 1e3  # frames lie this far apart on a third axis, so that one tree serves the whole log


def pairs_within(
    log: Log, rows: Int[np.ndarray, "row"], others: Int[np.ndarray, "other"], radius: float
) -> tuple[Int[np.ndarray, "pair"], Int[np.ndarray, "pair"]]:
    """Positions in `rows` and in `others` of different tracks whose centres are within `radius` in the same frame."""
    points = np.column_stack([log.pose[:, :2], log.frame * _FRAME_GAP])
    own, other = (scipy.spatial.KDTree(points[at], balanced_tree=False, compact_nodes=False) for at in (rows, others))
    pairs = own.sparse_distance_matrix(other, radius, output_type="ndarray")
    pairs = pairs[rows[pairs["i"]] != others[pairs["j"]]]
    return pairs["i"], pairs["j"]


def touching(log: Log, rows: Int[np.ndarray, "row"], margin: float = 0.0) -> Bool[np.ndarray, "row"]:
    """Whether the box at each of `rows`, grown by `margin` on every side, overlaps another."""
    others, size = np.flatnonzero(log.valid), log.size[log.owner, :2]
    own, other = pairs_within(log, rows, others, float(geometry.norm(size).max()) + 2 * margin)
    a, b = rows[own], others[other]
    hit = geometry.overlap(geometry.box(log.pose[a], size[a] + 2 * margin), geometry.box(log.pose[b], size[b]))
    return np.bincount(own[hit], minlength=len(rows)) > 0


def off_road(log: Log, rows: Int[np.ndarray, "row"], road_map: RoadMap) -> Bool[np.ndarray, "row"]:
    """Whether a corner of the box at each of `rows` is outside the road."""
    corners: Float[np.ndarray, "row 4 2"] = geometry.corners(geometry.box(log.pose[rows], log.size[log.owner[rows]]))
    return ~shapely.contains_xy(road_of(road_map), corners[..., 0], corners[..., 1]).all(axis=1)
