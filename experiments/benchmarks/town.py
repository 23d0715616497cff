"""Synthetic scenes on an avenue of a real map's size.

The avenue has five junctions and 144 lanes with a vertex every 0.75 m. Every road in it bends.
"""

import dataclasses
import functools
import itertools
from typing import NamedTuple

import numpy as np

from common.data.crop import MapCropper, as_points
from common.data.log import AXLE_TO_CENTRE_PER_LENGTH, WHEELBASE_PER_LENGTH, Log
from common.data.window import cut_scene
from common.roadmap import Area, Lanes, RoadMap, shapes_of
from common.scene import DT, Kind, Scene, View
from common.sim import closed_loop

VIEW = dataclasses.replace(
    closed_loop.VIEW, objects=56, lanes=(192, 5120), blocks=(160, 1664), areas=(96, 2688), stop_lines=(0, 0), links=4
)

_JUNCTIONS, _PITCH, _HALF, _SIDE_STREET, _WIDTH = 5, 60.0, 9.0, 30.0, 3.5
_SIZES = {Kind.VEHICLE: (4.6, 1.9, 1.6), Kind.PEDESTRIAN: (0.7, 0.7, 1.7), Kind.CONE: (0.4, 0.4, 0.7)}
_EGO_SIZE = (5.176, 2.297, 1.777)


class _Lane(NamedTuple):
    """A quadratic Bezier curve, in complex numbers, before the town is bent."""

    start: complex
    corner: complex
    end: complex
    block: tuple
    connector: bool

    def line(self, spacing: float, left: float = 0.0) -> np.ndarray:
        t = np.linspace(0, 1, round((abs(self.corner - self.start) + abs(self.end - self.corner)) / spacing) + 1)
        tangent = (1 - t) * (self.corner - self.start) + t * (self.end - self.corner)
        points = (1 - t) ** 2 * self.start + 2 * t * (1 - t) * self.corner + t**2 * self.end
        return _bent(points + 1j * left * tangent / abs(tangent))


def _bent(points: np.ndarray) -> np.ndarray:
    return points + 3j * np.sin(points.real / 40) + 2 * np.sin(points.imag / 30)


def _lanes() -> list[_Lane]:
    """Two lanes each way on every road; at a junction both go straight on, and each also turns to its own side."""
    lanes = []
    for junction, way, row in itertools.product(range(_JUNCTIONS), (1, 1j, -1, -1j), range(2)):
        middle, side = junction * _PITCH, -1j * (row + 0.5) * _WIDTH
        length, turn = _SIDE_STREET if way.imag else _PITCH - 2 * _HALF, (1j, -1j)[row]
        curves = {
            "in": (side - _HALF - length, side - _HALF - length / 2, side - _HALF),
            "across": (side - _HALF, side, side + _HALF),
            f"turn {row}": (side - _HALF, side + side * turn, (side + _HALF) * turn),
        }
        if way.imag or not 0 <= junction + way.real < _JUNCTIONS:
            curves["out"] = side + _HALF, side + _HALF + length / 2, side + _HALF + length
        for name, (start, corner, end) in curves.items():
            points = middle + way * start, middle + way * corner, middle + way * end
            lanes.append(_Lane(*points, (junction, way, name), name not in ("in", "out")))
    return lanes


def _ring(left: _Lane, right: _Lane, spacing: float, margin: float = 0.0) -> list[np.ndarray]:
    sides = left.line(spacing, _WIDTH / 2 + margin), right.line(spacing, -_WIDTH / 2 - margin)[::-1]
    return [as_points(np.concatenate([*sides, sides[0][:1]]))]


@functools.cache
def _town() -> tuple[MapCropper, list[int]]:
    """The map, and the blocks of the eastbound avenue."""
    lanes = _lanes()
    names = list(dict.fromkeys(lane.block for lane in lanes))
    blocks = [[lane for lane in lanes if lane.block == name] for name in names]
    joined: np.ndarray = abs(np.array([lane.end for lane in lanes])[:, None] - [lane.start for lane in lanes]) < 1e-6
    links = [np.sort(np.where(each, np.arange(len(lanes)), -1))[:, :-3:-1] for each in (joined, joined.T)]
    connector, none, nothing = [int(lane.connector) for lane in lanes], np.full(len(lanes), -1), shapes_of([])
    graph = Lanes(
        shapes_of([[as_points(lane.line(0.75))] for lane in lanes], connector),
        shapes_of([_ring(lane, lane, 5.5) for lane in lanes], connector),
        np.array([names.index(lane.block) for lane in lanes]),
        np.full(len(lanes), 11.25),
        *(links[0], links[1], none, none, none),
    )
    square = _HALF * np.array([1 + 1j, 1 - 1j, -1 - 1j, -1 + 1j, 1 + 1j])
    areas = [[as_points(_bent(square + junction * _PITCH))] for junction in range(_JUNCTIONS)]
    areas += [_ring(block[0], block[-1], 1.5, margin=0.5) for block in blocks if not block[0].connector]
    road_map = RoadMap(
        graph,
        shapes_of([_ring(block[0], block[-1], 4.0) for block in blocks], [block[0].connector for block in blocks]),
        shapes_of(areas, [Area.INTERSECTION] * _JUNCTIONS + [Area.DRIVABLE] * (len(areas) - _JUNCTIONS)),
        *(nothing, nothing, nothing, nothing, nothing),
    )
    route = [i for i, (_, way, name) in enumerate(names) if way == 1 and not name.startswith("turn")]
    return MapCropper(road_map), route


def _movers(rng: np.random.Generator, vehicles: int, others: int) -> list[tuple[Kind, complex, complex]]:
    """Kinds, places and velocities: the ego, vehicles in lanes within 100 m of it, and things on the pavements."""
    places = [(x, way, row) for x in range(-48, 108, 9) for way in (1, -1) for row in (0.5, 1.5)]
    places = [(x, way, row) for x, way, row in places if (way, row) != (1, 1.5) or abs(x - 20) > 10]
    movers = [(Kind.VEHICLE, 20 - 1.5j * _WIDTH, complex(rng.uniform(6, 9)))]
    for x, way, row in rng.permutation(places)[:vehicles]:
        movers.append((Kind.VEHICLE, x - 1j * way * row * _WIDTH, way * rng.uniform(5, 10) + 0j))
    for kind in itertools.islice(itertools.cycle(_SIZES), others):
        place = rng.integers(-1, 3) * _PITCH + rng.uniform(12, 48) + 1j * rng.choice([-1, 1]) * rng.uniform(8.5, 11)
        movers.append((kind, place, complex(rng.uniform(-1.5, 1.5) if kind == Kind.PEDESTRIAN else 1e-3)))
    return movers


def synthetic_scene(seed: int, view: View = VIEW, vehicles: int = 13, others: int = 30) -> Scene:
    """Up to 70 `vehicles` become IDM vehicles. The `others` are parked cars, pedestrians and cones."""
    cropper, route = _town()
    kinds, places, velocities = map(np.array, zip(*_movers(np.random.default_rng(seed), vehicles, others), strict=True))
    frames, count = view.history + view.future + 1, len(kinds)
    track = _bent(places[:, None] + velocities[:, None] * DT * (np.arange(frames + 1) - view.history))
    velocity = np.diff(track).ravel() / DT
    size = np.array([_EGO_SIZE, *(_SIZES[kind] for kind in kinds[1:])])
    log = Log(
        first=np.zeros(count, int),
        offsets=np.arange(count + 1) * frames,
        kind=kinds,
        size=size,
        axle_to_centre=AXLE_TO_CENTRE_PER_LENGTH * size[:, 0],
        wheelbase=WHEELBASE_PER_LENGTH * size[:, 0],
        pose=np.column_stack([as_points(track[:, :-1].ravel()), np.angle(velocity)]),
        velocity=as_points(velocity),
        valid=np.ones(count * frames, bool),
        route_step=np.full(count * frames, 2),
        route_offsets=np.array([0] + [len(route)] * count),
        route_blocks=np.array(route),
        signal_lanes=np.zeros(0, int),
        lights=np.zeros((frames, 0), np.int8),
    )
    return cut_scene(log, cropper, 0, view.history, view)
