"""The hazards of the `route` protocol, as scripts. Each is set at place 0 of the ego's way, and aimed at an ego that
keeps its speed. Those that the built-in logs also hold take their shapes and speeds from them."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from common import geometry
from common.arrays import Float
from common.data.courses.streets import Streets, Way, straight_way
from common.data.sumo.demand import BARRIER_SIZE, CONE_SIZE, PEDESTRIAN_SIZE, car_size
from common.scene import Kind
from common.sim.actors import FAR, LAW

EGO = np.array([4.89, 1.84, 1.5])  # Bench2Drive's
_KERB = 3.05  # metres from the middle of the outer lane to somebody on the pavement
_NOTICE, _LATEST = 5.0, 25.0  # seconds, and at least metres, before the ego's arrival at which a flow is released
_REACH = 150.0  # metres of way on either side of another vehicle's lane


class Actor(NamedTuple):
    way: Way
    place: float
    speed: float
    size: Float[np.ndarray, "3"]
    kind: Kind = Kind.VEHICLE
    script: tuple[tuple[float, float], ...] = ()  # (seconds since the trigger, speed); by default it keeps its speed
    first: float = -FAR  # it does not exist before this place
    waits: bool = False
    yields: bool = False


class Stage(NamedTuple):
    """Where a hazard is set, and how the ego comes to it."""

    rng: np.random.Generator
    streets: Streets
    way: Way
    start: float  # a negative place
    speed: float
    other: int  # the lane that the hazard comes from, or -1

    def beside(self) -> tuple[Way, float, float]:
        """The way of the other lane; its place abreast of the hazard; and how far to the left that is."""
        way = self.streets.way(self.other, _REACH, _REACH)
        place = way.locate(self.way.pose(0.0)[:2])[0]
        return way, place, self.way.locate(way.pose(place)[:2])[1]


@dataclasses.dataclass(frozen=True)
class Script:
    actors: tuple[Actor, ...] = ()
    trigger: tuple[float, float, float] = (-FAR, 0.0, 0.0)  # as in `Trigger`
    reserved: tuple[Way, ...] = ()  # kept free of other traffic, as are the actors' ways
    detour: Way | None = None
    passing: tuple[float, float] = (0.0, 0.0)
    red: tuple[float, float] | None = None  # seconds at which the ego's light turns yellow, and green again


def _standing(pose: np.ndarray, size: np.ndarray, kind: Kind = Kind.VEHICLE) -> Actor:
    return Actor(straight_way(pose, 1.0, 1.0), 0.0, 0.0, size, kind)


def _slowing(speed: float, braking: float, least: float, hold: float) -> tuple[tuple[float, float], ...]:
    slow = (speed - least) / braking
    return (0.0, speed), (slow, least), (slow + hold, least), (slow + hold + (speed - least) / LAW.acceleration, speed)


def _platoon(rng: np.random.Generator, way: Way, head: float, speed: float, count: int) -> tuple[Actor, ...]:
    """Too close together to drive between."""
    behind = np.append(0.0, 7.5 + speed * rng.uniform(1.1, 1.7, count - 1)).cumsum()
    return tuple(Actor(way, head - gap, speed, car_size(rng)) for gap in behind.tolist())


def _flow(stage: Stage, way: Way, meeting: float, count: int) -> tuple[Actor, ...]:
    """Vehicles whose first reaches a place of their way `_NOTICE` after the trigger."""
    speed = stage.rng.uniform(0.75, 0.9) * min(float(way.at(meeting)[3]), 12.0)
    head = meeting - _NOTICE * speed
    return tuple(each._replace(first=head, waits=True) for each in _platoon(stage.rng, way, head, speed, count))


def junction_flow(stage: Stage) -> Script:
    """Traffic with priority crosses or joins the ego's way."""
    way, places = stage.streets.way(stage.other, _REACH, _REACH), np.arange(0.0, 40.0, 0.5)
    apart = geometry.norm(stage.way.at(places)[:, None, :2] - way.points[:, :2]).min(axis=1)
    meeting = float(places[(apart <= max(apart.min(), 1.0)).argmax()])
    flow = _flow(stage, way, way.locate(stage.way.pose(meeting)[:2])[0], int(stage.rng.integers(2, 5)))
    return Script(flow, (meeting, _NOTICE, _LATEST + meeting))


def _obstacles(stage: Stage, length: float) -> tuple[Actor, ...]:
    """A parked car if there is no length, or else cones and then barriers."""
    way = stage.way
    if not length:
        return (_standing(way.pose(0.0, stage.rng.uniform(-0.3, 0.3)), car_size(stage.rng)),)
    cones = (_standing(way.pose(-2.5, left), CONE_SIZE, Kind.CONE) for left in (-0.8, 0.0, 0.8))
    barriers = np.linspace(0.0, length, round(length / 6.5) + 1).tolist()
    return (*cones, *(_standing(way.pose(place), BARRIER_SIZE, Kind.BARRIER) for place in barriers))


def _blocked(stage: Stage, length: float) -> Script:
    way, _, left = stage.beside()
    detour = stage.way.swerving([-24.0, -5.0, length + 5.0, length + 24.0], [0.0, left, left, 0.0])
    return Script(_obstacles(stage, length), reserved=(way,), detour=detour)


def blockage(length: float) -> Callable[[Stage], Script]:
    """The next lane runs the same way, and is free."""
    return lambda stage: _blocked(stage, length)


def blockage_with_oncoming(length: float) -> Callable[[Stage], Script]:
    def script(stage: Stage) -> Script:
        blocked, (way, place, _) = _blocked(stage, length), stage.beside()
        actors = *blocked.actors, *_flow(stage, way, place, int(stage.rng.integers(1, 4)))
        trigger, passing = (0.0, _NOTICE, 2 * _LATEST), (-40.0, length + 40.0)
        return dataclasses.replace(blocked, actors=actors, trigger=trigger, passing=passing)

    return script


def lane_ends(stage: Stage) -> Script:
    """A long closure, with traffic alongside the ego in the lane that stays open."""
    blocked, (way, place, _) = _blocked(stage, 19.5), stage.beside()
    flow = _platoon(stage.rng, way, place + stage.start, stage.speed, int(stage.rng.integers(2, 5)))
    return dataclasses.replace(blocked, actors=(*blocked.actors, *flow))


def lead_brakes(stage: Stage) -> Script:
    rng, speed = stage.rng, stage.speed
    script = _slowing(speed, rng.uniform(6.0, 7.5), 0.0, rng.uniform(2.0, 3.0))
    lead = Actor(stage.way, stage.start + 7.0 + speed * rng.uniform(1.1, 1.5), speed, car_size(rng), script=script)
    return Script((lead,), (stage.start + speed * rng.uniform(2.0, 3.5), 0.0, 0.0))


def cut_in(stage: Stage) -> Script:
    """A car ahead in the next lane moves over in 3 s, and slows down as it arrives."""
    rng, speed, (way, _, left) = stage.rng, stage.speed, stage.beside()
    place, begins = stage.start + 7.0 + speed * rng.uniform(0.6, 1.0), speed * rng.uniform(1.0, 2.0)
    crossing = stage.way.swerving([place + begins, place + begins + 3 * speed], [left, 0.0])
    script = _slowing(speed, rng.uniform(3.0, 4.0), rng.uniform(0.2, 0.35) * speed, rng.uniform(3.0, 4.0))
    car = Actor(crossing, place, speed, car_size(rng), script=script)
    return Script((car,), (stage.start + begins + 2 * speed, 0.0, 0.0), reserved=(way,))


def pedestrian(stage: Stage) -> Script:
    """Somebody leaves the kerb, freezes in the lane, and then crosses."""
    rng, kerb = stage.rng, stage.way.pose(0.0, -_KERB) + np.array([0.0, 0.0, np.pi / 2])
    pace, frozen = rng.uniform(1.4, 2.0), rng.uniform(1.5, 2.5)
    arrives = _KERB / pace
    times = 0.0, 1.0, arrives, arrives + 1.0, arrives + 1.0 + frozen, arrives + 2.0 + frozen
    script = tuple(zip(times, (0.0, pace, pace, 0.0, 0.0, pace), strict=True))
    walker = Actor(straight_way(kerb, 18.0, FAR), 0.0, 0.0, PEDESTRIAN_SIZE, Kind.PEDESTRIAN, script)
    return Script((walker,), (-EGO[0] / 2, rng.uniform(2.8, 3.4), 12.0))


def intruder(stage: Stage) -> Script:
    """An oncoming car takes the ego's lane to pass one that is parked in its own."""
    way, place, left = stage.beside()
    aside = left - 0.5
    around = way.swerving([place - 35.0, place - 15.0, place + 3.0, place + 17.0], [0.0, aside, aside, 0.0])
    parked = _standing(way.pose(place), car_size(stage.rng))
    return Script((parked, *_flow(stage, around, place, 1)), (0.0, _NOTICE, _LATEST + 10.0))


def red_light(stage: Stage) -> Script:
    yellow = max(-stage.start / stage.speed - stage.rng.uniform(3.6, 4.4), 0.1)
    return Script(red=(yellow, yellow + stage.rng.uniform(12.0, 15.0)))


def stop_sign(stage: Stage) -> Script:
    return Script()
