import dataclasses
import functools

import chex
import jax
import numpy as np
import pytest

from common.rl.objective import log_probability
from planr1_jax.rollout import score_ego
from tests import builders
from tests.planr1_setup import busy_scene, micro

KEY = jax.random.key(3)


@functools.cache
def sampled(preset, **overrides):
    method, params = micro(preset, **overrides)
    return jax.jit(method.stages[1].prepare)(params, busy_scene(), KEY)


@pytest.mark.parametrize(("preset", "blocks"), [("small", 1), ("paper", 2)])
def test_cached_decoding_equals_one_teacher_forced_pass(preset, blocks):
    (method, params), group = micro(preset, **{"model.blocks": blocks}), sampled(preset, **{"model.blocks": blocks})
    start, rollout = group.start, jax.tree.map(lambda x: x[0], group.rollouts)

    @jax.jit
    def both(weights):
        network = method.planner.network(weights)
        nodes = jax.tree.map(lambda *parts: jax.numpy.concatenate(parts, 1)[:, :-1], start.history, rollout.nodes)
        context = network.encode(start.vocabulary, start.agents, start.elements)
        logits = network.logits(context, network.decode(context, nodes, network.empty_cache(context))[0], nodes)[:, 3:]
        return logits, score_ego(network, start, group.rollouts)[0]

    logits, scored = both(params["world"])
    expected = log_probability(np.where(rollout.allowed, logits[0], -np.inf), rollout.nodes.token[0])
    np.testing.assert_allclose(rollout.reference_log_prob, expected, atol=1e-4)
    np.testing.assert_allclose(scored, expected, atol=1e-4)
    np.testing.assert_array_equal(rollout.nodes.token[1:4], logits[1:4].argmax(axis=-1))


def test_the_ego_samples_among_its_top_k_and_the_group_differs():
    rollouts = sampled("paper", **{"model.blocks": 2}).rollouts
    tokens = rollouts.nodes.token[:, 0]
    assert (rollouts.allowed.sum(axis=-1) == 20).all()
    assert np.take_along_axis(rollouts.allowed, tokens[..., None], axis=-1).all()
    assert (tokens[0] != tokens[1]).any()


def test_replayed_traffic_follows_the_log():
    group, scene = sampled("small", **{"rl.traffic": "log"}), busy_scene()
    logged = scene.objects.pose[group.start.agents.source[:3], 25::5, :2]
    assert np.abs(group.rollouts.nodes.pose[:, 1:4, :, :2] - logged).max() < 0.5


@pytest.mark.parametrize(("preset", "stage"), [("paper", 0), ("small", 1)])
def test_padding_changes_no_loss(preset, stage):
    def terms(view, **room):
        method, params = micro(preset, **{"inputs.lanes": 28} | room)
        chosen = method.stages[stage]
        run = jax.jit(lambda params, scene: chosen.loss(params, chosen.prepare(params, scene, KEY), KEY))
        return run(params, busy_scene(view=view))

    tight = dataclasses.replace(builders.VIEW, objects=4, lanes=(28, 112), road_edges=(1, 4), crossings=(1, 4))
    room = {"inputs.agents": 7, "inputs.lanes": 32, "inputs.obstacles": 5}
    exact, padded = terms(tight, **{"inputs.agents": 3, "inputs.obstacles": 1}), terms(builders.VIEW, **room)
    for name, (total, count) in exact.items():
        assert count > 0
        np.testing.assert_allclose(padded[name], (total, count), rtol=1e-4, atol=1e-4, err_msg=name)


def test_bfloat16_gives_nearly_the_same_loss():
    def loss(precision):
        (method, _), params = micro(precision=precision), micro()[1]
        stage = method.stages[0]
        run = jax.jit(lambda params, scene: stage.loss(params, stage.prepare(params, scene, KEY), KEY))
        return float(run(params, busy_scene())["cross_entropy"][0])

    narrow, wide = loss("bfloat16"), loss("float32")
    assert narrow != wide
    assert narrow == pytest.approx(wide, rel=0.02)


def test_a_cap_on_map_neighbours_changes_nothing_or_says_so():
    def gradient(cap):
        method, params = micro("paper", **{"inputs.lanes": 28, "model.map_neighbours": cap})
        stage = method.stages[0]

        def loss(policy, scene):
            terms = stage.loss({"policy": policy}, stage.prepare(params, scene, KEY), KEY)
            return terms["cross_entropy"][0], terms["complete"][0]

        return jax.jit(jax.grad(loss, has_aux=True))(params["policy"], busy_scene())

    (uncapped, _), (roomy, covered), (_, crowded) = map(gradient, (0, 12, 3))
    chex.assert_trees_all_close(roomy, uncapped, atol=1e-4, rtol=1e-3)
    assert covered
    assert not crowded
