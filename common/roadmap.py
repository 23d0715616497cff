"""The vector map. One set of types holds a whole stored map (NumPy, float64, unpadded) and a scene's padded crop.

An index of -1 means "none": no such link, a target outside the crop, or padding.
"""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from common import geometry
from common.arrays import Array, Bool, Float, Int


class Area(enum.IntEnum):
    INTERSECTION = 0
    CAR_PARK = 1
    DRIVABLE = 2  # any other surface that may be driven on


class Block(enum.IntEnum):
    ROAD = 0
    CONNECTOR = 1


class Marking(enum.IntEnum):
    DASHED = 0
    SOLID = 1
    DOUBLE_SOLID = 2
    OTHER = 3


class Control(enum.IntEnum):
    """What a stop line or a sign stands for."""

    CROSSING = 0
    STOP = 1
    LIGHT = 2
    TURN = 3
    YIELD = 4


class Shapes(NamedTuple):
    """Polylines or polygons as one flat run of segments: shape i is `segments[offsets[i]:offsets[i + 1]]`.

    A polygon lists the closed rings of its outline and holes, so the even-odd rule gives its inside. Padding shapes
    come last and have no segments; padding segments come last and have no length.
    """

    segments: Float[Array, "segment 2 2"]
    offsets: Int[Array, "shape+1"]
    kind: Int[Array, "shape"]

    @property
    def counts(self) -> Int[Array, "shape"]:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def valid(self) -> Bool[Array, "shape"]:
        return self.counts > 0

    @property
    def segment_valid(self) -> Bool[Array, "segment"]:
        return np.arange(len(self.segments)) < self.offsets[-1]

    @property
    def owner(self) -> Int[Array, "segment"]:
        """The shape of each segment. Padding segments get the number of shapes."""
        xp = geometry.library(self.offsets)
        return xp.searchsorted(self.offsets[1:], xp.arange(len(self.segments)), side="right")


def shapes_of(parts: Sequence[Sequence[np.ndarray]], kind: Sequence[int] | np.ndarray | None = None) -> Shapes:
    """Stored shapes from lists of point arrays: one polyline per shape, or a polygon's closed rings."""
    runs = [np.concatenate([np.stack([line[:-1], line[1:]], axis=1) for line in lines]) for lines in parts]
    return Shapes(
        segments=np.concatenate([np.zeros((0, 2, 2)), *runs]),
        offsets=np.cumsum([0, *map(len, runs)], dtype=np.int32),
        kind=np.zeros(len(runs), np.int32) if kind is None else np.asarray(kind, np.int32),
    )


class Lanes(NamedTuple):
    """Lanes and lane connectors. `centre.kind` is a `Block`."""

    centre: Shapes
    outline: Shapes
    block: Int[Array, "lane"]
    speed_limit: Float[Array, "lane"]  # m/s, 0 if unknown
    successors: Int[Array, "lane link"]
    predecessors: Int[Array, "lane link"]
    left: Int[Array, "lane"]  # the neighbour that runs the same way
    right: Int[Array, "lane"]
    stop_line: Int[Array, "lane"]  # where traffic waits to enter this connector

    @property
    def is_connector(self) -> Bool[Array, "lane"]:
        return self.centre.kind == Block.CONNECTOR


class RoadMap(NamedTuple):
    lanes: Lanes
    blocks: Shapes  # polygons of side-by-side lanes, by `Block`
    areas: Shapes  # polygons, by `Area`
    road_edges: Shapes  # polylines of up to ten segments, with the road on their right
    markings: Shapes  # polylines, by `Marking`
    crossings: Shapes  # polygons
    stop_lines: Shapes  # polygons, by `Control`
    signs: Shapes  # one segment across the face of each sign or light, by `Control`

    def seen_from(self, frame: Float[Array, "3"]) -> "RoadMap":
        def move(node: Shapes | Array) -> Shapes | Array:
            if not isinstance(node, Shapes):
                return node
            return node._replace(segments=geometry.point_to_local(node.segments, frame))

        return jax.tree.map(move, self, is_leaf=lambda node: isinstance(node, Shapes))
