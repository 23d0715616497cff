"""Drawing one course at a site: the ego's way, the hazard, the lights and the background traffic."""

from typing import NamedTuple

import numpy as np

from common import geometry
from common.arrays import Float, Int
from common.data.courses.hazards import EGO, Actor, Script, Stage
from common.data.courses.sites import Hazard
from common.data.courses.streets import Streets, Way
from common.data.sumo.demand import car_size
from common.scene import DT, Light
from common.score.course import RUN_UP
from common.sim.actors import FAR
from common.sim.course import STEPS, VIEW

ACTORS = 24
RUN_OUT = 45.0  # metres of way after the route's end, where the map has them
_LEAST_RUN_OUT = 25.0  # the command looks 20 m ahead
_LENGTHS, _APPROACH = (100.0, 150.0), (5.5, 6.5)  # metres; seconds from the start to the hazard
_SHARE_OF_LIMIT, _FASTEST = (0.75, 0.9), 13.0  # of the ego's first speed; m/s at which the limit is capped for it
_JUNCTION = 45.0  # metres within which lights belong together
_YELLOW, _ALL_RED = 3.0, 1.0  # seconds
_TRIES, _NEAR = 10, 30.0  # ways for background traffic; metres from the route at which they are sought


class Draft(NamedTuple):
    """A course in its map's frame. Places are on `way`."""

    way: Way
    start: float
    end: float
    speed: float
    script: Script
    actors: tuple[Actor, ...]
    lights: Int[np.ndarray, "step signal"]  # from the start on, in the columns of the map's log


def draw(rng: np.random.Generator, streets: Streets, hazard: Hazard, lane: int, other: int) -> Draft | None:
    """None if the route does not fit the map here."""
    way = streets.way(lane, 110.0, 180.0, rng if hazard.turns else None)
    slowest = streets.limit[way.lanes[(way.starts > -110.0) & (way.starts <= 0)]].min()
    speed = rng.uniform(*_SHARE_OF_LIMIT) * min(float(slowest), _FASTEST)
    start = -speed * rng.uniform(*_APPROACH)
    end = start + RUN_UP + rng.uniform(*_LENGTHS)
    if way.places[0] > start - speed * DT * (VIEW.history + 3) or way.places[-1] < end + _LEAST_RUN_OUT:
        return None
    if hazard.street:
        crossed = (way.starts < hazard.street[1]) & (way.starts + streets.length[way.lanes] > hazard.street[0])
        if streets.lanes.is_connector[way.lanes[crossed]].any():
            return None
    script = hazard.script(Stage(rng, streets, way, start, speed, other))
    lights = _lights(streets, way, lane, script.red)
    taken = [way, *script.reserved, *(actor.way for actor in script.actors)]
    traffic = _background(rng, streets, way.at(np.linspace(start, end, 16))[:, :2], taken, lights)
    return Draft(way, start, end, speed, script, (*script.actors, *traffic)[:ACTORS], lights)


def _lights(streets: Streets, way: Way, lane: int, red: tuple[float, float] | None) -> Int[np.ndarray, "step signal"]:
    """Each junction holds one phase, which is the ego's on its way. With `red`, that of `lane` changes and back."""
    signals, entries = streets.signal_lanes, streets.entry[streets.signal_lanes, :2]
    green = np.zeros(len(signals), bool)
    for each in *signals.tolist(), *way.lanes[streets.signal[way.lanes] >= 0].tolist():
        together = geometry.norm(entries - streets.entry[each, :2]) < _JUNCTION
        if each in way.lanes or not green[together].any():
            green[together] = streets.green_with(each)[together]
    green[np.isin(signals, way.lanes)] = True
    lights = np.tile(np.where(green, Light.GREEN, Light.RED), (STEPS + 1, 1))
    if red:
        (yellow, again), time = red, DT * np.arange(STEPS + 1)[:, None]
        ends = [
            yellow,
            yellow + _YELLOW,
            yellow + _YELLOW + _ALL_RED,
            again - _ALL_RED - _YELLOW,
            again - _ALL_RED,
            again,
        ]
        phase, (go, slow, stop) = np.searchsorted(ends, time), (Light.GREEN, Light.YELLOW, Light.RED)
        own, cross = np.array([[go, slow, stop, stop, stop, stop, go], [stop, stop, stop, go, slow, stop, stop]])
        together = geometry.norm(entries - streets.entry[lane, :2]) < _JUNCTION
        lights[:, together] = np.where(green[together], own[phase], cross[phase])
    return lights.astype(np.int8)


def _background(
    rng: np.random.Generator, streets: Streets, route: Float[np.ndarray, "_ 2"], taken: list[Way], lights: np.ndarray
) -> list[Actor]:
    """Vehicles that go straight on near the route. Their ways meet no other, unless lights keep the two apart."""
    near = (geometry.norm(streets.entry[:, None, :2] - route).min(axis=1) < _NEAR) & ~streets.lanes.is_connector
    open_at = np.column_stack([lights != Light.RED, np.ones(len(lights), bool)])[::5, streets.signal]
    used, traffic = np.concatenate([way.lanes for way in taken]), []
    for lane in rng.permutation(np.flatnonzero(near & ~streets.touches[used].any(axis=0)))[:_TRIES].tolist():
        way = streets.way(lane, 110.0, 130.0)
        own, others = np.nonzero(streets.touches[np.ix_(way.lanes, used)])
        own, others = way.lanes[own], used[others]
        signalled = (streets.signal[own] >= 0) & (streets.signal[others] >= 0)
        if (signalled & ~(open_at[:, own] & open_at[:, others]).any(axis=0)).all():
            used = np.concatenate([used, way.lanes])
            traffic += _queue(rng, streets, way, way.starts[~open_at[0, way.lanes]])
    return traffic


def _queue(rng: np.random.Generator, streets: Streets, way: Way, red: Float[np.ndarray, "_"]) -> list[Actor]:
    """Two to five vehicles, outside junctions, and slow enough to stop at the red lights at these places."""
    actors = []
    for place in (rng.uniform(0.0, 60.0) - rng.uniform(20.0, 55.0, rng.integers(2, 6)).cumsum()).tolist():
        room = min(red[red > place], default=FAR) - place - EGO[0]
        if room > 0 and not streets.lanes.is_connector[way.lanes[np.searchsorted(way.starts[1:], place)]]:
            speed = min(0.9 * float(way.at(place)[3]), float(np.sqrt(3.0 * room)))
            actors.append(Actor(way, place, speed, car_size(rng), script=((0.0, FAR),), yields=True))
    return actors
