"""Fitting a view's capacities to the data: large enough to drop nothing, and no larger, since padding costs time."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from common.roadmap import RoadMap, Shapes
from common.scene import Scene, View

_LAYERS = [name for name in RoadMap._fields if name != "lanes"]
_DOUBLINGS = 8


def _capacities(view: View) -> np.ndarray:
    pairs = [getattr(view, name) for name in ("lanes", *_LAYERS)]
    return np.array([view.objects, view.links, view.route, view.lane_outlines, *np.ravel(pairs)])


def _resized(view: View, capacities: np.ndarray) -> View:
    objects, links, route, outlines, *pairs = capacities.tolist()
    layers: dict[str, Any] = dict(zip(("lanes", *_LAYERS), zip(pairs[::2], pairs[1::2], strict=True), strict=True))
    return dataclasses.replace(view, objects=objects, links=links, route=route, lane_outlines=outlines, **layers)


def _used(scene: Scene) -> np.ndarray:
    def of(shapes: Shapes) -> list[np.integer]:
        return [shapes.valid.sum(), shapes.offsets[-1]]

    lanes, layers = scene.map.lanes, {name: of(getattr(scene.map, name)) for name in _LAYERS}
    layers["blocks"][0] = lanes.block.max(initial=-1) + 1
    linked = ((lanes.successors >= 0) | (lanes.predecessors >= 0)).any(axis=0)
    links = np.flatnonzero(linked).max(initial=0) + 1
    objects, route = scene.objects.valid.any(axis=1).sum(), (scene.route.blocks >= 0).sum()
    return np.array(
        [objects, links, route, lanes.outline.offsets[-1], *of(lanes.centre), *np.ravel([*layers.values()])]
    )


def roomy(view: View, cut: Callable[[View], Scene]) -> tuple[View, Scene]:
    """`view` with its capacities doubled until the scene fits them, and that scene."""
    scene = cut(view)
    for _ in range(_DOUBLINGS):
        if scene.complete:
            break
        view = _resized(view, 2 * _capacities(view))
        scene = cut(view)
    return view, scene


def fit_view(view: View, rows: Iterable[int], cut: Callable[[int, View], Scene]) -> View:
    """`view` with the capacities that these rows need. Layers that it leaves out stay out."""
    trial, most = view, np.zeros_like(_capacities(view))
    for row in rows:
        trial, scene = roomy(trial, functools.partial(cut, row))
        most = np.maximum(most, _used(scene))
    rounded = np.maximum(-(-most // 16), 1) * 16  # whole vectors, and fewer shapes to compile
    rounded[1] = most[1]
    return _resized(view, rounded * (_capacities(view) > 0))
