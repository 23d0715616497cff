"""Tagging a log from its geometry alone, so that every source is tagged alike."""

from typing import NamedTuple

import numpy as np

from common import geometry
from common.arrays import Bool, Float, Int
from common.data.faults import pairs_within
from common.data.log import Log
from common.data.routes import LaneFinder
from common.data.tags import Tag
from common.roadmap import Lanes
from common.scene import DT, Kind

STRIDE = 5  # frames between the rows of one ego in the index
_HORIZON = 12  # strides that a tag looks ahead
_RADIUS = 35.0
_IN_LANE = 2.3  # metres of mismatch with a lane; cars parked beside the road have more
_MOVING = 1.0  # m/s
_HARD_BRAKING = 3.8  # m/s^2
_TURNING, _BENDING = 0.04, 0.008  # curvatures, 1/m


class _Motion(NamedTuple):
    """Every valid row of a log whose frame is a multiple of `STRIDE`. Rates look one stride ahead."""

    row: Int[np.ndarray, "sample"]
    track: Int[np.ndarray, "sample"]
    pose: Float[np.ndarray, "sample 3"]
    speed: Float[np.ndarray, "sample"]
    acceleration: Float[np.ndarray, "sample"]
    curvature: Float[np.ndarray, "sample"]
    lane: Int[np.ndarray, "sample"]  # -1 for all but vehicles near a lane
    changes_lane: Bool[np.ndarray, "sample"]


def tag_rows(log: Log, finder: LaneFinder, rows: Int[np.ndarray, "row"]) -> Int[np.ndarray, "row"]:
    """The `Tag` mask of each of `rows`, which are valid and on frames that are multiples of `STRIDE`."""
    motion = _motion(log, finder)
    events = _own_events(motion, finder.lanes) | _encounters(log, motion)
    now = np.searchsorted(motion.row, rows)
    last = np.searchsorted(motion.track, motion.track[now], side="right") - 1
    ahead = np.minimum(now[:, None] + np.arange(_HORIZON + 1), last[:, None])
    speed = motion.speed[ahead]
    tags = np.bitwise_or.reduce(events[ahead], axis=1)
    tags |= ((speed[:, 0] > 3.0) & (speed.min(axis=1) < 0.5)) * Tag.STOPPING
    tags |= ((speed[:, 0] < 0.5) & (speed.max(axis=1) > 3.0)) * Tag.STARTING
    return np.where(speed.max(axis=1) < _MOVING, Tag.WAITING, tags).astype(np.int32)


def _motion(log: Log, finder: LaneFinder) -> _Motion:
    row = np.flatnonzero(log.valid & (log.frame % STRIDE == 0))
    track, pose, speed = log.owner[row], log.pose[row], geometry.norm(log.velocity[row])
    following = np.minimum(np.arange(len(row)) + 1, len(row) - 1)
    following = np.where(track[following] == track, following, np.arange(len(row)))
    seconds = np.maximum(row[following] - row, 1) * DT
    vehicles = np.flatnonzero(log.kind[track] == Kind.VEHICLE)
    nearest, mismatch = finder.nearest(pose[vehicles])
    lane = np.full(len(row), -1)
    lane[vehicles] = np.where(mismatch < _IN_LANE, nearest, -1)
    curvature = geometry.wrap(pose[following, 2] - pose[:, 2]) / seconds / np.maximum(speed, _MOVING)
    changes = _is_lane_change(finder.lanes, lane, lane[following]) & (speed > _MOVING)
    return _Motion(row, track, pose, speed, (speed[following] - speed) / seconds, curvature, lane, changes)


def _is_lane_change(lanes: Lanes, old: Int[np.ndarray, "n"], new: Int[np.ndarray, "n"]) -> Bool[np.ndarray, "n"]:
    """Whether `new` is beside `old`, or beside a successor of it, away from junctions."""
    own = np.column_stack([old, lanes.successors[old]])
    beside = (own >= 0) & ((lanes.left[own] == new[:, None]) | (lanes.right[own] == new[:, None]))
    return beside.any(axis=1) & (old >= 0) & (new >= 0) & ~lanes.is_connector[old] & ~lanes.is_connector[new]


def _mask(events: dict[Tag, np.ndarray]) -> Int[np.ndarray, "_"]:
    return np.bitwise_or.reduce([happens * int(tag) for tag, happens in events.items()])


def _own_events(motion: _Motion, lanes: Lanes) -> Int[np.ndarray, "sample"]:
    moving = (motion.speed > _MOVING) & (motion.lane >= 0)
    in_junction, limit = lanes.is_connector[motion.lane], lanes.speed_limit[motion.lane]
    return _mask(
        {
            Tag.LANE_CHANGE: motion.changes_lane,
            Tag.LEFT_TURN: moving & in_junction & (motion.curvature > _TURNING),
            Tag.RIGHT_TURN: moving & in_junction & (motion.curvature < -_TURNING),
            Tag.BEND: moving & ~in_junction & ~motion.changes_lane & (np.abs(motion.curvature) > _BENDING),
            Tag.SPEEDING: moving & (limit > 0) & (motion.speed > limit + 0.5),
        }
    )


def _encounters(log: Log, motion: _Motion) -> Int[np.ndarray, "sample"]:
    egos = np.flatnonzero((np.diff(log.route_offsets) > 0)[motion.track] & (motion.speed > _MOVING))
    own, other = pairs_within(log, motion.row[egos], motion.row, _RADIUS)
    own = egos[own]
    x, y, heading = geometry.to_local(motion.pose[other], motion.pose[own]).T
    speed, kind = motion.speed[own], log.kind[motion.track[other]]
    half = (log.size[motion.track[own]] + log.size[motion.track[other]]) / 2
    gap, aside = x - half[:, 0], y - motion.curvature[own] * x**2 / 2
    ahead = (x > 0) & (gap < 6.0 + 2.0 * speed)
    in_path = ahead & (np.abs(aside) < half[:, 1])
    same_way = (kind == Kind.VEHICLE) & (np.abs(heading) < 0.6)
    merging = motion.changes_lane[other] & (np.abs(aside) < 3.0) & (aside * (heading - motion.curvature[own] * x) < 0)
    oncoming = (kind == Kind.VEHICLE) & (x > 0) & (np.abs(heading) > 2.2) & (motion.speed[other] > 3.0)
    never_moves = np.bincount(motion.track, motion.speed > _MOVING, len(log.kind)) == 0
    is_obstacle = (kind >= Kind.CONE) | ((motion.lane[other] >= 0) & never_moves[motion.track[other]])
    pair_events = {
        Tag.CUT_IN: ahead & same_way & merging,
        Tag.HARD_BRAKING: in_path & same_way & (motion.acceleration[other] < -_HARD_BRAKING),
        Tag.BLOCKED_LANE: (x > 0) & (np.abs(y) < half[:, 1]) & (np.abs(aside) < half[:, 1]) & is_obstacle,
        Tag.PEDESTRIAN: ahead & (np.abs(aside) < half[:, 1] + 0.5) & (kind == Kind.PEDESTRIAN),
        Tag.UNPROTECTED_TURN: oncoming & (motion.curvature[own] > _TURNING) & (np.hypot(x, y) < 25.0),
        Tag.CYCLIST: in_path & (kind == Kind.BICYCLE),
        Tag.CLOSE_FOLLOWING: in_path & same_way & (speed > 4.0) & (gap < speed),
    }
    events = np.zeros(len(motion.row), int)
    np.bitwise_or.at(events, own, _mask(pair_events))
    return events
