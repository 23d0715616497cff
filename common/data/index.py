"""The index: every (log, ego, frame) that a window can be cut around."""

from typing import NamedTuple

import numpy as np

from common.arrays import Int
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


def index_of(recording: Recording) -> Index:
    """The rows of one recording. `log`, `map` and `group` are zero until the store numbers them."""
    log = recording.log
    owner, frame, row = log.owner, log.frame, np.arange(len(log.valid))
    usable = recording.clean & log.valid & (np.diff(log.route_offsets) > 0)[owner]
    start = np.maximum(np.maximum.accumulate(np.where(usable, 0, row + 1)), log.offsets[owner])
    end = np.minimum(np.minimum.accumulate(np.where(usable, len(row), row)[::-1])[::-1], log.offsets[owner + 1])
    rows = np.flatnonzero(usable & (frame % STRIDE == 0))
    past, future = np.minimum(rows - start[rows], LONGEST), np.minimum(end[rows] - 1 - rows, LONGEST)
    zero = np.zeros(len(rows))
    columns = zero, zero, owner[rows], frame[rows], past, future, tag_rows(log, recording.map, rows), zero
    return Index(*(column.astype(np.int32) for column in columns))
