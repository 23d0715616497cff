"""A drive as data sets and harnesses describe it, frame by frame, and its `Log`. Readers and the server share it."""

from typing import NamedTuple

import numpy as np

from common import geometry
from common.arrays import Float, Int
from common.data.log import AXLE_TO_CENTRE_PER_LENGTH, WHEELBASE_PER_LENGTH, Log
from common.scene import Body, Kind, Light

# The columns of `Drive.boxes`
FRAME, TRACK, KIND, POSE, VELOCITY, SIZE = 0, 1, 2, slice(3, 6), slice(6, 8), slice(8, 11)
BOX_COLUMNS = 11
PACIFICA = Body(np.array([5.176, 2.297, 1.777]), np.float64(1.461), np.float64(3.089))  # nuPlan's and NAVSIM's car


class Drive(NamedTuple):
    """Tables whose first column is a frame of 0.1 s. Positions are in the map's frame, in float64."""

    ego: Float[np.ndarray, "sample 8"]  # frame; the rear axle's x, y and heading; its vx, vy, ax, ay in the body frame
    boxes: Float[np.ndarray, "box 11"]  # frame, track, `Kind`; the centre's pose and velocity; length, width, height
    lights: Int[np.ndarray, "light 3"]  # frame, lane, `Light`

    def finite(self) -> tuple["Drive", int]:
        """Without the rows that hold a NaN, and how many those were."""
        kept = Drive(*(table[np.isfinite(table).all(axis=1)] for table in self))
        return kept, sum(map(len, self)) - sum(map(len, kept))

    def during(self, first: int, last: int) -> "Drive":
        """These frames, counted from `first`."""
        tables = [table[(table[:, FRAME] >= first) & (table[:, FRAME] <= last)] for table in self]
        for table in tables:
            table[:, FRAME] -= first
        return Drive(*tables)


def frames_at(times: Int[np.ndarray, "sample"], period: int) -> Int[np.ndarray, "sample"]:
    """Rising times as counts of `period` since the first. Jitter does not add up, and dropped samples leave gaps."""
    return np.cumulative_sum(np.maximum(np.round(np.diff(times) / period), 1).astype(int), include_initial=True)


def log_of(drive: Drive, body: Body, period: int = 1) -> Log:
    """Track 0 is the ego, which has no route yet. Samples `period` frames apart are joined by straight lines, and a
    light holds for as long. Each track has its median size, and static objects have no velocity."""
    ego = np.zeros((len(drive.ego), BOX_COLUMNS))
    ego[:, FRAME], ego[:, TRACK], ego[:, SIZE] = drive.ego[:, 0], -np.inf, body.size
    ego[:, POSE] = geometry.advance(drive.ego[:, 1:4], body.axle_to_centre)
    ego[:, VELOCITY] = geometry.rotate(drive.ego[:, 4:6], drive.ego[:, 3])
    boxes = np.concatenate([ego, drive.boxes])
    boxes = boxes[np.lexsort((boxes[:, FRAME], boxes[:, TRACK]))]
    boxes[boxes[:, KIND] >= Kind.CONE, VELOCITY] = 0.0
    starts, owner, counts = np.unique(boxes[:, TRACK], return_index=True, return_inverse=True, return_counts=True)[1:]
    frame = boxes[:, FRAME].astype(np.int32)
    offsets = np.cumulative_sum(frame[starts + counts - 1] - frame[starts] + 1, dtype=np.int32, include_initial=True)
    rows = offsets[owner] + frame - frame[starts][owner]
    motion, valid = _filled(rows, boxes[:, POSE.start : VELOCITY.stop], period)

    size = np.column_stack([side[np.lexsort((side, owner))[starts + counts // 2]] for side in boxes[:, SIZE].T])
    axle, wheelbase = AXLE_TO_CENTRE_PER_LENGTH * size[:, 0], WHEELBASE_PER_LENGTH * size[:, 0]
    axle[0], wheelbase[0] = body.axle_to_centre, body.wheelbase
    lanes, signal = np.unique(drive.lights[:, 1], return_inverse=True)
    lights = np.full(
        (max(frame.max(), drive.lights[:, FRAME].max(initial=0)) + period, len(lanes)), Light.NONE, np.int8
    )
    lights[drive.lights[:, FRAME, None] + np.arange(period), signal[:, None]] = drive.lights[:, 2:]
    return Log(
        first=frame[starts],
        offsets=offsets,
        kind=boxes[starts, KIND].astype(np.int32),
        size=size.astype(np.float32),
        axle_to_centre=axle.astype(np.float32),
        wheelbase=wheelbase.astype(np.float32),
        pose=motion[:, :3],
        velocity=motion[:, 3:].astype(np.float32),
        valid=valid,
        route_step=np.zeros(len(valid), np.int32),
        route_offsets=np.zeros(len(offsets), np.int32),
        route_blocks=np.zeros(0, np.int32),
        signal_lanes=lanes.astype(np.int32),
        lights=lights,
        dynamics=_filled(rows[: len(ego)], drive.ego[:, 1:], period)[0][:, 3:].astype(np.float32),
    )


def _filled(rows: Int[np.ndarray, "seen"], values: Float[np.ndarray, "seen column"], period: int) -> tuple:
    """Values, of which the first three are a pose, at every row up to the last; and where they are known."""
    every = np.arange(rows[-1] + 1)
    before = np.searchsorted(rows, every, side="right") - 1
    after = np.minimum(before + 1, len(rows) - 1)
    change, since, gap = values[after] - values[before], every - rows[before], rows[after] - rows[before]
    change[:, 2] = geometry.wrap(change[:, 2])
    filled = values[before] + change * (since / np.maximum(gap, 1))[:, None]
    return filled, (since == 0) | (gap <= period)


def rear_axle(log: Log) -> Float[np.ndarray, "row 3"]:
    """The ego's poses."""
    return geometry.advance(log.pose[: log.offsets[1]], -float(log.axle_to_centre[0]))


def with_route(log: Log, route: Int[np.ndarray, "block"], steps: Int[np.ndarray, "row"]) -> Log:
    """`steps` has an entry for each of the ego's rows."""
    return log._replace(
        route_step=np.pad(steps, (0, len(log.valid) - len(steps))).astype(np.int32),
        route_offsets=np.array([0] + [len(route)] * len(log.first), np.int32),
        route_blocks=route.astype(np.int32),
    )
