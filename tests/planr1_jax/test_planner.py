import functools

import jax
import numpy as np
import pytest

import planr1_jax
from common import geometry
from common.train.config import build_method
from planr1_jax.rollout import prefill
from tests import builders
from tests.planr1_setup import busy_log, busy_scene, micro

presets = pytest.mark.parametrize("preset", ["small", "paper"])


@functools.cache
def planning(preset):
    """The plan and, since a random network's choices hardly vary, the logits of its first token."""
    method, params = micro(preset)

    def plan(params, scene):
        planner, observation = method.planner, scene.observe()
        start = planner.start(params["vocabulary"], observation, 4)
        logits = prefill(planner.network(params["policy"]), start, ego_only=True)[1].logits
        return jax.numpy.append(planner.plan(params, None, observation, jax.random.key(0))[0].poses, logits)

    return functools.partial(jax.jit(plan), params)


def test_the_paper_network_has_the_published_size():
    method = build_method(planr1_jax.default_config("paper"))
    assert sum(x.size for x in jax.tree.leaves(jax.eval_shape(method.init, jax.random.key(0)))) == 5_036_288


@presets
def test_a_plan_does_not_depend_on_the_future(preset):
    log, random = busy_log(), np.random.default_rng(0)
    future = np.tile(np.arange(101) > 20, len(log.first))
    overwritten = log._replace(
        pose=np.where(future[:, None], random.normal(scale=30, size=log.pose.shape), log.pose),
        velocity=np.where(future[:, None], 7.0, log.velocity),
        valid=~future | (random.uniform(size=len(future)) < 0.5),
    )
    np.testing.assert_array_equal(planning(preset)(busy_scene(overwritten)), planning(preset)(busy_scene(log)))


@presets
def test_a_plan_depends_on_the_past(preset):
    assert np.abs(planning(preset)(busy_scene(busy_log(3.0))) - planning(preset)(busy_scene())).max() > 0.01


@presets
@pytest.mark.parametrize("angle", [0.7, 2.0, -3.1])
def test_a_plan_does_not_depend_on_the_worlds_frame(preset, angle):
    log, frame = busy_log(), np.array([1e6, -1e6, angle])
    moved = log._replace(pose=geometry.to_local(log.pose, frame), velocity=geometry.rotate(log.velocity, -frame[2]))
    scene = busy_scene(moved, builders.straight_road().seen_from(frame))
    np.testing.assert_allclose(planning(preset)(scene), planning(preset)(busy_scene()), atol=1e-4)


def test_a_rollout_starts_from_the_true_poses_and_has_no_junk_tokens():
    (method, params), log = micro(), busy_log()
    log.valid[101 : 101 + 9] = False  # the leader appears 1.1 s ago
    log.valid[202 : 202 + 19] = False  # the car behind appears 0.1 s ago
    scene = busy_scene(log)
    start = jax.jit(lambda scene: method.planner.start(params["vocabulary"], scene.observe(), 4))(scene)
    rows = [1 + int(np.argmin(abs(start.history.pose[1:4, -1, 0] - x))) for x in (24.3, -9.2)]
    np.testing.assert_array_equal(start.history.valid[np.array(rows)], [[0, 0, 1, 1], [0, 0, 0, 1]])
    np.testing.assert_allclose(start.history.pose[0, -1], 0, atol=1e-6)
    np.testing.assert_allclose(start.history.pose[1:4, -1], scene.objects.pose[start.agents.source[:3], 20], atol=1e-5)
