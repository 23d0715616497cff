import math

import chex
import jax
import numpy as np
import pytest

import maple_jax
from common.data.loader import stack
from common.errors import InputError
from common.mesh import data_mesh
from common.train import run
from common.train.config import build_method
from common.train.step import abstract_state, make_step
from tests.maple_setup import config_of, micro, traffic

KEY = jax.random.key(0)


def test_a_plan_comes_from_the_images_and_the_past_alone():
    (method, params), scene = micro(**{"serving.controller": "simlingo"}), traffic(3)
    plan = jax.jit(lambda scene: method.planner.plan(params, None, scene.observe(), KEY)[0])
    later = np.arange(scene.objects.valid.shape[1])[:, None] > scene.present
    rewritten = scene._replace(objects=scene.objects._replace(pose=np.where(later, 0, scene.objects.pose)))
    chex.assert_trees_all_equal(plan(scene), plan(rewritten))
    assert (plan(scene).path != plan(traffic(0)).path).any()
    assert plan(scene).poses.shape == (6, 3) and plan(scene).path.shape == (20, 2)
    sensed = jax.eval_shape(method.planner.sense, scene.observe())
    assert sensed.cameras.images.shape[:2] == (2, 6) and not sensed.objects.pose.size + sensed.map.lanes.block.size


def test_the_paper_preset_has_the_published_sizes_and_a_frozen_language_model():
    method = build_method(maple_jax.default_config("paper"))
    params = jax.eval_shape(method.planner.init, KEY)
    sizes = {name: sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(part)) / 1e6 for name, part in params.items()}
    assert sizes["language"] == pytest.approx(1310, abs=1) and sizes["vision"] == pytest.approx(305, abs=1)
    assert all("language" not in stage.trainable for stage in method.stages)
    assert list(params["policy"]["decoder"]["layers"]) == ["lora"]


@pytest.mark.parametrize("stage", [0, 1, 2])
def test_the_paper_preset_lowers_each_step_for_a_gpu(stage):
    method = build_method(maple_jax.default_config("paper"))
    params, stage = jax.eval_shape(method.planner.init, KEY), method.stages[stage]
    params |= dict.fromkeys(stage.references, params["policy"])
    params["styles"] = {"centres": np.ones((8, 6), np.float32), "spread": np.ones(6, np.float32)}
    mesh, optimiser = data_mesh(1), stage.optimiser(9)
    state = abstract_state(stage, optimiser, params, mesh)
    traced = make_step(stage, optimiser, mesh, state).trace(state, stack([traffic(3)]), KEY)
    assert "bf16" in traced.lower(lowering_platforms=("cuda",)).as_text()
    chex.assert_trees_all_equal_shapes_and_dtypes(traced.out_info[0], state)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("perception.merge", (3, 1, 1)),
        ("perception.objects", 25),
        ("perception.threshold", 1.0),
        ("rollout.executed", 6),
        ("rollout.reactive", -1),
        ("rl.group", 1),
        ("rl.credit", "all"),
        ("serving.controller", "pid"),
    ],
)
def test_a_bad_field_is_named(field, value):
    with pytest.raises(InputError, match=field):
        build_method(config_of(**{field: value}))


def test_a_run_trains_three_stages_from_cameras_and_reports_the_styles(cache_dir, tmp_path):
    config = config_of(**{f"{stage}.steps": 2 for stage in ("pretrain", "imitate", "reinforce")})
    config.data.sumo.update(train_networks=1, validation_networks=0, test_networks=1, seconds=30)
    config.data.cache_dir, config.checkpoints = str(cache_dir), 1
    config.eval.update(scenes=4, protocols=())
    config.rl.update(hard_share=0.5, screened=8)
    first, _, last = run.train(config, tmp_path)["stages"]
    assert first["steps"] == 2 and "scores" not in first
    assert {"reward", "detection_f1", "map_f1", "style_distance", "style 2/jerk"} <= set(last["gains"])
    _, before, after = run.load_run(tmp_path).params.values()
    chex.assert_trees_all_equal([before["perception"], before["policy"]], [after["perception"], after["reference"]])
    priors = [each["policy"]["pool"]["vaes"]["prior"]["last"]["kernel"][0] for each in (before, after)]
    assert (priors[0] != priors[1]).any()
    report = (tmp_path / "report.html").read_text()
    assert all(shown in report for shown in ('<img class="views"', '"imagined agents"', "<th>style 2</th>"))
