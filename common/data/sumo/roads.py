"""Reading a SUMO network into a `RoadMap`, and into the street graph that traffic is drawn on."""

import collections
import itertools
import pathlib
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from common import geometry
from common.arrays import Float, Int
from common.data.mapping import Furniture, Lane, Line, build_map, resample
from common.data.sumo.network import FIRST_LANE, SHOULDER
from common.roadmap import Control, Marking, RoadMap
from common.scene import DT, Light

_PIECE_LENGTH, _PIECE_SEGMENTS = 27.0, 6
_BAY_WIDTH = 2.3
_CORNER_ROOM = 0.6  # metres added to each side of a connector at its middle
_LIGHTS = {"G": Light.GREEN, "g": Light.GREEN, "y": Light.YELLOW}


class Edge(NamedTuple):
    """One direction of a street, between two junctions. Its lanes are counted from the right."""

    start: str
    end: str
    length: float
    width: float  # of one lane
    centres: list[Line]
    pieces: Int[np.ndarray, "lane piece"]  # the map's lanes

    def pose(self, lane: int, distance: float, left: float = 0.0) -> Float[np.ndarray, "3"]:
        line = self.centres[lane]
        step, fraction = divmod(min(distance / self.length, 0.999) * (len(line) - 1), 1.0)
        start, length = geometry.segment_poses(line[int(step) : int(step) + 2])
        return geometry.to_world(np.array([fraction * length, left, 0.0]), start)


class Town(NamedTuple):
    map: RoadMap
    edges: dict[str, Edge]
    turns: dict[str, dict[str, int]]  # a connector from each edge to each edge that follows it
    signals: dict[int, Int[np.ndarray, "frame"]]  # one cycle of each connector's light
    parking: list[Float[np.ndarray, "3"]]  # the poses of the spaces beside the road

    def blocks(self, route: list[str]) -> Int[np.ndarray, "block"]:
        lanes = list(self.edges[route[0]].pieces[0])
        for before, after in itertools.pairwise(route):
            lanes += [self.turns[before][after], *self.edges[after].pieces[0]]
        return self.map.lanes.block[lanes]


def read_town(file: pathlib.Path, rng: np.random.Generator) -> Town:
    root = ElementTree.parse(file).getroot()
    lanes: list[Lane] = []
    furniture = Furniture()
    edges = {node.attrib["id"]: _add_edge(node, lanes, furniture) for node in root.findall("edge[@from]")}
    turns, signals = _add_connectors(root, edges, lanes, furniture)
    for node in root.findall("edge[@function='crossing']/lane"):
        line, half = _shape(node), float(node.attrib["width"]) / 2
        furniture.crossings.append(np.concatenate([_offset(line, half), _offset(line, -half)[::-1]]))
    parking = [space for edge in edges.values() if rng.random() < 0.3 for space in _add_bay(rng, edge, furniture)]
    return Town(build_map(lanes, furniture), edges, turns, signals, parking)


def _shape(node: ElementTree.Element) -> Line:
    return np.array([point.split(",") for point in node.attrib["shape"].split()], float)


def _offset(line: Line, left: float | Float[np.ndarray, "_"]) -> Line:
    tangent = np.gradient(line, axis=0)
    return line + tangent[:, ::-1] * [-1.0, 1.0] * (left / geometry.norm(tangent))[:, None]


def _add_edge(node: ElementTree.Element, lanes: list[Lane], furniture: Furniture) -> Edge:
    """Cuts an edge across all of its lanes into short pieces. The outer lane takes in the shoulder."""
    driven = node.findall("lane")[FIRST_LANE:]
    length, width, limit = (float(driven[0].attrib[key]) for key in ("length", "width", "speed"))
    count = int(np.ceil(length / _PIECE_LENGTH))
    outer = resample(_shape(driven[0]), count * _PIECE_SEGMENTS)
    centres = [_offset(outer, side * width) for side in range(len(driven))]
    pieces = len(lanes) + np.arange(len(driven) * count).reshape(len(driven), count)
    for side, centre in enumerate(centres):
        is_inner = side == len(driven) - 1
        left, right = (
            _offset(outer, (side + 0.5) * width),
            _offset(outer, (side - 0.5) * width - SHOULDER * (side == 0)),
        )
        for piece, index in enumerate(pieces[side].tolist()):
            part = slice(piece * _PIECE_SEGMENTS, (piece + 1) * _PIECE_SEGMENTS + 1)
            successors = [index + 1] if piece + 1 < count else []
            beside = -1 if is_inner else index + count, index - count if side else -1
            lanes.append(Lane(centre[part], left[part], right[part], False, limit, successors, *beside))
            if not is_inner:
                furniture.markings.append((left[part], Marking.DASHED))
            elif node.attrib["from"] < node.attrib["to"]:
                furniture.markings.append((left[part], Marking.DOUBLE_SOLID if side else Marking.SOLID))
    return Edge(node.attrib["from"], node.attrib["to"], length, width, centres, pieces)


def _add_connectors(
    root: ElementTree.Element, edges: dict[str, Edge], lanes: list[Lane], furniture: Furniture
) -> tuple[dict[str, dict[str, int]], dict[int, np.ndarray]]:
    """Adds the paths through junctions. SUMO cuts in two those on which vehicles wait; here they are whole."""
    shapes = {lane.attrib["id"]: lane for lane in root.findall("edge[@function='internal']/lane")}
    links = [link.attrib for link in root.findall("connection[@via]")]
    second_half = {f"{link['from']}_{link['fromLane']}": link["via"] for link in links}
    programs = {program.attrib["id"]: program for program in root.findall("tlLogic")}
    turns: dict[str, dict[str, int]] = {name: {} for name in edges}
    signals, approaches = {}, collections.defaultdict(list)
    for link in (link for link in links if link["from"] in edges):
        source, side = edges[link["from"]], int(link["fromLane"]) - FIRST_LANE
        before, after = source.pieces[side, -1], edges[link["to"]].pieces[int(link["toLane"]) - FIRST_LANE, 0]
        halves = [name for name in (link["via"], second_half.get(link["via"])) if name]
        centre = resample(np.concatenate([_shape(shapes[name]) for name in halves]), 12)
        turns[link["from"]][link["to"]] = len(lanes)
        approaches[link["from"], side].append((len(lanes), "light" if "tl" in link else link["state"]))
        if "tl" in link:
            signals[len(lanes)] = _cycle(programs[link["tl"]], int(link["linkIndex"]))
        lanes[before].successors.append(len(lanes))
        lanes.append(_connector(centre, lanes[before], lanes[after], int(after)))
    for (name, side), connectors in approaches.items():
        control = _control({state for _, state in connectors})
        if control is not None:
            for connector, _ in connectors:
                lanes[connector].stop_line = len(furniture.stop_lines)
            _add_stop_line(edges[name], side, control, furniture)
    return turns, signals


def _connector(centre: Line, before: Lane, after: Lane, successor: int) -> Lane:
    """Its borders meet those of the lanes at both ends. In a turn it swells, as long vehicles sweep wide."""
    along = np.linspace(0.0, 1.0, len(centre))
    headings = geometry.segment_poses(np.stack([centre[:2], centre[-2:]]))[0][:, 2]
    room = _CORNER_ROOM * min(abs(geometry.wrap(headings[1] - headings[0])), 1.0) * np.sin(np.pi * along)
    borders = []
    for sign, start, end in ((1, before.left_border, after.left_border), (-1, before.right_border, after.right_border)):
        widths = geometry.norm(np.stack([start[-1] - centre[0], end[0] - centre[-1]]))
        border = _offset(centre, sign * (np.interp(along, [0, 1], widths) + room))
        borders.append(np.concatenate([start[-1:], border[1:-1], end[:1]]))
    return Lane(centre, borders[0], borders[1], True, max(before.speed_limit, after.speed_limit), [successor])


def _cycle(program: ElementTree.Element, link: int) -> Int[np.ndarray, "frame"]:
    phases = [phase.attrib for phase in program.findall("phase")]
    states = [_LIGHTS.get(phase["state"][link], Light.RED) for phase in phases]
    return np.repeat(states, [round(float(phase["duration"]) / DT) for phase in phases])


def _control(states: set[str]) -> Control | None:
    """What holds traffic at the end of a lane, from SUMO's states of the links that leave it."""
    if "light" in states:
        return Control.LIGHT
    if states & {"s", "w"}:
        return Control.STOP
    return None if "M" in states else Control.YIELD


def _add_stop_line(edge: Edge, side: int, control: Control, furniture: Furniture) -> None:
    end, half = edge.pose(side, edge.length), edge.width / 2

    def placed(points: list[list[float]]) -> Line:
        return geometry.rotate(np.array(points), end[2]) + end[:2]

    furniture.stop_lines.append((placed([[-0.3, -half], [-0.3, half], [0.1, half], [0.1, -half]]), control))
    if side == 0:
        furniture.signs.append((placed([[0.0, -half - SHOULDER - 0.9], [0.0, -half - SHOULDER - 0.3]]), control))


def _add_bay(rng: np.random.Generator, edge: Edge, furniture: Furniture) -> list[np.ndarray]:
    """Widens part of an edge by a row of parking spaces, and returns their poses."""
    spaces = int(rng.integers(2, 6))
    bounds = rng.uniform(20.0, max(edge.length - 20.0 - 6.5 * spaces, 20.0)) + 6.5 * np.arange(spaces + 1)
    inner = -edge.width / 2
    outer = inner - 0.4 - _BAY_WIDTH
    ring = [edge.pose(0, at, inner) for at in bounds] + [edge.pose(0, at, outer) for at in bounds[::-1]]
    furniture.surfaces.append(np.array(ring)[:, :2])
    return [edge.pose(0, at + 3.25, outer + _BAY_WIDTH / 2) for at in bounds[:-1]]
