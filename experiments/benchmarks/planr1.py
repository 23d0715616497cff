"""Plan-R1's workloads: the `paper` network, with random weights, on full scenes.

A scene has 130 map elements with 1,120 segments, and 428 road-edge segments for the rewards.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np
import shapely

import planr1_jax
from common.eval import protocols
from common.mesh import data_mesh, over_scenes
from common.method import Method, Params
from common.roadmap import Shapes, shapes_of
from common.scene import Kind, Scene, View
from common.train.config import build_method
from experiments.benchmarks import town, workload
from experiments.benchmarks.workload import Workload
from planr1_jax.vocabulary import k_disk

_EDGE_SEGMENTS, _CROSSINGS, _OBSTACLES = 428, 5, 15


def full_scene(seed: int, view: View, agents: int) -> Scene:
    """The synthetic town with this many agents beside the ego, and with obstacles, crossings and road edges."""
    others = 3 * _OBSTACLES  # a third each of parked cars, pedestrians and cones
    view = dataclasses.replace(view, radius=200.0, objects=96, lanes=(144, 5120), blocks=(112, view.blocks[1]))
    scene = town.synthetic_scene(seed, view, vehicles=max(agents - 2 * _OBSTACLES, 13), others=others)
    centre = scene.map.lanes.centre
    road = shapely.multilinestrings(shapely.linestrings(centre.segments[centre.segment_valid])).buffer(2.2, 2)
    ring = shapely.orient_polygons(road, exterior_cw=True).exterior
    points = shapely.get_coordinates(ring.interpolate(np.linspace(0, 1, _EDGE_SEGMENTS + 1), normalized=True))
    edges = shapes_of([[points[first : first + 11]] for first in range(0, _EDGE_SEGMENTS, 10)])
    octagon = np.array([[0, -8], [0, -3], [0, 3], [0, 8], [3, 8], [3, 3], [3, -3], [3, -8], [0, -8]], float)
    crossings = shapes_of([[octagon + np.array([30.0 * place - 35, 5.0])] for place in range(_CROSSINGS)])
    return scene._replace(map=scene.map._replace(road_edges=_narrow(edges), crossings=_narrow(crossings)))


def _narrow(shapes: Shapes) -> Shapes:
    return shapes._replace(segments=shapes.segments.astype(np.float32))


@functools.cache
def paper_method(precision: str) -> tuple[Method, Params]:
    config = planr1_jax.default_config("paper")
    config.precision = precision or config.precision
    method = build_method(config)
    vocabulary = [k_disk(np.zeros((0, 3)), Kind(kind), config.model.tokens) for kind in range(3)]
    params = method.init(jax.random.key(0)) | {"vocabulary": np.stack(vocabulary)}
    return method, params | {"world": method.init(jax.random.key(1))["policy"]}


def _scenes(view: View, agents: int) -> list[Scene]:
    return [full_scene(seed, view, agents) for seed in range(workload.SCENES)]


def _training(place: int, batch: int, precision: str) -> Workload:
    method, params = paper_method(precision)
    stage = method.stages[place]
    params = {name: part for name, part in params.items() if name != "world" or stage.references}
    return workload.training(stage, params, _scenes(stage.view, 20), batch)


def pretrain(batch: int, precision: str) -> Workload:
    return _training(0, batch, precision)


def grpo(batch: int, precision: str) -> Workload:
    return _training(1, batch, precision)


def _over_scenes(function: Callable, view: View, batch: int, precision: str) -> Workload:
    mesh, scenes = data_mesh(batch, "--batch"), workload.batches(_scenes(view, 60), batch)
    params = jax.device_put(paper_method(precision)[1], jax.NamedSharding(mesh, jax.P()))
    return Workload(over_scenes(function, mesh), lambda call: (params, scenes(call)), batch)


def plan(batch: int, precision: str) -> Workload:
    method = paper_method(precision)[0]

    def once(params: Params, scene: Scene) -> object:
        return method.planner.plan(params, method.planner.init_state(), scene.observe(), jax.random.key(0))[0]

    return _over_scenes(once, method.view, batch, precision)


def episode(batch: int, precision: str) -> Workload:
    planner = paper_method(precision)[0].planner
    protocol = protocols.official("r_cls", batch, 10.0)

    def scored(params: Params, scene: Scene) -> object:
        return protocol.judge(scene, protocol.drive(planner, params | protocol.switches, scene)).scores

    return _over_scenes(scored, town.VIEW, batch, precision)
