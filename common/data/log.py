"""A recording as it is stored: every track once, in its map's coordinates, at 10 Hz."""

from typing import NamedTuple

import numpy as np

from common.arrays import Bool, Float, Int

# A car's proportions, from nuPlan's: they place the rear axle of vehicles whose source does not.
AXLE_TO_CENTRE_PER_LENGTH = 1.461 / 5.176
WHEELBASE_PER_LENGTH = 3.089 / 5.176


class Log(NamedTuple):
    """Track i starts at frame `first[i]`, and has one row for each frame in `offsets[i]:offsets[i + 1]`.

    Its route is `route_blocks[route_offsets[i]:route_offsets[i + 1]]`, which is empty if it cannot be the ego.
    """

    first: Int[np.ndarray, "track"]
    offsets: Int[np.ndarray, "track+1"]
    kind: Int[np.ndarray, "track"]
    size: Float[np.ndarray, "track 3"]  # length, width, height
    axle_to_centre: Float[np.ndarray, "track"]
    wheelbase: Float[np.ndarray, "track"]
    pose: Float[np.ndarray, "row 3"]  # the box centre, in float64
    velocity: Float[np.ndarray, "row 2"]  # of the box centre, in the map's frame
    valid: Bool[np.ndarray, "row"]  # false in the gaps of a track
    route_step: Int[np.ndarray, "row"]  # how many blocks of its route the track has left behind
    route_offsets: Int[np.ndarray, "track+1"]
    route_blocks: Int[np.ndarray, "entry"]
    signal_lanes: Int[np.ndarray, "signal"]  # the connectors that have a light
    lights: Int[np.ndarray, "frame signal"]
