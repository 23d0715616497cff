"""What SUMO does not model: the obstacles in blocked lanes, parked cars, and pedestrians who step into the road."""

from collections.abc import Sequence

import numpy as np

from common import geometry
from common.arrays import Float
from common.data.log import Track
from common.data.sumo import motion
from common.data.sumo.demand import BARRIER_SIZE, CONE_SIZE, Place, car_size
from common.data.sumo.network import SHOULDER
from common.data.sumo.roads import Edge, Town
from common.scene import DT, Kind

_OCCUPIED = 0.7  # the share of parking spaces in use
_CLEARANCE = np.array([3.0, 1.6])  # added to a vehicle's length and width, where a pedestrian is concerned
_WARNING = 1.2  # seconds from a pedestrian's first step to the start of the driver's braking


def obstacles(rng: np.random.Generator, town: Town, blockages: Sequence[Place], frames: int) -> list[Track]:
    """Parked cars; and in each blocked lane, a broken-down car or roadworks."""
    things = [(pose, Kind.VEHICLE, car_size(rng)) for pose in town.parking if rng.random() < _OCCUPIED]
    for name, lane, end in blockages:
        edge = town.edges[name]
        if rng.random() < 0.6:
            things.append((edge.pose(lane, end - 7.5, rng.uniform(-0.3, 0.3)), Kind.VEHICLE, car_size(rng)))
        else:
            things += [(edge.pose(lane, end - 10.0, left), Kind.CONE, CONE_SIZE) for left in (-0.8, 0.0, 0.8)]
            things += [(edge.pose(lane, end - back), Kind.BARRIER, BARRIER_SIZE) for back in (7.5, 1.0)]
    return [motion.standing(pose, kind, size, frames) for pose, kind, size in things]


def halt_frames(driver: Track, edge: Edge, place: Place) -> tuple[int, int, int] | None:
    """The frames at which a driver starts to brake for a halt, comes to rest, and moves off; None if it never does."""
    speed = geometry.norm(driver.velocity)
    bumper = geometry.advance(driver.pose, driver.size[0] / 2)[:, :2]
    resting = np.flatnonzero((geometry.norm(bumper - edge.pose(place.lane, place.distance)[:2]) < 1.5) & (speed < 1.0))
    if not len(resting):
        return None
    steady = np.flatnonzero(np.diff(speed[: resting[0] + 1]) > -0.5 * DT)
    braking = steady[-1] if len(steady) else 0
    return driver.first + int(braking), driver.first + int(resting[0]), driver.first + int(resting[-1])


def step_out(
    rng: np.random.Generator, edge: Edge, place: Place, frames: tuple[int, int, int], others: Sequence[Track]
) -> Track | None:
    """A pedestrian who is the reason for a halt, or None if other traffic leaves no room for one.

    They leave the kerb just before the driver brakes and freeze in the lane. Then they cross, or else turn back.
    """
    braking, _, leaving = (frame * DT for frame in frames)
    pace, ahead = rng.uniform(1.4, 2.0), place.distance + rng.uniform(2.2, 3.5)
    kerb = -edge.width / 2 - SHOULDER - 0.6
    far_side = edge.width * (2 * len(edge.centres) - 0.5) + SHOULDER + 0.6
    start = braking - _WARNING
    arrival = start - kerb / pace
    resume = max(arrival, leaving - 2.2 / pace)
    for goal in (far_side, kerb):
        end = resume + abs(goal) / pace
        times = np.arange(round((start - 3.0) / DT), round((end + 2.0) / DT))
        left = np.interp(times * DT, [start, arrival, resume, end], [kerb, 0.0, 0.0, goal])
        origin = edge.pose(place.lane, ahead)
        path = origin[:2] + left[:, None] * geometry.direction(origin[2] + np.pi / 2)
        if not any(_in_the_way(int(times[0]), path, other) for other in others):
            return motion.pedestrian(int(times[0]), path)
    return None


def _in_the_way(first: int, path: Float[np.ndarray, "time 2"], other: Track) -> bool:
    """Whether `other` comes close to the path, or would within a second at its speed."""
    start, end = max(first, other.first), min(first + len(path), other.first + len(other.pose))
    if start >= end:
        return False
    rows = slice(start - other.first, end - other.first)
    x, y = geometry.point_to_local(path[start - first : end - first], other.pose[rows]).T
    half_length, half_width = (other.size[:2] + _CLEARANCE) / 2
    reach = half_length + geometry.norm(other.velocity[rows]) * 0.8
    return bool(((x > -half_length) & (x < reach) & (np.abs(y) < half_width)).any())
