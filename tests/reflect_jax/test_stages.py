import math

import chex
import jax
import pytest

import reflect_jax
from common.data.loader import stack
from common.errors import InputError
from common.mesh import data_mesh
from common.train.config import build_method
from common.train.optimiser import Schedule
from common.train.step import abstract_state, initial_state, make_step
from tests.planr1_setup import busy_log
from tests.reflect_setup import micro, scene

KEY = jax.random.key(0)


def train(stage, params, steps, rate):
    """The mean of each term at each step, and the last parameters."""
    mesh, optimiser, means = data_mesh(1), Schedule(learning_rate=rate).optimiser(steps), []
    state = initial_state(stage, optimiser, params, mesh)
    step = make_step(stage, optimiser, mesh, state)
    for _ in range(steps):
        state, terms = step(state, stack([scene(busy_log(speed)) for speed in (4.0, 9.0)]), KEY)
        means.append({name: float(total / max(count, 1)) for name, (total, count) in terms.items()})
    return means, jax.device_get(state.params)


def test_supervision_lowers_every_loss_and_trains_the_vit():
    method, params = micro()
    means, after = train(method.stages[0], params, 200, 1e-2)
    for name in ("dlm", "goal", "sap", "field"):
        assert sum(each[name] for each in means[-20:]) < 0.8 * sum(each[name] for each in means[:20]), name
    assert abs(after["vision"]["patches"]["kernel"] - params["vision"]["patches"]["kernel"]).max() > 1e-3


def test_the_ratio_is_one_before_an_update_and_only_the_policy_moves():
    method, params = micro()
    means, after = train(method.stages[1], params, 3, 1e-2)
    assert all(each["ratio_gap"] < 1e-5 and each["complete"] == 1 and each["gradient_norm"] > 1e-4 for each in means)
    assert max(means[0]["kl"], means[0]["goal_kl"]) < 1e-6 < min(means[-1]["kl"], means[-1]["goal_kl"])
    chex.assert_trees_all_equal(*((each["vision"], each["reference"]) for each in (after, params)))


def test_the_paper_preset_has_the_published_sizes():
    params = jax.eval_shape(build_method(reflect_jax.default_config("paper")).planner.init, KEY)
    sizes = {name: sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(part)) / 1e6 for name, part in params.items()}
    assert sizes == pytest.approx({"vision": 86, "policy": 446}, abs=3)


@pytest.mark.parametrize("stage", [0, 1])
def test_the_paper_preset_lowers_each_step_for_a_gpu(stage):
    method = build_method(reflect_jax.default_config("paper"))
    params, stage = jax.eval_shape(method.planner.init, KEY), method.stages[stage]
    params |= dict.fromkeys(stage.references, params["policy"])
    mesh, optimiser = data_mesh(1), stage.optimiser(9)
    state = abstract_state(stage, optimiser, params, mesh)
    traced = make_step(stage, optimiser, mesh, state).trace(state, stack([scene()]), KEY)
    assert "bf16" in traced.lower(lowering_platforms=("cuda",)).as_text()
    chex.assert_trees_all_equal_shapes_and_dtypes(traced.out_info[0], state)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("grid.bins", (100, 64)),
        ("grid.first", (-3.0, -12.8)),
        ("model.merge", (3, 1, 1)),
        ("rig.width", 20),
        ("rl.credit", "all"),
        ("rl.goals", 1),
        ("serving.draft_rounds", 15),
        ("loss.sap", -1.0),
    ],
)
def test_a_field_out_of_range_is_named(field, value):
    with pytest.raises(InputError, match=field):
        micro(**{field: value})
