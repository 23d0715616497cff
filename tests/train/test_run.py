import json

import jax.numpy as jnp
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from common.errors import InputError
from common.train import run
from tests import toy_method
from tests.train.pod import LONG


@pytest.fixture
def config(cache_dir):
    config = toy_method.get_config()
    config.data.cache_dir = str(cache_dir)
    return config


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_learns_and_writes_its_results(config, tmp_path):
    result = run.train(config, tmp_path)
    assert result == json.loads((tmp_path / "result.json").read_text())
    first, second = result["stages"]
    gain = second["scores"]["reward"]["mean"] - first["scores"]["reward"]["mean"]
    assert second["gains"]["reward"] == {"mean": pytest.approx(gain), "low": None, "high": None}
    assert gain > 0.1
    assert "gains" not in first
    assert (first["steps"], first["resumed_at"], result["data"]["eval_scenes"]) == (40, [], 10)
    assert len((tmp_path / "reward.csv").read_text().splitlines()) == 21
    logged = EventAccumulator(str(tmp_path / "events/first")).Reload().Scalars("error")
    assert [event.step for event in logged] == list(range(1, 41)) and logged[-1].value < logged[0].value
    params = run.load_run(tmp_path).params
    assert params["second"]["frozen"] == params["first"]["policy"] != params["second"]["policy"]
    assert run.train(config, tmp_path) == result


@pytest.mark.skipif(not LONG, reason="DRIVEJAX_TEST_LONG is not set")
def test_post_processing_is_scored_by_the_official_protocols_alone(config, tmp_path):
    config.eval.update(refine=True, protocols=("pdms",))
    *_, plain, refined = run.train(config, tmp_path)["stages"]
    assert (plain["name"], refined["name"]) == ("second", "second*")
    assert "reward" in plain["scores"] and "reward" not in refined["scores"] and "pdms" in refined["gains"]


def test_kept_scores_do_not_outlive_an_edit_to_the_planner(config, tmp_path, monkeypatch):
    before = run.train(config, tmp_path)["stages"][1]
    run.train(config, tmp_path)
    assert len(list((tmp_path / "scores").iterdir())) == 2
    monkeypatch.setattr(toy_method, "drive", lambda params, scene: jnp.zeros((16, 3)))
    after = run.train(config, tmp_path)["stages"][1]
    assert after["params_sha256"] == before["params_sha256"]
    assert after["scores"]["reward"]["mean"] < before["scores"]["reward"]["mean"]


def test_a_folder_from_another_config_is_refused_and_kept(config, tmp_path):
    run.train(config, tmp_path)
    before, config.seed = files(tmp_path), 1
    with pytest.raises(InputError, match="another config: seed is 0 there and 1 here"):
        run.train(config, tmp_path)
    assert files(tmp_path) == before


def test_a_folder_of_other_files_is_refused(config, tmp_path):
    (tmp_path / "result.json").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        run.train(config, tmp_path)
    assert files(tmp_path) == {tmp_path / "result.json": b"mine"}


def test_a_diverged_stage_stops_before_it_is_saved(config, tmp_path):
    config.rate = 1e30
    with pytest.raises(InputError, match="second diverged"):
        run.train(config, tmp_path)
    assert list(run.load_run(tmp_path).params) == ["first"]


def test_a_later_run_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="run format 99"):
        run.load_run(tmp_path)
