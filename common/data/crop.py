"""Cropping a stored map to the fixed shapes of a `View`. This runs once per training sample, in NumPy."""

from typing import NamedTuple

import numpy as np

from common.arrays import Bool, Float, Int
from common.roadmap import Lanes, RoadMap, Shapes
from common.scene import View

_LAYERS = ("areas", "road_edges", "markings", "crossings", "stop_lines", "signs")


class Crop(NamedTuple):
    map: RoadMap
    lanes: Int[np.ndarray, "kept"]  # the stored index of each lane
    new_block: Int[np.ndarray, "stored+1"]  # each stored block's index in the crop
    complete: bool


def pad(array: np.ndarray, length: int, fill: int = 0) -> np.ndarray:
    """`array` extended along its first axis, in 32 bits."""
    dtype = {"f": np.float32, "b": np.bool_}.get(array.dtype.kind, np.int32)
    padded: np.ndarray = np.full((length, *array.shape[1:]), fill, dtype)
    padded[: len(array)] = array
    return padded


def as_complex(points: Float[np.ndarray, "*shape 2"]) -> np.ndarray:
    """Points as x + iy, in which NumPy moves and turns them several times faster."""
    return np.ascontiguousarray(points, np.float64).view(np.complex128)[..., 0]


def as_points(numbers: np.ndarray) -> Float[np.ndarray, "... 2"]:
    return numbers[..., None].view(np.float64)


class _Layer:
    """Stored shapes with their bounding rectangles."""

    def __init__(self, shapes: Shapes) -> None:
        self.kind, self.starts, self.counts = shapes.kind, shapes.offsets[:-1], shapes.counts
        self.segments = as_complex(shapes.segments)
        low = np.minimum.reduceat(shapes.segments.min(axis=1), self.starts)
        high = np.maximum.reduceat(shapes.segments.max(axis=1), self.starts)
        self.middle, self.half = np.ascontiguousarray((low + high).T / 2), np.ascontiguousarray((high - low).T / 2)

    def gaps(self, points: Float[np.ndarray, "point 2"]) -> Float[np.ndarray, "shape"]:
        """The squared distance from each bounding rectangle to the nearest of `points`."""
        outside = np.maximum(np.abs(self.middle - points[..., None]) - self.half, 0.0) ** 2
        return (outside[:, 0] + outside[:, 1]).min(axis=0)

    def take(self, kept: Int[np.ndarray, "kept"], capacity: tuple[int, int], frame: Float[np.ndarray, "3"]) -> Shapes:
        counts = self.counts[kept] if capacity[1] else np.zeros(len(kept), np.int32)
        ends = pad(counts, capacity[0]).cumsum(dtype=np.int32)
        offsets = np.concatenate([np.zeros(1, np.int32), ends])
        rows = np.arange(offsets[-1]) + np.repeat(self.starts[kept] - offsets[: len(kept)], counts)
        local = (self.segments[rows] - complex(frame[0], frame[1])) * np.exp(-1j * frame[2])
        return Shapes(pad(as_points(local), capacity[1]), offsets, pad(self.kind[kept], capacity[0]))


def _fit(
    wanted: Bool[np.ndarray, "shape"], gaps: Float[np.ndarray, "shape"], limit: int, *budgets: tuple[_Layer, int]
) -> tuple[Int[np.ndarray, "kept"], bool]:
    """The nearest wanted shapes that fit `limit` and each layer's segment budget, in stored order; and if all did."""
    kept = np.flatnonzero(wanted)
    budgets = tuple((layer, budget) for layer, budget in budgets if budget)
    if len(kept) <= limit and all(layer.counts[kept].sum() <= budget for layer, budget in budgets):
        return kept, True
    kept = kept[np.argsort(gaps[kept], kind="stable")[:limit]]
    for layer, budget in budgets:
        kept = kept[layer.counts[kept].cumsum() <= budget]
    return np.sort(kept), limit == 0


def _renumbering(kept: Int[np.ndarray, "kept"], stored: int) -> Int[np.ndarray, "index"]:
    """Maps stored indices to cropped ones. The extra last entry maps -1 to itself."""
    new = np.full(stored + 1, -1, np.int32)
    new[kept] = np.arange(len(kept))
    return new


class MapCropper:
    """A stored map, indexed for cropping."""

    def __init__(self, road_map: RoadMap) -> None:
        self.map = road_map
        self._centre, self._outline = _Layer(road_map.lanes.centre), _Layer(road_map.lanes.outline)
        self._blocks = _Layer(road_map.blocks)
        self._layers = {name: _Layer(getattr(road_map, name)) for name in _LAYERS}
        self._block_lane = np.zeros(len(road_map.blocks.kind), np.int32)
        self._block_lane[road_map.lanes.block[::-1]] = np.arange(len(road_map.lanes.block))[::-1]

    def route_line(self, blocks: Int[np.ndarray, "block"]) -> np.ndarray:
        """The segments, as pairs of complex numbers, of one lane from each block."""
        lanes = self._block_lane[blocks]
        counts = self._centre.counts[lanes]
        rows = np.arange(counts.sum()) + np.repeat(self._centre.starts[lanes] - counts.cumsum() + counts, counts)
        return self._centre.segments[rows]

    def crop(self, view: View, frame: Float[np.ndarray, "3"], anchors: Float[np.ndarray, "anchor 2"]) -> Crop:
        """What lies within the view's radius of any anchor, in the frame `frame`. Lanes come by whole blocks."""
        layers, numbering, complete = {}, {}, True
        for name, layer in self._layers.items():
            capacity, kept = getattr(view, name), np.zeros(0, np.int32)
            if capacity[0]:
                gaps = layer.gaps(anchors)
                kept, fits = _fit(gaps <= view.radius**2, gaps, capacity[0], (layer, capacity[1]))
                complete &= fits
            layers[name], numbering[name] = layer.take(kept, capacity, frame), kept

        stored, gaps = self.map.lanes, self._blocks.gaps(anchors)
        blocks, blocks_fit = _fit(gaps <= view.radius**2, gaps, view.blocks[0], (self._blocks, view.blocks[1]))
        new_block = _renumbering(blocks, len(gaps))
        budgets = (self._centre, view.lanes[1]), (self._outline, view.lane_outlines)
        kept, lanes_fit = _fit(new_block[stored.block] >= 0, gaps[stored.block], view.lanes[0], *budgets)

        count, new_lane = view.lanes[0], _renumbering(kept, len(stored.block))
        new_stop_line = _renumbering(numbering["stop_lines"], len(self.map.stop_lines.kind))
        successors, successors_fit = _links(new_lane[stored.successors[kept]], count, view.links)
        predecessors, predecessors_fit = _links(new_lane[stored.predecessors[kept]], count, view.links)
        lanes = Lanes(
            centre=self._centre.take(kept, view.lanes, frame),
            outline=self._outline.take(kept, (count, view.lane_outlines), frame),
            block=pad(new_block[stored.block[kept]], count, -1),
            speed_limit=pad(stored.speed_limit[kept], count),
            successors=successors,
            predecessors=predecessors,
            left=pad(new_lane[stored.left[kept]], count, -1),
            right=pad(new_lane[stored.right[kept]], count, -1),
            stop_line=pad(new_stop_line[stored.stop_line[kept]], count, -1),
        )
        road_map = RoadMap(lanes=lanes, blocks=self._blocks.take(blocks, view.blocks, frame), **layers)
        complete &= blocks_fit and lanes_fit and successors_fit and predecessors_fit
        return Crop(road_map, kept, new_block, complete)


def _links(links: Int[np.ndarray, "kept stored"], lanes: int, width: int) -> tuple[Int[np.ndarray, "lane link"], bool]:
    """A link table in its padded shape, and whether every link fits. Links that leave the crop stay as gaps of -1."""
    table = np.full((lanes, width), -1, np.int32)
    table[: len(links), : links.shape[1]] = links[:, :width]
    return table, bool((links[:, width:] < 0).all())
