"""Turning SUMO's traces, which follow polylines and change speed at once, into motion that a real body can make."""

import math

import numpy as np

from common import geometry
from common.arrays import Float
from common.data.lines import arc_lengths, smooth
from common.data.log import AXLE_TO_CENTRE_PER_LENGTH, Track
from common.data.sumo.demand import PEDESTRIAN_SIZE
from common.scene import DT, Kind

_DRIVING_SIGMA, _WALKING_SIGMA = 0.6 / DT, 0.4 / DT  # frames of Gaussian smoothing
_WANDER, _WAVELENGTHS = 0.15, (70.0, 160.0)  # metres: nobody holds the exact middle of a lane
_CYCLIST_OFFSET = -0.7


def vehicle(
    rng: np.random.Generator, first: int, bumper: Float[np.ndarray, "time 3"], kind: Kind, size: Float[np.ndarray, "3"]
) -> Track:
    """`bumper` is the middle of the front bumper. Only its first heading is used: SUMO's swing in lane changes."""
    trailing = trailing_heading(bumper[:, :2], float(bumper[0, 2]), float(size[0]) / 2)
    centre = geometry.advance(np.column_stack([bumper[:, :2], trailing]), -size[0] / 2)
    travelled = arc_lengths(centre[:, :2])
    aside = _WANDER * np.sin(2 * np.pi * (travelled / rng.uniform(*_WAVELENGTHS) + rng.random()))
    aside += _CYCLIST_OFFSET * (kind == Kind.BICYCLE)
    points = smooth(centre[:, :2] + aside[:, None] * geometry.direction(centre[:, 2] + np.pi / 2), _DRIVING_SIGMA)
    heading = trailing_heading(points, float(centre[0, 2]), float(size[0]) * AXLE_TO_CENTRE_PER_LENGTH)
    return _track(first, kind, size, points, heading)


def pedestrian(first: int, path: Float[np.ndarray, "time 2"]) -> Track:
    """A pedestrian faces the way that it last walked."""
    points = smooth(path, _WALKING_SIGMA)
    step = np.gradient(points, axis=0)
    walking = geometry.norm(step) > 0.3 * DT
    latest = np.maximum.accumulate(np.where(walking, np.arange(len(step)), walking.argmax()))
    return _track(first, Kind.PEDESTRIAN, PEDESTRIAN_SIZE, points, np.arctan2(step[latest, 1], step[latest, 0]))


def standing(pose: Float[np.ndarray, "3"], kind: Kind, size: Float[np.ndarray, "3"], frames: int) -> Track:
    return Track(0, kind, size, np.tile(pose, (frames, 1)), np.zeros((frames, 2)), np.ones(frames, bool))


def trailing_heading(centre: Float[np.ndarray, "time 2"], start: float, arm: float) -> Float[np.ndarray, "time"]:
    """The heading of a body whose rear axle, `arm` behind `centre`, never slips sideways.

    The axle traces a tractrix: over a straight step d, tan(half its angle to the step) shrinks by exp(-d / arm).
    """
    steps = np.diff(centre, axis=0)
    courses, decays = np.arctan2(steps[:, 1], steps[:, 0]), np.exp(-geometry.norm(steps) / arm)
    headings = [start]
    for course, decay in zip(courses.tolist(), decays.tolist(), strict=True):
        headings.append(course + 2 * math.atan(decay * math.tan((headings[-1] - course) / 2)))
    return geometry.wrap(np.array(headings))


def _track(first: int, kind: Kind, size: np.ndarray, points: np.ndarray, heading: np.ndarray) -> Track:
    pose, velocity = np.column_stack([points, heading]), np.gradient(points, DT, axis=0)
    return Track(first, kind, size, pose, velocity, np.ones(len(points), bool))
