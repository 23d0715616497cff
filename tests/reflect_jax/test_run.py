import pytest

import reflect_jax
from common.train import run
from tests.reflect_setup import MICRO


def test_a_run_scores_the_edit_and_the_oracle_and_shows_its_cameras(cache_dir, tmp_path):
    config = reflect_jax.default_config("tiny")
    config.update_from_flattened_dict(MICRO | {"supervised.steps": 4, "reinforce.steps": 0, "decoder.layers": 1})
    config.data.sumo.update(train_networks=1, validation_networks=0, test_networks=1, seconds=30)
    config.data.cache_dir = str(cache_dir)
    config.eval.update(scenes=4, protocols=())
    scores = {name: each["mean"] for name, each in run.train(config, tmp_path)["stages"][0]["scores"].items()}
    assert scores["edit_gain"] == pytest.approx(scores["reward"] - scores["without_edit"], abs=1e-6)
    assert 0 < scores["reward"] <= scores["oracle_best_of_6"]
    report = (tmp_path / "report.html").read_text()
    assert all(
        shown in report for shown in ('<img class="views"', '"goal candidates"', '"name":"draft"', '"name":"edit"')
    )
