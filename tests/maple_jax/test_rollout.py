import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from common.scene import State
from maple_jax import agents
from maple_jax.pretraining import Pretraining
from maple_jax.rollout import imagine, replay
from maple_jax.settings import TeachingSettings
from tests import jaxprs
from tests.maple_setup import VECTOR, micro, traffic

KEY, QUIET = jax.random.key(0), np.zeros((4, 9, 8), np.float32)


@jax.jit
def play(params, scene, noise):
    planner = micro(**VECTOR)[0].planner
    network = planner.network(params)
    context = network.context(planner.perceive(params, scene.observe())[0])
    made = imagine(network, context, network.pool.team(context.command, np.arange(8) % 3), noise)
    return made, replay(network, context, made.states), network.present(context)


def without_posterior(params):
    return jax.tree.map_with_path(lambda path, x: x * np.nan if "posterior" in str(path) else x, params)


def test_the_egos_action_changes_the_others_next_step_but_not_this_one():
    params, pushed = micro(**VECTOR)[1], QUIET.copy()
    pushed[0, 0] = 2.0
    before, after = (play(params, traffic(3), noise)[0].states.pose for noise in (QUIET, pushed))
    changed = abs(after - before).max(axis=-1) > 1e-6
    assert changed[1, :4].tolist() == [True, False, False, False]
    assert changed[2, :4].all()


def test_a_replay_and_the_single_pass_give_the_rollouts_hidden_states():
    made, replayed, first = play(micro(**VECTOR)[1], traffic(12), QUIET + 1)
    np.testing.assert_allclose(replayed, made.hidden, atol=1e-5)
    np.testing.assert_allclose(first, made.hidden[0], atol=1e-5)


def test_empty_slots_reach_nobody():
    params, noisy = micro(**VECTOR)[1], QUIET.copy()
    noisy[:, 3:] = 3.0
    quiet, loud = (play(params, traffic(2), noise)[0] for noise in (QUIET, noisy))
    np.testing.assert_array_equal(quiet.hidden[:, :3], loud.hidden[:, :3])


@functools.cache
def imitate():
    stage = micro(**VECTOR)[0].stages[1]
    return jax.jit(lambda params, scene: stage.loss(params, stage.prepare(params, scene, KEY), KEY))


def test_the_posterior_feeds_only_its_own_losses():
    params = micro(**VECTOR)[1]
    chex.assert_trees_all_equal(*(play(each, traffic(3), QUIET + 1) for each in (params, without_posterior(params))))
    terms = imitate()(without_posterior(params), traffic(3))
    assert {name for name, (total, _) in terms.items() if np.isnan(total)} == {"vae", "regression", "latent_spread"}


@pytest.mark.parametrize(("neighbours", "reactive"), [(0, 0), (1, 1), (12, 8)])
def test_any_number_of_neighbours_can_be_imitated(neighbours, reactive):
    terms = imitate()(micro(**VECTOR)[1], traffic(neighbours))
    chex.assert_tree_all_finite(terms)
    assert terms["reactive_agents"][0] == terms["style"][1] == reactive
    assert (terms["background"][1] > 0) == (neighbours > 8)


def test_teacher_forcing_keeps_a_rollout_on_its_log():
    params = micro(**VECTOR)[1]
    forced = imitate()(params | {"progress": jnp.asarray(0.0)}, traffic(0))
    assert forced["regression"][1] == (8 + 3) * 6 and forced["boundary"][1] == 4 * 6  # the first plan weighs 8


def test_a_faster_start_has_a_past_to_match():
    lesson = jax.jit(Pretraining(micro(**VECTOR)[0].planner, TeachingSettings()).lesson)
    for offset, speed in (2.0, 12.0), (-15.0, 0.0):
        state = lesson(traffic(0), np.float32([0, 0, offset])).sensed.ego.state
        np.testing.assert_allclose([state[-1, State.VX], -state[-6, State.X] / 0.5], speed, atol=1e-4)


@pytest.mark.parametrize(("reactive", "backbone"), [(8, True), (0, False)])
def test_a_group_differs_and_starts_on_policy(reactive, backbone):
    method, params = micro(**VECTOR, **{"rollout.reactive": reactive, "rl.credit": "team", "rl.backbone": backbone})
    stage = method.stages[2]

    @jax.jit
    def sample(scene):
        group = stage.prepare(params, scene, KEY)
        return group, stage.loss(params, group, KEY)

    for neighbours in 0, 1, 12:
        group, terms = sample(traffic(neighbours))
        chex.assert_tree_all_finite(terms)
        assert abs(group.states.pose[0, -1, 0] - group.states.pose[1, -1, 0]).max() > 0.01
        assert group.counted[:, 0, 0].sum() == (1 + min(neighbours, 8) if reactive else 4)
        assert terms["ratio_gap"][0] / terms["ratio_gap"][1] < 1e-4 and terms["kl"][0] < 1e-6
    assert abs(group.advantage[0].sum()) < 1e-5 < abs(group.advantage[0, 0])


def test_inference_makes_one_pass_whatever_the_rollout():
    def program(steps):
        method, params = micro(**VECTOR, **{"rollout.steps": steps})
        return jax.make_jaxpr(method.planner.plan)(params, None, traffic(3).observe(), KEY).jaxpr

    def products(jaxpr):
        return [each.outvars[0].aval.shape for each in jaxprs.equations(jaxpr) if each.primitive.name == "dot_general"]

    long = program(8)
    assert products(long) == products(program(1))
    loops = [each for each in jaxprs.equations(long) if each.primitive.name in ("scan", "while")]
    assert not any(products(inner) for loop in loops for inner in jax.extend.core.jaxprs_in_params(loop.params))


def test_states_are_computed_from_the_executed_waypoints():
    start = agents.States(np.float32([[1, 2, np.pi / 2]] * 2), np.float32([10, 1]), np.zeros(2, np.float32))
    seconds = np.arange(1, 7) / 2
    plans = np.float32([np.outer(10 * seconds - seconds**2, [1, 0]), np.outer(-seconds, [1, 0.1])])
    moved = agents.execute(start, plans, 1)
    np.testing.assert_allclose(moved.pose, [[1, 6.75, np.pi / 2], [1, 2, np.pi / 2]], atol=1e-5)
    np.testing.assert_allclose([moved.speed, moved.acceleration], [[9, 0], [-2, -2]], atol=1e-5)
