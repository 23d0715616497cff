"""A recording as it is stored: every track once, in its map's coordinates, at 10 Hz."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from common.arrays import Bool, Float, Int, UInt8

# A car's proportions, from nuPlan's: they place the rear axle of vehicles whose source does not.
AXLE_TO_CENTRE_PER_LENGTH = 1.461 / 5.176
WHEELBASE_PER_LENGTH = 3.089 / 5.176


class Film(NamedTuple):
    """Where the images of a log's first track are. They are read only when a scene is cut."""

    frames: Int[np.ndarray, "shot"] = np.zeros(0, np.int32)
    files: UInt8[np.ndarray, "shot camera byte"] = np.zeros((0, 0, 0), np.uint8)  # paths below `data.path`, padded
    intrinsics: Float[np.ndarray, "camera 3 3"] = np.zeros((0, 3, 3), np.float32)
    camera_to_ego: Float[np.ndarray, "camera 4 4"] = np.zeros((0, 4, 4), np.float32)

    def during(self, first: int, last: int) -> "Film":
        """These frames, counted from `first`."""
        kept = (self.frames >= first) & (self.frames <= last)
        return self._replace(frames=self.frames[kept] - first, files=self.files[kept])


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
    # What only a recording car knows of itself. It is track 0 in a log that has these.
    dynamics: Float[np.ndarray, "measured 4"] = np.zeros((0, 4), np.float32)  # vx, vy, ax and ay of `State`, by row
    commands: Int[np.ndarray, "commanded"] = np.zeros(0, np.int8)  # by frame
    film: Film = Film()

    @property
    def owner(self) -> Int[np.ndarray, "row"]:
        """The track of each row."""
        return np.repeat(np.arange(len(self.first)), np.diff(self.offsets))

    @property
    def frame(self) -> Int[np.ndarray, "row"]:
        return np.arange(len(self.valid)) + (self.first - self.offsets[:-1])[self.owner]


class Track(NamedTuple):
    """One object, as a reader hands it over. Fields mean what they do in `Log`."""

    first: int
    kind: int
    size: Float[np.ndarray, "3"]
    pose: Float[np.ndarray, "row 3"]
    velocity: Float[np.ndarray, "row 2"]
    valid: Bool[np.ndarray, "row"]
    route: Int[np.ndarray, "entry"] = np.zeros(0, np.int32)
    route_step: Int[np.ndarray, "row"] | None = None


def assemble(tracks: Sequence[Track], signal_lanes: Int[np.ndarray, "signal"], lights: Int[np.ndarray, "_ _"]) -> Log:
    size = np.array([track.size for track in tracks], np.float32)
    steps = [np.zeros(len(track.valid)) if track.route_step is None else track.route_step for track in tracks]
    return Log(
        first=np.array([track.first for track in tracks], np.int32),
        offsets=np.cumsum([0, *(len(track.valid) for track in tracks)], dtype=np.int32),
        kind=np.array([track.kind for track in tracks], np.int32),
        size=size,
        axle_to_centre=size[:, 0] * np.float32(AXLE_TO_CENTRE_PER_LENGTH),
        wheelbase=size[:, 0] * np.float32(WHEELBASE_PER_LENGTH),
        pose=np.concatenate([track.pose for track in tracks], dtype=np.float64),
        velocity=np.concatenate([track.velocity for track in tracks], dtype=np.float32),
        valid=np.concatenate([track.valid for track in tracks]),
        route_step=np.concatenate(steps).astype(np.int32),
        route_offsets=np.cumsum([0, *(len(track.route) for track in tracks)], dtype=np.int32),
        route_blocks=np.concatenate([track.route for track in tracks]).astype(np.int32),
        signal_lanes=signal_lanes.astype(np.int32),
        lights=lights.astype(np.int8),
    )
