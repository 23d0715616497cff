"""The index: every (log, ego, frame) that a window can be cut around."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from common.arrays import Int
from common.data.routes import LaneFinder
from common.data.situations import STRIDE, tag_rows
from common.data.source import Recording

LONGEST = 600  # `past` and `future` stop counting here


class Index(NamedTuple):
    """One row per ego per half second."""

    log: Int[np.ndarray, "row"]
    map: Int[np.ndarray, "row"]
    ego: Int[np.ndarray, "row"]  # a track of the log
    frame: Int[np.ndarray, "row"]
    past: Int[np.ndarray, "row"]  # frames before `frame` in which the ego is observed and nothing is amiss
    future: Int[np.ndarray, "row"]  # and after it
    tags: Int[np.ndarray, "row"]  # a mask of `Tag`
    group: Int[np.ndarray, "row"]  # rows of different groups are independent: resample these for an interval
    filmed: Int[np.ndarray, "row"]  # frames before `frame` back to which no image is missing; -1 if its own is


def joined(parts: Sequence[Index]) -> Index:
    return Index(*map(np.concatenate, zip(np.zeros((len(Index._fields), 0), np.int32), *parts, strict=True)))


def index_of(recording: Recording) -> Index:
    """The rows of one recording. `log`, `map` and `group` are zero until the store numbers them."""
    log = recording.log
    owner, frame, row = log.owner, log.frame, np.arange(len(log.valid))
    usable = recording.clean & log.valid & (np.diff(log.route_offsets) > 0)[owner]
    start = np.maximum(np.maximum.accumulate(np.where(usable, 0, row + 1)), log.offsets[owner])
    end = np.minimum(np.minimum.accumulate(np.where(usable, len(row), row)[::-1])[::-1], log.offsets[owner + 1])
    wanted = frame % STRIDE == 0 if recording.presents is None else np.isin(frame, recording.presents)
    rows = np.flatnonzero(usable & wanted)
    past, future = np.minimum(rows - start[rows], LONGEST), np.minimum(end[rows] - 1 - rows, LONGEST)
    zero, tags = np.zeros(len(rows)), tag_rows(log, recording.finder or LaneFinder(recording.map), rows)
    columns = zero, zero, owner[rows], frame[rows], past, future, tags, zero, _filmed(log.film.frames, frame[rows])
    return Index(*(column.astype(np.int32) for column in columns))


def _filmed(shots: Int[np.ndarray, "shot"], frames: Int[np.ndarray, "row"]) -> Int[np.ndarray, "row"]:
    gaps = np.diff(shots, prepend=-np.inf)
    starts = np.maximum.accumulate(np.where(gaps > gaps.min(initial=STRIDE), shots, 0))
    since = np.full(max(frames.max(initial=0), shots.max(initial=0)) + 1, -1)
    since[shots] = shots - starts
    return since[frames]
