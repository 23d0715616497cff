"""Who travels through a town and how well they drive, and the SUMO run that moves them."""

import pathlib
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import pyarrow.parquet

from common.arrays import Float
from common.data.sumo.network import NET_FILE
from common.data.sumo.programs import element, run, write_xml
from common.data.sumo.roads import Town
from common.scene import DT, Kind

WARM_UP = 30  # seconds in which the town fills, before the log starts
PEDESTRIAN_SIZE, CONE_SIZE, BARRIER_SIZE = np.array([[0.6, 0.6, 1.75], [0.4, 0.4, 0.7], [0.5, 2.2, 1.0]])
_KEPT_CLEAR = 16.0  # metres of a blocked lane; the obstacle takes the far end, to leave room to pull out
_PLATOONS_PER_SECOND, _WALKERS_PER_SECOND = 0.2, 0.2
_SHORTEST_TRUCK = 6.5
PATIENCE = 50  # seconds of standing after which SUMO removes a vehicle, which undoes any gridlock
_TRUCKS, _CYCLISTS, _SPEEDERS, _TAILGATERS = 0.07, 0.03, 0.33, 0.25  # shares of the traffic
_WEAVERS, _LATE_BRAKERS, _STARTLED, _BLOCKED = 0.3, 0.3, 0.15, 0.45  # shares that `hazards` scales


class Settings(NamedTuple):
    seconds: int
    traffic: float
    hazards: float


class Place(NamedTuple):
    edge: str
    lane: int
    distance: float


class Halt(NamedTuple):
    """A stop in the road or, if it has a speed, a place to slow down for."""

    place: Place
    seconds: float = 0.0
    speed: float = 0.0


class Driver(NamedTuple):
    depart: float
    kind: Kind
    size: Float[np.ndarray, "3"]
    route: list[str]
    manner: dict[str, object]  # attributes of SUMO's vehicle type
    halts: tuple[Halt, ...] = ()
    is_menace: bool = False  # it brakes or swerves with no reason that could be seen


class Plan(NamedTuple):
    seconds: int
    drivers: list[Driver]
    walkers: list[ElementTree.Element]
    blockages: list[Place]  # their far ends
    patience: int = PATIENCE


class Trace(NamedTuple):
    """What SUMO reports of one traveller. A vehicle's pose is the middle of its front bumper."""

    first: int  # counted from the start of the warm-up
    pose: Float[np.ndarray, "time 3"]


def draw(rng: np.random.Generator, town: Town, settings: Settings) -> Plan:
    duration = WARM_UP + settings.seconds
    blockages = draw_blockages(rng, town, settings.hazards)
    clear = set(town.edges) - {place.edge for place in blockages}

    def departures(rate: float) -> list[float]:
        return np.sort(rng.uniform(0.0, duration, round(rate * settings.traffic * duration))).tolist()

    drivers = [
        driver
        for depart in departures(_PLATOONS_PER_SECOND)
        for driver in platoon(rng, town, depart, _route(rng, town), clear, settings.hazards)
    ]
    walkers = [
        walker(rng, town, depart, number, *_walk(rng, town))
        for number, depart in enumerate(departures(_WALKERS_PER_SECOND))
    ]
    return Plan(settings.seconds, sorted(drivers, key=lambda driver: driver.depart), walkers, blockages)


def draw_blockages(rng: np.random.Generator, town: Town, hazards: float) -> list[Place]:
    wide = [name for name, edge in town.edges.items() if len(edge.centres) > 1 and edge.length > 85.0]
    return [
        Place(name, int(rng.random() < 0.25), rng.uniform(55.0, town.edges[name].length - 28.0))
        for name in wide
        if rng.random() < _BLOCKED * hazards
    ]


def car_size(rng: np.random.Generator) -> Float[np.ndarray, "3"]:
    return np.array([4.1, 1.75, 1.45]) + rng.random() * np.array([1.15, 0.5, 0.4])


def _route(rng: np.random.Generator, town: Town) -> list[str]:
    """A random walk from one dead end to another that meets no junction twice, and mostly stays in town."""
    followers = {after for turns in town.turns.values() for after in turns}
    entries = [name for name in town.edges if name not in followers]
    while True:
        route = [entries[rng.integers(len(entries))]]
        while options := [
            name for name in town.turns[route[-1]] if all(town.edges[name].end != town.edges[e].end for e in route)
        ]:
            odds = np.array([3.0 if town.turns[name] and len(route) < 4 else 1.0 for name in options])
            route.append(options[rng.choice(len(options), p=odds / odds.sum())])
        if len(route) > 2 and not town.turns[route[-1]]:
            return route


def platoon(
    rng: np.random.Generator, town: Town, depart: float, route: list[str], clear: set[str], hazards: float
) -> list[Driver]:
    """One to three travellers on one route. The first may be a menace, and then somebody is there to meet it."""
    leader = _driver(rng, town, depart, route, clear, hazards)
    lot = rng.random() if leader.size[0] < _SHORTEST_TRUCK and leader.kind == Kind.VEHICLE else np.inf
    if lot < _LATE_BRAKERS * hazards:
        leader = _late_braker(rng, town, leader, clear)
    elif lot < (_LATE_BRAKERS + _WEAVERS) * hazards:
        leader = _weaver(rng, town, leader, clear)
    delays = rng.uniform(1.0, 2.0, rng.integers(int(leader.is_menace), 3)).cumsum().tolist()
    return [leader, *(_driver(rng, town, depart + delay, route, clear, hazards) for delay in delays)]


def _driver(
    rng: np.random.Generator, town: Town, depart: float, route: list[str], clear: set[str], hazards: float
) -> Driver:
    manner, lot = _manner(rng), rng.random()
    if lot < _CYCLISTS:
        manner |= {"vClass": "bicycle", "maxSpeed": rng.uniform(4.5, 6.5), "accel": 1.0, "lcSpeedGain": 0}
        return Driver(depart, Kind.BICYCLE, np.array([1.8, 0.65, 1.7]), route, manner)
    if lot < _CYCLISTS + _TRUCKS:
        manner |= {"vClass": "truck", "accel": rng.uniform(1.0, 1.4)}
        return Driver(depart, Kind.VEHICLE, np.array([rng.uniform(_SHORTEST_TRUCK, 8.5), 2.4, 3.2]), route, manner)
    halts = _halts(rng, town, [name for name in route[:-1] if name in clear], _STARTLED * hazards)
    return Driver(depart, Kind.VEHICLE, car_size(rng), route, manner, halts)


def _halts(rng: np.random.Generator, town: Town, edges: list[str], chance: float) -> tuple[Halt, ...]:
    return tuple(
        Halt(Place(name, 0, rng.uniform(45.0, town.edges[name].length - 25.0)), seconds=rng.uniform(0.8, 2.5))
        for name in edges
        if town.edges[name].length > 75.0 and rng.random() < chance
    )


def _late_braker(rng: np.random.Generator, town: Town, driver: Driver, clear: set[str]) -> Driver:
    """It brakes twice as hard as those behind it expect, and often for no reason."""
    manner = driver.manner | {"decel": rng.uniform(6.0, 7.5), "apparentDecel": 4.0}
    halts = _halts(rng, town, [name for name in driver.route[:-1] if name in clear], 0.8)
    return driver._replace(manner=manner, halts=halts, is_menace=True)


def _weaver(rng: np.random.Generator, town: Town, driver: Driver, clear: set[str]) -> Driver:
    """It crosses from lane to lane through small gaps, and is slow when it gets there."""
    waypoints = []
    for name in driver.route[:-1]:
        edge = town.edges[name]
        if name in clear and len(edge.centres) > 1 and edge.length > 100.0:
            lane = int(rng.integers(2))
            waypoints.append(Halt(Place(name, lane, 0.4 * edge.length), speed=rng.uniform(9.0, 12.0)))
            waypoints.append(Halt(Place(name, 1 - lane, 0.75 * edge.length), speed=rng.uniform(5.0, 8.0)))
    manner = driver.manner | {"lcAssertive": rng.uniform(3.0, 6.0), "maxSpeedLat": 1.5}
    return driver._replace(manner=manner, halts=tuple(waypoints), is_menace=True)


def _manner(rng: np.random.Generator) -> dict[str, object]:
    manner: dict[str, object] = {
        "accel": rng.uniform(1.5, 2.2),
        "decel": rng.uniform(2.3, 3.2),
        "emergencyDecel": 8,
        "sigma": 0,
        "tau": rng.uniform(1.0, 1.5),
        "minGap": rng.uniform(2.0, 3.0),
        "speedFactor": rng.uniform(1.12, 1.3) if rng.random() < _SPEEDERS else rng.uniform(0.9, 1.0),
        "speedDev": 0,
        "maxSpeedLat": 1.1,
        "lcMaxSpeedLatStanding": 0,
        "lcMaxSpeedLatFactor": 0.3,
        "lcKeepRight": 0.5,
        "lcSpeedGain": 0.3,
        "lcOvertakeRight": 1,
        "jmStoplineGap": 1.5,
        "jmCrossingGap": 10,
        "jmTimegapMinor": rng.uniform(1.0, 2.0),
    }
    if rng.random() < _TAILGATERS:
        manner |= {"tau": rng.uniform(0.45, 0.7), "minGap": rng.uniform(1.4, 2.0)}
    return manner


def _walk(rng: np.random.Generator, town: Town) -> tuple[str, str, str]:
    """A junction, and two of its edges."""
    junctions = sorted({edge.end for name, edge in town.edges.items() if town.turns[name]})
    junction = junctions[rng.integers(len(junctions))]
    arms = [name for name, edge in town.edges.items() if junction in (edge.start, edge.end)]
    start, end = (arms[index] for index in rng.choice(len(arms), 2, replace=False))
    return junction, start, end


def walker(
    rng: np.random.Generator, town: Town, depart: float, number: int, junction: str, start: str, end: str
) -> ElementTree.Element:
    """A short walk from one pavement of a junction to another."""

    def near(name: str) -> float:
        edge, distance = town.edges[name], min(rng.uniform(4.0, 12.0), 0.9 * town.edges[name].length)
        return distance if edge.start == junction else edge.length - distance

    person = {"id": f"p{number}", "depart": depart, "departPos": near(start), "speedFactor": rng.uniform(0.85, 1.25)}
    return element("person", person, element("walk", {"from": start, "to": end, "arrivalPos": near(end)}))


def _stop(town: Town, halt: Halt) -> ElementTree.Element:
    edge, lane, distance = halt.place
    how = {"speed": halt.speed, "startPos": distance - 1.0} if halt.speed else {"duration": halt.seconds}
    return element("stop", {"lane": f"{edge}_{town.edges[edge].first + lane}", "endPos": distance, **how})


def _vehicles(town: Town, plan: Plan) -> Iterator[ElementTree.Element]:
    yield element("vType", {"id": "blockage", "length": _KEPT_CLEAR, "width": 2.4})
    for number, place in enumerate(plan.blockages):
        start = {"depart": 0, "departPos": "stop", "departLane": town.edges[place.edge].first + place.lane}
        route = element("route", {"edges": place.edge})
        stop = _stop(town, Halt(place, 1e5))
        yield element("vehicle", {"id": f"b{number}", "type": "blockage", **start}, route, stop)
    for number, driver in enumerate(plan.drivers):
        name, (length, width, _) = f"v{number}", driver.size
        yield element("vType", {"id": name, "length": length, "width": width, **driver.manner})
        start = {"depart": driver.depart, "departPos": 10, "departLane": "best", "departSpeed": "max"}
        stops = [_stop(town, halt) for halt in driver.halts]
        route = element("route", {"edges": " ".join(driver.route)})
        yield element("vehicle", {"id": name, "type": name, **start}, route, *stops)


def simulate(town: Town, plan: Plan, folder: pathlib.Path, seed: int) -> dict[str, Trace]:
    """Runs SUMO on the network in `folder`. Driver i is named vi, and walker i is named pi."""
    write_xml(folder / "vehicles.xml", "routes", _vehicles(town, plan))
    write_xml(folder / "walkers.xml", "routes", plan.walkers)
    options = {
        "net-file": NET_FILE,
        "route-files": "vehicles.xml,walkers.xml",
        "seed": seed,
        "end": WARM_UP + plan.seconds,
        "step-length": DT,
        "step-method.ballistic": "true",
        "lanechange.duration": 3,
        "collision.action": "none",
        "time-to-teleport": plan.patience,
        "time-to-teleport.remove": "true",
        "max-depart-delay": 8,
        "pedestrian.striping.dawdling": 0.05,
        "pedestrian.striping.mingap-to-vehicle": 0.6,
        "fcd-output": "vehicles.parquet",
        "person-fcd-output": "walkers.parquet",
        "fcd-output.attributes": "x,y,angle",
        "fcd-output.skip-empty": "true",
        "output.column-header": "plain",
        "precision": 3,
        "no-step-log": "true",
    }
    run("sumo", folder, options)
    return _traces(folder / "vehicles.parquet") | (_traces(folder / "walkers.parquet") if plan.walkers else {})


def _traces(file: pathlib.Path) -> dict[str, Trace]:
    table = pyarrow.parquet.ParquetFile(file).read(use_threads=False)
    if not len(table):
        return {}
    names = table["id"].combine_chunks().dictionary_encode()
    owner = names.indices.to_numpy()
    time, x, y, compass = (table[key].to_numpy().astype(float) for key in ("time", "x", "y", "angle"))
    pose = np.column_stack([x, y, np.radians(90.0 - compass)])
    groups = np.split(np.argsort(owner, kind="stable"), np.bincount(owner).cumsum()[:-1])
    return {
        name: Trace(round(time[rows[0]] / DT), pose[rows])
        for name, rows in zip(names.dictionary.to_pylist(), groups, strict=True)
    }
