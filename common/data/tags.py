"""The situations that rows of the index are tagged with, and sampling weights that balance them."""

import enum

import numpy as np

from common.arrays import Float, Int


class Tag(enum.IntFlag):
    """What the ego meets in the next six seconds. A row with no tag is plain cruising."""

    CUT_IN = enum.auto()  # a vehicle changes into its lane, close ahead
    HARD_BRAKING = enum.auto()  # the vehicle ahead brakes hard
    BLOCKED_LANE = enum.auto()  # it drives towards an obstacle or a vehicle that never moves
    PEDESTRIAN = enum.auto()  # it drives towards a pedestrian in its path
    UNPROTECTED_TURN = enum.auto()  # it turns left with oncoming traffic moving nearby
    LANE_CHANGE = enum.auto()
    LEFT_TURN = enum.auto()
    RIGHT_TURN = enum.auto()
    CYCLIST = enum.auto()  # it follows a cyclist
    STOPPING = enum.auto()
    CLOSE_FOLLOWING = enum.auto()  # under one second behind a vehicle
    SPEEDING = enum.auto()
    STARTING = enum.auto()
    BEND = enum.auto()
    WAITING = enum.auto()  # it hardly moves; such a row has no other tag


# The share of samples that each situation should get. A row belongs to its first tag, in the order above.
_SHARES = {
    Tag.CUT_IN: 7,
    Tag.HARD_BRAKING: 9,
    Tag.BLOCKED_LANE: 8,
    Tag.PEDESTRIAN: 11,
    Tag.UNPROTECTED_TURN: 8,
    Tag.LANE_CHANGE: 6,
    Tag.LEFT_TURN: 8,
    Tag.RIGHT_TURN: 9,
    Tag.CYCLIST: 3,
    Tag.STOPPING: 9,
    Tag.CLOSE_FOLLOWING: 4,
    Tag.SPEEDING: 7,
    Tag.STARTING: 4,
    Tag.BEND: 3,
    Tag.WAITING: 3,
    Tag(0): 4,
}
_LARGEST_BOOST = 6.0  # a handful of rare rows must not fill the batches of a small data set


def balance(tags: Int[np.ndarray, "row"]) -> Float[np.ndarray, "row"]:
    """Sampling probabilities: all positive, and summing to one."""
    situations, member, counts = np.unique(tags & -tags, return_inverse=True, return_counts=True)
    shares = np.array([_SHARES[Tag(int(situation))] for situation in situations], float)
    weights = np.minimum(shares / shares.sum() * len(tags) / counts, _LARGEST_BOOST)[member]
    return weights / weights.sum()
