"""A random road network: a warped grid of bending streets, some of which lead out of town."""

import collections
import pathlib
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from common.data.sumo.programs import element, run, write_xml

NET_FILE = "town.net.xml"
SHOULDER = 0.7  # metres of road beyond the outer lane
FIRST_LANE = 2  # SUMO's lane 0 is the pavement, and lane 1 the shoulder
_LIMITS = {1: (8.33, 11.11, 13.89), 2: (11.11, 13.89, 16.67)}  # m/s, by lanes each way
_JUNCTIONS = {"traffic_light": 0.35, "priority": 0.5, "priority_stop": 0.1, "allway_stop": 0.05}
_BEND_ACCELERATION = 2.0  # m/s^2 sideways at the speed limit
CONNECTOR_OPTIONS: dict[str, object] = {
    "precision": 3,
    "no-turnarounds": "true",
    "default.crossing-width": 3,
    "junctions.internal-link-detail": 12,
    "junctions.limit-turn-speed": 2.3,  # m/s^2 sideways
    "junctions.limit-turn-speed.min-angle": 5,
}
LIGHT_OPTIONS: dict[str, object] = {
    "tls.yellow.time": 3,
    "tls.allred.time": 1,
    "tls.left-green.time": 0,  # every left turn is unprotected
    "tls.crossing-clearance.time": 4,
}

type Node = tuple[int, int]


class _Street(NamedTuple):
    start: Node
    end: Node
    lanes: int  # each way
    priority: int


def build(rng: np.random.Generator, folder: pathlib.Path) -> pathlib.Path:
    """Writes a network in `folder`, and returns its file."""
    places, streets = _layout(rng)
    touching = collections.defaultdict(list)
    for street in streets:
        touching[street.start].append(street)
        touching[street.end].append(street)
    nodes, crossings = [], []
    for node, arms in touching.items():
        kind = str(rng.choice(list(_JUNCTIONS), p=list(_JUNCTIONS.values()))) if len(arms) > 2 else "priority"
        place = {"x": places[node].real, "y": places[node].imag, "radius": rng.uniform(5.0, 8.0)}
        nodes.append(element("node", {"id": _name(node), "type": kind, **place}))
        for arm in arms if len(arms) > 1 else ():
            edges = f"{_name(arm.start, arm.end)} {_name(arm.end, arm.start)}"
            zebra = "true" if kind == "traffic_light" or rng.random() < 0.6 else "false"
            crossings.append(element("crossing", {"node": _name(node), "edges": edges, "priority": zebra}))
    write_xml(folder / "nodes.xml", "nodes", nodes)
    write_xml(folder / "edges.xml", "edges", [edge for street in streets for edge in _edges(rng, street, places)])
    write_xml(folder / "crossings.xml", "connections", crossings)
    run("netconvert", folder, _options(rng))
    return folder / NET_FILE


def _options(rng: np.random.Generator) -> dict[str, object]:
    return {
        "node-files": "nodes.xml",
        "edge-files": "edges.xml",
        "connection-files": "crossings.xml",
        "output-file": NET_FILE,
        "tls.green.time": rng.integers(12, 18),
        **CONNECTOR_OPTIONS,
        **LIGHT_OPTIONS,
    }


def _name(*nodes: Node) -> str:
    return "-".join(f"{chr(ord('A') + column)}{row}" for column, row in nodes)


def _layout(rng: np.random.Generator) -> tuple[dict[Node, complex], list[_Street]]:
    """Three columns by two rows of junctions, inside a ring of dead ends at which traffic comes and goes."""
    xs, ys = rng.uniform(120.0, 200.0, 5).cumsum(), rng.uniform(120.0, 200.0, 4).cumsum()
    turn = np.exp(2j * np.pi * rng.random())
    places = {
        (column, row): complex(turn * complex(x + rng.uniform(-16, 16), y + rng.uniform(-16, 16)))
        for column, x in enumerate(xs)
        for row, y in enumerate(ys)
    }
    lines = [[(column, row) for column in range(5)] for row in (1, 2)]
    lines += [[(column, row) for row in range(4)] for column in (1, 2, 3)]
    widths = rng.permutation([1, 2, 2, 2, rng.integers(1, 3)])
    streets = [
        _Street(line[step], line[step + 1], int(lanes), int(10 * lanes + number))
        for number, (line, lanes) in enumerate(zip(lines, widths, strict=True))
        for step in range(len(line) - 1)
    ]
    exits = [street for street in streets if 0 in street.start or street.end[0] == 4 or street.end[1] == 3]
    closed = [exits[index] for index in rng.choice(len(exits), rng.integers(2, 5), replace=False)]
    return places, [street for street in streets if street not in closed]


def _edges(rng: np.random.Generator, street: _Street, places: dict[Node, complex]) -> list[ElementTree.Element]:
    """Both directions of a street. It bends no more than its speed limit allows, and meets junctions straight."""
    limit, width = float(rng.choice(_LIMITS[street.lanes])), rng.uniform(3.3, 3.8)
    start, chord = places[street.start], places[street.end] - places[street.start]
    span = abs(chord) - 40.0
    sharpest = min(_BEND_ACCELERATION / limit**2 * span**2 / (2 * np.pi**2), 0.13 * span)
    bulge = rng.choice([-1, 0, 1]) * rng.uniform(0.6, 1.0) * sharpest
    along = np.linspace(0.0, 1.0, 25)
    middle = start + chord / abs(chord) * (20.0 + span * along + 1j * bulge * np.sin(np.pi * along) ** 2)
    line = np.concatenate([[start], middle, [start + chord]])
    edges = []
    for (source, target), points in (((street.start, street.end), line), ((street.end, street.start), line[::-1])):
        attributes = {
            "id": _name(source, target),
            "from": _name(source),
            "to": _name(target),
            "numLanes": FIRST_LANE + street.lanes,
            "speed": limit,
            "width": width,
            "priority": street.priority,
            "disallow": "pedestrian",
            "shape": " ".join(f"{point.real:.3f},{point.imag:.3f}" for point in points),
        }
        pavement = element("lane", {"index": 0, "allow": "pedestrian", "width": 2.0})
        shoulder = element("lane", {"index": 1, "disallow": "all", "width": SHOULDER + 0.3})
        edges.append(element("edge", attributes, pavement, shoulder))
    return edges
