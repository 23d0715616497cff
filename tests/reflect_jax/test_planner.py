import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import pdist

from common import geometry
from common.scene import Command
from common.sim import closed_loop
from reflect_jax import alternating, goals
from reflect_jax.planner import predictor
from reflect_jax.settings import MASK
from tests.planr1_setup import busy_log
from tests.reflect_setup import micro, scene

KEY = jax.random.key(0)
RADIUS, SPEED = 15.0, 6.0


@pytest.mark.parametrize("fields", [{}, {"model.geometric": False, "decoder.expert_width": 0}])
def test_cached_logits_equal_uncached_and_goals_are_distinct(fields):
    method, params = micro(**fields)
    planner, tokens = method.planner, np.random.default_rng(0).integers(MASK, 64, (3, 16))
    tokens[0, :14] = MASK

    @jax.jit
    def passes(observation):
        network, context = planner.prefill(params, planner.sense(observation))
        both = [predictor(network, each)(tokens) for each in (context, context._replace(cache=None))]
        return *both, goals.decide(network, context, 4)

    cached, uncached, candidates = passes(scene().observe())
    np.testing.assert_allclose(cached, uncached, atol=1e-4)
    np.testing.assert_allclose(np.exp(cached)[:, 1::2, :64].sum(axis=-1), 1, atol=1e-5)
    assert candidates.valid.all()
    assert pdist(planner.grid.decode(candidates.tokens // 8 * 8)[:, 0]).min() > 1.2


def test_a_plan_depends_on_pixels_but_not_on_boxes_or_the_future():
    method, params = micro()
    planner, present = method.planner, scene()

    @jax.jit
    def prefix(scene):
        return planner.prefill(params, planner.sense(scene.observe()))[1].prefix

    later = np.arange(present.ego.valid.shape[0])[:, None] > present.present
    scramble = {"ego": present.ego._replace(state=present.ego.state + 9 * later)}
    scramble["objects"] = present.objects._replace(pose=present.objects.pose + 9 * later)
    empty = present.objects._replace(valid=np.zeros_like(present.objects.valid))
    filmed = present._replace(cameras=jax.jit(planner.sense)(present.observe()).cameras)
    np.testing.assert_array_equal(prefix(present._replace(**jax.tree.map(_narrow, scramble))), prefix(present))
    assert abs(prefix(present._replace(objects=empty)) - prefix(present)).max() > 1e-3
    np.testing.assert_allclose(prefix(filmed._replace(objects=empty)), prefix(present), atol=1e-5)


def _narrow(array):
    return array.astype(np.float32) if array.dtype == np.float64 else array


def circling(clock):
    """The observation of an ego on a circle, and its true path for the next 4 s."""

    def poses(seconds):
        angle = SPEED / RADIUS * seconds
        return np.float32(np.column_stack([RADIUS * np.sin(angle), RADIUS * (1 - np.cos(angle)), angle]))

    observation = scene().observe()
    state = np.column_stack([poses(0.1 * np.arange(-20, 1)), observation.ego.state[:, 3:]])
    return observation._replace(ego=observation.ego._replace(state=state), clock=clock), poses(0.5 * np.arange(1, 9))[
        :, :2
    ]


@pytest.mark.parametrize("gap", [1, 3, 5])
def test_a_carried_plan_stays_on_its_turn(gap):
    observation, path = circling(7 + gap)
    memory = alternating.Memory(path, np.int32(7), np.int32(Command.STRAIGHT), np.True_)
    carried, usable = alternating.carry_over(memory, observation)
    assert usable
    np.testing.assert_allclose(carried[:7], path[:7], atol=0.08)  # the sag of a 3 m chord
    assert geometry.norm(carried[7] - path[7]) < 0.65  # the tail goes straight on


def test_each_fall_back_forces_a_full_frame():
    observation, path = circling(12)
    memory = alternating.Memory(path, np.int32(7), np.int32(Command.STRAIGHT), np.True_)
    faults = {"clock": np.int32(6)}, {"clock": np.int32(12)}, {"clock": np.int32(40)}, {"full": np.False_}
    faults += {"command": np.int32(Command.LEFT)}, {"waypoints": 1.4 * path}
    for fault in faults:
        assert not alternating.carry_over(memory._replace(**fault), observation)[1], fault
    assert not alternating.carry_over(alternating.nothing(), observation._replace(clock=1))[1]


def test_frames_alternate_and_a_new_episode_starts_afresh():
    method, params = micro(**{"serving.asd": True})
    plan = jax.jit(lambda state, clock, seen: method.planner.plan(params, state, seen._replace(clock=clock), KEY))
    observation, state, kinds, plans = scene().observe(), method.planner.init_state(), [], []
    for clock in (0, 1, 2, 0):
        planned, state = plan(state, np.int32(clock), observation)
        kinds.append(bool(state.full))
        plans.append(np.array(planned.poses))
    assert kinds == [True, False, True, True]
    assert (plans[0] != plans[1]).any()
    np.testing.assert_array_equal(plans[0], plans[3])
    broken = observation._replace(ego=observation.ego._replace(state=observation.ego.state * np.float32(np.nan)))
    assert np.isnan(plan(state, np.int32(5), broken)[0].poses).all()


@dataclasses.dataclass(frozen=True)
class ClockWatcher:
    def init_state(self):
        return None

    def plan(self, params, state, observation, key):
        plan = micro()[0].planner.plan(params, state, observation, key)[0]
        return plan._replace(poses=plan.poses.at[-1, 0].set(1000.0 + observation.clock)), state


def test_the_closed_loop_drives_by_camera_and_tells_the_time():
    drive = jax.jit(lambda s: closed_loop.drive(ClockWatcher(), micro()[1], s, KEY, reactive=False, replan_every=20))
    episode = drive(scene(busy_log()))
    told = geometry.to_local(episode.plans[:, -1], jnp.asarray(episode.ego[::20, :3]))[:, 0] - 1000
    np.testing.assert_allclose(told, [0, 20, 40, 60], atol=0.01)
    assert not episode.invalid
