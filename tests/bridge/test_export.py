"""From a run's folder to a bundle."""

import json

import numpy as np
import pytest

from common.bridge import interface, runtime
from common.bridge.export import _resized, export, export_run
from common.bridge.fidelity import half_precision_changes
from common.errors import InputError
from common.train import run
from tests import maple_setup, toy_method
from tests.bridge import toy
from tests.experiments.test_commands import command, refusal


@pytest.fixture(scope="module")
def workdir(cache_dir, tmp_path_factory):
    config, folder = toy_method.get_config(), tmp_path_factory.mktemp("run")
    config.data.cache_dir, config.steps = str(cache_dir), 20
    config.method, config.eval.scenes = "tests.bridge.toy:build", 2
    run.train(config, folder)
    return folder


def test_the_command_exports_a_planner_from_outside_the_package(workdir, tmp_path):
    ended = command(tmp_path, "export", f"--workdir={workdir}", "--out=bundle", "--stage=first", "--scenes=3")
    assert "onnx: 3 of 3 plans" in ended.stdout, ended.stderr
    driver, stage = runtime.Runtime(tmp_path / "bundle"), json.loads((workdir / "result.json").read_text())["stages"][0]
    assert driver.bundle.manifest["origin"]["params_sha256"] == stage["params_sha256"]
    factor = run.load_run(workdir).params["first"]["policy"]["kernel"]
    poses = driver.plan({"ego.state": np.full((21, 11), 10.0)})["poses"]
    np.testing.assert_allclose(poses[:, 0], factor * 10 * 0.5 * np.arange(1, 17), rtol=1e-6)
    assert "HEIGHTxWIDTH" in refusal(tmp_path, "export", f"--workdir={workdir}", "--out=other", "--image_size=900")


@pytest.mark.parametrize("option", [{"stage": "third"}, {"precision": "int8"}, {"asd": True}, {"image_size": (9, 9)}])
def test_an_option_that_does_not_fit_the_run_is_refused(workdir, tmp_path, option):
    with pytest.raises(InputError, match=f"--{next(iter(option))} is"):
        export_run(workdir, tmp_path / "bundle", **option)
    assert not any(tmp_path.iterdir())


def test_an_image_size_is_refused_for_a_planner_that_senses_boxes():
    with pytest.raises(InputError, match="--image_size is 9x16"):
        _resized(toy.observation(), 9, 16)


def test_a_score_that_half_precision_changes_is_measured(workdir):
    score, changes = half_precision_changes(run.load_run(workdir), "pdms", 4)
    assert score["mean"] > 0
    assert changes["float16"]["mean"] == pytest.approx(0, abs=1e-5)
    assert abs(changes["bfloat16"]["mean"]) > 0.01


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_half_precision_from_cameras_of_another_size(tmp_path, precision, tensorrt):
    planner, params = toy.Seeing(precision), toy.seeing_params()
    observation = _resized(interface.sensed(planner)(maple_setup.traffic(2).observe()), 21, 50)
    reports = export(planner, params, [observation], tmp_path)
    assert ("onnx" in reports) == (precision == "float16")
    bundle = runtime.Bundle(tmp_path)
    assert all(0 < report["worst_m"] < bundle.manifest["tolerance"]["metres"] < 0.3 for report in reports.values())
    assert bundle.manifest["inputs"]["cameras.images"]["shape"] == [2, 3, 21, 50, 3]
    assert all(runtime.build_engine(tensorrt, bundle.file(f"programs/{name}.onnx")) for name in bundle.programs)
