"""Reading a SUMO network into a `RoadMap`, and into the street graph that traffic is drawn on."""

import collections
import itertools
import pathlib
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from common import geometry
from common.arrays import Float, Int
from common.data.lines import Line, length_of, offset, resample
from common.data.mapping import Furniture, Lane, build_map
from common.data.sumo.network import SHOULDER
from common.roadmap import Control, Marking, RoadMap
from common.scene import DT, Light

_PIECE_LENGTH, _PIECE_SEGMENTS = 27.0, 6
_FINE_SEGMENTS = 18  # for a piece of a user's network, whose bends may be tight
_DEFAULT_WIDTH = "3.2"  # SUMO's
_SHORTEST_CONNECTOR = 1.0  # metres; lanes that are closer than this simply meet
_BAY_WIDTH = 2.3
_CORNER_ROOM = 0.6  # metres added to each side of a connector at its middle
_LIGHTS = {"G": Light.GREEN, "g": Light.GREEN, "y": Light.YELLOW, "Y": Light.YELLOW}
_LIGHTS |= dict.fromkeys("oOs", Light.UNKNOWN)  # switched off, or to be passed after a stop


class Edge(NamedTuple):
    """One direction of a street, between two junctions. Its lanes are counted from the right."""

    start: str
    end: str
    length: float
    width: float  # of its outer lane
    first: int  # SUMO's number for that lane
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
    turns: dict[str, dict[str, int]]  # a connector from each edge to each edge that follows it; -1 if they meet
    signals: dict[int, Int[np.ndarray, "frame"]]  # one cycle of each connector's light
    parking: list[Float[np.ndarray, "3"]]  # the poses of the spaces beside the road
    crossed: list[tuple[str, str, str]]  # the junction of each crossing, and the edges whose pavements it joins

    def blocks(self, route: list[str]) -> Int[np.ndarray, "block"]:
        lanes = list(self.edges[route[0]].pieces[0])
        for before, after in itertools.pairwise(route):
            lanes += [self.turns[before][after], *self.edges[after].pieces[0]]
        return self.map.lanes.block[[lane for lane in lanes if lane >= 0]]


def read_town(file: pathlib.Path, rng: np.random.Generator | None = None) -> Town:
    """A built-in town comes with `rng`, which places its parking bays. A user's network gets none."""
    root = ElementTree.parse(file).getroot()
    lanes: list[Lane] = []
    furniture = Furniture()
    streets = [node for node in root.findall("edge[@from]") if _driven(node)]
    edges = {node.attrib["id"]: _add_edge(node, lanes, furniture, is_built_in=rng is not None) for node in streets}
    turns, signals = _add_connectors(root, edges, lanes, furniture)
    for node in root.findall("edge[@function='crossing']/lane"):
        line, half = shape_of(node), _width(node) / 2
        furniture.crossings.append(np.concatenate([offset(line, half), offset(line, -half)[::-1]]))
    parking = [at for edge in edges.values() if rng and rng.random() < 0.3 for at in _add_bay(rng, edge, furniture)]
    return Town(build_map(lanes, furniture), edges, turns, signals, parking, _crossed(root, streets))


def shape_of(node: ElementTree.Element) -> Line:
    return np.array([point.split(",")[:2] for point in node.attrib["shape"].split()], float)


def allows(lane: ElementTree.Element, vehicle_class: str) -> bool:
    names = {vehicle_class, "all"}
    return bool(names & set(lane.get("allow", "all").split())) and not names & set(lane.get("disallow", "").split())


def _driven(edge: ElementTree.Element) -> list[ElementTree.Element]:
    return [lane for lane in edge.findall("lane") if allows(lane, "passenger")]


def _width(lane: ElementTree.Element) -> float:
    return float(lane.get("width", _DEFAULT_WIDTH))


def _crossed(root: ElementTree.Element, streets: list[ElementTree.Element]) -> list[tuple[str, str, str]]:
    paved = {node.attrib["id"] for node in streets if any(allows(lane, "pedestrian") for lane in node.findall("lane"))}
    crossed = []
    for node in root.findall("edge[@function='crossing']"):
        sides = [name for name in node.attrib["crossingEdges"].split() if name in paved]
        if len(sides) > 1:
            crossed.append((node.attrib["id"][1:].rpartition("_")[0], sides[0], sides[-1]))
    return crossed


def _parallel_lines(driven: list[ElementTree.Element]) -> tuple[int, list[list[Line]]]:
    """The number of pieces, and each lane's centre, left and right, for lanes that are alike."""
    count, width = int(np.ceil(float(driven[0].attrib["length"]) / _PIECE_LENGTH)), _width(driven[0])
    outer = resample(shape_of(driven[0]), count * _PIECE_SEGMENTS)
    offsets = [
        (side * width, (side + 0.5) * width, (side - 0.5) * width - SHOULDER * (side == 0))
        for side in range(len(driven))
    ]
    return count, [[offset(outer, left) for left in lane] for lane in offsets]


def _own_lines(driven: list[ElementTree.Element]) -> tuple[int, list[list[Line]]]:
    """The same for lanes that each have their own shape and width."""
    count = max(int(np.ceil(max(length_of(shape_of(lane)) for lane in driven) / _PIECE_LENGTH)), 1)
    lines = []
    for side, lane in enumerate(driven):
        centre, half = resample(shape_of(lane), count * _FINE_SEGMENTS), _width(lane) / 2
        lines.append([centre, offset(centre, half), offset(centre, -half - SHOULDER * (side == 0))])
    return count, lines


def _add_edge(node: ElementTree.Element, lanes: list[Lane], furniture: Furniture, *, is_built_in: bool) -> Edge:
    """Cuts an edge across all of its lanes into short pieces. The outer lane takes in the shoulder."""
    driven = _driven(node)
    count, lines = (_parallel_lines if is_built_in else _own_lines)(driven)
    pieces = len(lanes) + np.arange(len(driven) * count).reshape(len(driven), count)
    for side, (centre, left, right) in enumerate(lines):
        is_inner, segments = side == len(driven) - 1, (len(centre) - 1) // count
        limit = float(driven[side].attrib["speed"])
        for piece, index in enumerate(pieces[side].tolist()):
            part = slice(piece * segments, (piece + 1) * segments + 1)
            successors = [index + 1] if piece + 1 < count else []
            beside = -1 if is_inner else index + count, index - count if side else -1
            lanes.append(Lane(centre[part], left[part], right[part], False, limit, successors, *beside))
            if not is_inner:
                furniture.markings.append((left[part], Marking.DASHED))
            elif not is_built_in:
                furniture.markings.append((left[part], Marking.SOLID))
            elif node.attrib["from"] < node.attrib["to"]:
                furniture.markings.append((left[part], Marking.DOUBLE_SOLID if side else Marking.SOLID))
    outer, centres = driven[0], [centre for centre, _, _ in lines]
    length, first = float(outer.attrib["length"]), int(outer.attrib["index"])
    return Edge(node.attrib["from"], node.attrib["to"], length, _width(outer), first, centres, pieces)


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
    for link in (link for link in links if link["from"] in edges and link["to"] in edges and link["dir"] != "t"):
        source, target = edges[link["from"]], edges[link["to"]]
        side, next_side = int(link["fromLane"]) - source.first, int(link["toLane"]) - target.first
        if not (0 <= side < len(source.pieces) and 0 <= next_side < len(target.pieces)):
            continue
        before, after = source.pieces[side, -1], target.pieces[next_side, 0]
        halves = [name for name in (link["via"], second_half.get(link["via"])) if name]
        centre = resample(np.concatenate([shape_of(shapes[name]) for name in halves]), 12)
        has_light = link.get("tl") in programs
        if not has_light and length_of(centre) < _SHORTEST_CONNECTOR:
            turns[link["from"]].setdefault(link["to"], -1)
            _join(lanes[before], lanes[after], int(after))
            continue
        turns[link["from"]][link["to"]] = len(lanes)
        approaches[link["from"], side].append((len(lanes), "light" if has_light else link["state"]))
        if has_light:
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


def _join(before: Lane, after: Lane, successor: int) -> None:
    """Moves the end of one lane onto the start of the next."""
    before.successors.append(successor)
    for name in ("centre", "left_border", "right_border"):
        setattr(before, name, np.concatenate([getattr(before, name)[:-1], getattr(after, name)[:1]]))


def _connector(centre: Line, before: Lane, after: Lane, successor: int) -> Lane:
    """Its borders meet those of the lanes at both ends. In a turn it swells, as long vehicles sweep wide."""
    along = np.linspace(0.0, 1.0, len(centre))
    headings = geometry.segment_poses(np.stack([centre[:2], centre[-2:]]))[0][:, 2]
    room = _CORNER_ROOM * min(abs(geometry.wrap(headings[1] - headings[0])), 1.0) * np.sin(np.pi * along)
    borders = []
    for sign, start, end in ((1, before.left_border, after.left_border), (-1, before.right_border, after.right_border)):
        widths = geometry.norm(np.stack([start[-1] - centre[0], end[0] - centre[-1]]))
        border = offset(centre, sign * (np.interp(along, [0, 1], widths) + room))
        borders.append(np.concatenate([start[-1:], border[1:-1], end[:1]]))
    return Lane(centre, borders[0], borders[1], True, max(before.speed_limit, after.speed_limit), [successor])


def _cycle(program: ElementTree.Element, link: int) -> Int[np.ndarray, "frame"]:
    phases = [phase.attrib for phase in program.findall("phase")]
    states = [_LIGHTS.get(phase["state"][link], Light.RED) for phase in phases]
    cycle = np.repeat(states, [round(float(phase["duration"]) / DT) for phase in phases])
    return np.roll(cycle, round(float(program.get("offset", 0)) / DT))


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
