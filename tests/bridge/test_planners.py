"""Each method at its smallest, with random weights, through the same export and check as a trained run."""

import dataclasses

import jax
import numpy as np
import onnx
import pytest

from common.bridge import interface, runtime
from common.bridge.export import export
from tests import maple_setup, planr1_setup, reflect_setup


def planr1():
    """`token_geometry` makes random plans depend on the scene, and a large head makes them depend on the network."""
    fields = {"model.map_neighbours": 8, "model.hops": 1, "model.token_geometry": True, "serving.horizon": 8}
    method, params = planr1_setup.micro("paper", **fields, **{"inputs.crossings": 0, "inputs.road_edges": 0})
    head = jax.tree.map(lambda each: 6 * each, params["policy"]["head"]["last"])
    policy = params["policy"] | {"head": params["policy"]["head"] | {"last": head}}
    params = {"vocabulary": params["vocabulary"], "policy": policy}
    return method.planner, params, [planr1_setup.busy_scene(planr1_setup.busy_log(speed)) for speed in (9.3, 4.1)]


def reflect():
    """Seven layers are looped over, as at full size."""
    method, params = reflect_setup.micro(**{"serving.asd": True, "decoder.layers": 7, "vit.layers": 1})
    return method.planner, params, [reflect_setup.scene(planr1_setup.busy_log(speed)) for speed in (9.3, 4.1)]


def maple():
    method, params = maple_setup.micro()
    scenes = [maple_setup.traffic(2), maple_setup.traffic(9)]
    scenes[1] = scenes[1]._replace(ego=scenes[1].ego._replace(state=scenes[1].ego.state / 2))
    return dataclasses.replace(method.planner, controller="simlingo"), params, scenes


@pytest.fixture(scope="module", params=[planr1, reflect, maple])
def exported(request, tmp_path_factory):
    (planner, params, scenes), folder = request.param(), tmp_path_factory.mktemp("bundle")
    observations = list(map(interface.sensed(planner), (scene.observe() for scene in scenes)))
    return request.param, folder, export(planner, params, observations, folder)


def test_both_back_ends_give_jax_s_plans(exported):
    _, folder, reports = exported
    assert list(reports) == ["torch", "onnx"]
    assert all(report["worst_m"] < 1e-3 for report in reports.values())
    references = runtime.Bundle(folder).references()
    assert np.abs(references[0][1] - references[-1][1]).max() > 0.1
    assert np.linalg.norm(np.diff(references[0][1][:, :2], axis=0), axis=1).std() > 0.01


def test_cameras_alone_are_asked_for_and_frames_alternate(exported):
    method, folder, _ = exported
    driver, kinds = runtime.Runtime(folder, "onnx"), []
    inputs = driver.bundle.manifest["inputs"]
    assert any(name.startswith(("map", "objects")) for name in inputs) == (method is planr1)
    assert all("meaning" in each for each in inputs.values())
    first, second = (each[0] for each in driver.bundle.references()[:2])
    for observation in first, second, second, first, None, second:
        driver.reset() if observation is None else kinds.append(driver.plan(observation) and driver.frame)
    assert kinds == ["frame_0", "frame_1" if method is reflect else "frame_0", *["frame_0"] * 3]


def test_tensorrt_builds_every_graph(exported, tensorrt):
    bundle = runtime.Bundle(exported[1])
    for name in bundle.programs:
        path = bundle.file(f"programs/{name}.onnx")
        assert {each.domain: each.version for each in onnx.load(path).opset_import} == {"": 20}
        assert runtime.build_engine(tensorrt, path)
