"""Traffic for a network of any shape. It need have no dead ends, so drivers start all over it and stay."""

from xml.etree import ElementTree

import numpy as np

from common.data.sumo import demand
from common.data.sumo.demand import WARM_UP, Plan, Settings
from common.data.sumo.roads import Town
from common.errors import InputError
from common.scene import DT

_PLATOONS_PER_KILOMETRE = 2.7  # of lane
_WALKERS_PER_CROSSING = 0.008  # each second
_SHORTEST_START = 25.0  # metres of edge on which a vehicle can be put down
_LAST_START = WARM_UP - 13.0  # so that the whole platoon, delayed or not, is there before the log starts
_FASTEST, _USUAL = 1.3, 0.6  # shares of the speed limit that a driver averages
_SHORTEST_TRIP = 10.0  # seconds


def draw(rng: np.random.Generator, town: Town, settings: Settings) -> Plan:
    """A platoon that leaves by a dead end is replaced at another, so nobody appears in the middle of a road."""
    duration = WARM_UP + settings.seconds
    blockages = demand.draw_blockages(rng, town, settings.hazards)
    clear = set(town.edges) - {place.edge for place in blockages}
    starts = [name for name, edge in town.edges.items() if edge.length >= _SHORTEST_START and town.turns[name]]
    if not starts:
        raise InputError(f"No road of {_SHORTEST_START:.0f} m or more leads to another; accepted: a connected network.")
    followers = {after for turns in town.turns.values() for after in turns}
    entries = [name for name in starts if name not in followers]
    room = np.array([town.edges[name].length * len(town.edges[name].centres) for name in starts])
    drivers = []
    for _ in range(max(round(_PLATOONS_PER_KILOMETRE * settings.traffic * room.sum() / 1000), 2)):
        depart, start = rng.uniform(0.0, _LAST_START), starts[rng.choice(len(starts), p=room / room.sum())]
        while depart < duration:
            route, seconds = _route(rng, town, start, _FASTEST * (duration - depart))
            drivers += demand.platoon(rng, town, depart, route, clear, settings.hazards)
            if not entries:
                break
            depart, start = depart + max(seconds / _USUAL, _SHORTEST_TRIP), entries[rng.integers(len(entries))]
    drivers.sort(key=lambda driver: driver.depart)
    longest_cycle = max(map(len, town.signals.values()), default=0) * DT
    walkers = _walkers(rng, town, duration, settings.traffic)
    return Plan(settings.seconds, drivers, walkers, blockages, demand.PATIENCE + round(longest_cycle / 2))


def _route(rng: np.random.Generator, town: Town, start: str, seconds: float) -> tuple[list[str], float]:
    """A random walk that lasts this long at the speed limit, or ends at a dead end; and how long it lasts.

    It prefers roads that it has not driven, and those that lead on.
    """
    route, lasts = [start], 0.0
    while True:
        edge, options = town.edges[route[-1]], list(town.turns[route[-1]])
        lasts += max(edge.length, 1.0) / float(town.map.lanes.speed_limit[edge.pieces[0, 0]])
        if not options or (lasts > seconds and len(route) > 2):
            return route, lasts
        odds = np.array([(3.0 if town.turns[name] else 1.0) / (1 + 3 * route.count(name)) for name in options])
        route.append(options[rng.choice(len(options), p=odds / odds.sum())])


def _walkers(rng: np.random.Generator, town: Town, duration: int, traffic: float) -> list[ElementTree.Element]:
    count = round(_WALKERS_PER_CROSSING * len(town.crossed) * traffic * duration)
    walkers = []
    for number, depart in enumerate(np.sort(rng.uniform(0.0, duration, count)).tolist()):
        junction, *sides = town.crossed[rng.integers(len(town.crossed))]
        start, end = sides if rng.random() < 0.5 else sides[::-1]
        walkers.append(demand.walker(rng, town, depart, number, junction, start, end))
    return walkers
