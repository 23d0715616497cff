import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from common.arrays import StaticInt
from common.method import Plan
from common.scene import DT, Light, State
from common.score import nuplan
from common.sim import closed_loop
from common.sim.idm_planner import IDMPlanner
from common.sim.replay import Replay
from tests.builders import CAR, SPEED_LIMIT, mover
from tests.sim.crossroads import STEPS, scene_of

FRONT = 4.049


@dataclasses.dataclass(frozen=True)
class Cruise:
    """Straight on at 8 m/s. Its last pose, which is too late to matter much, encodes what it was shown."""

    def init_state(self):
        return jnp.int32(0)

    def plan(self, params, calls, observation, key):
        digest = sum(jnp.sin(jnp.float32(leaf)).sum() for leaf in jax.tree.leaves(observation))
        poses = jnp.zeros((16, 3)).at[:, 0].set(4.0 * np.arange(1, 17)).at[-1, 1].set(digest)
        return Plan(jnp.where(calls == params["nan_at"], jnp.nan, poses), StaticInt(5)), calls + 1


@dataclasses.dataclass(frozen=True)
class Recorder:
    """Plans like `Cruise`, and keeps each observation."""

    seen: list

    def init_state(self):
        return None

    def plan(self, params, state, observation, key):
        jax.debug.callback(self.seen.append, observation, ordered=True)
        return Plan(jnp.zeros((16, 3)).at[:, 0].set(4.0 * np.arange(1, 17)), StaticInt(5)), state


@functools.cache
def compiled(planner, every=5):
    return jax.jit(
        functools.partial(closed_loop.drive, planner, key=jax.random.key(0), reactive=False, replan_every=every)
    )


def cruise(scene, nan_at=-1):
    return jax.device_get(compiled(Cruise())({"nan_at": nan_at}, scene))


@pytest.mark.parametrize("every", [1, 4])
def test_replay_follows_the_log_and_holds_its_last_velocity(every):
    episode = compiled(Replay(), every)({}, scene_of(frames=91))
    np.testing.assert_allclose(episode.ego[:, State.X], np.arange(STEPS), atol=1e-2)
    np.testing.assert_allclose(episode.plans[:, 0, 0], np.arange(0, STEPS, every), atol=1e-3)
    np.testing.assert_array_equal(episode.valid, np.arange(STEPS) < 90)


def test_the_planner_runs_at_its_rate_and_sees_the_simulated_past_from_the_ego():
    seen, scene = [], scene_of(mover(30.0, 3.5, speed=2.0), red=range(10, 20))
    episode = closed_loop.drive(Recorder(seen), {}, scene, jax.random.key(0), reactive=False, replan_every=5)
    jax.effects_barrier()
    assert len(seen) == STEPS // 5
    x = np.concatenate([scene.ego.state[:20, State.X], episode.ego[:, State.X]])
    for step, observation in zip(range(0, STEPS, 5), seen, strict=True):
        here, times = x[step + 20], DT * np.arange(step - 20, step + 1)
        np.testing.assert_allclose(observation.ego.state[:, State.X], x[step : step + 21] - here, atol=1e-3)
        np.testing.assert_allclose(observation.objects.pose[0, :, 0], 30 + 2 * times - here, atol=1e-3)
        assert observation.map.lanes.centre.segments[0, 0, 0] == pytest.approx(-100 - here, abs=1e-3)
        assert (observation.lights == Light.RED).any() == (10 <= step < 20)
    assert episode.ego[-1, State.VX] == pytest.approx(8.0, abs=1e-2)


def test_the_future_changes_no_earlier_plan():
    scene = scene_of(mover(30.0, 3.5, speed=2.0))
    changed, cut = jax.tree.map(np.copy, scene), scene.present + 51
    changed.ego.state[scene.present + 1 :] = 7.0
    changed.lights[:, cut:] = Light.RED
    for field in changed.objects[:3]:
        field[:, cut:] = 1
    changed.objects.size[1:], changed.objects.kind[1:] = 2.0, 1  # objects that have yet to appear
    before, after = cruise(scene).plans, cruise(changed).plans
    np.testing.assert_array_equal(before[:11], after[:11])
    assert (before[11] != after[11]).any()


def test_a_nan_plan_scores_zero_and_spares_the_rest_of_its_batch():
    scenes = jax.tree.map(lambda *fields: np.stack(fields), scene_of(), scene_of(), scene_of(frames=91))
    episodes = jax.vmap(compiled(Cruise()))({"nan_at": np.array([3, -1, 18])}, scenes)
    np.testing.assert_array_equal(episodes.invalid, [True, False, False])  # the last comes after its log's end
    chex.assert_tree_all_finite(episodes)
    np.testing.assert_allclose(episodes.ego[1], cruise(scene_of()).ego, atol=1e-3)
    scores = nuplan.score(scene_of(), jax.tree.map(lambda field: field[0], episodes._replace(plans=None)))
    assert scores["score"] == 0 and scores["invalid"]


def test_a_replanning_interval_under_one_step_is_refused():
    with pytest.raises(ValueError, match="replan_every is 0"):
        closed_loop.drive(Replay(), {}, scene_of(), jax.random.key(0), reactive=False, replan_every=0)


def idm(*others, **options):
    return np.asarray(compiled(IDMPlanner())({}, scene_of(*others, **options)).ego)


def test_the_idm_planner_nears_the_speed_limit_past_a_car_in_the_next_lane():
    ego = idm(mover(30.0, 3.5), speed=5.0)
    assert 0.9 * SPEED_LIMIT < ego[-1, State.VX] < SPEED_LIMIT and abs(ego[:, State.Y]).max() < 1e-3


def test_the_idm_planner_stops_behind_a_standing_car():
    ego = idm(mover(45.0), speed=8.0)
    assert 0 < 45 - CAR[0] / 2 - ego[:, State.X].max() - FRONT < 3 and abs(ego[-1, State.VX]) < 0.2


def test_the_idm_planner_waits_at_red_and_goes_at_green():
    ego = idm(speed=8.0, red=range(110))
    assert 44 < ego[110, State.X] + FRONT < 50 < ego[-1, State.X] + FRONT


def test_one_program_serves_replayed_and_reactive_traffic():
    scene = scene_of(mover(-20.0, speed=12.0), speed=5.0)

    def follower(reactive):
        return closed_loop.drive(Replay(), {}, scene, jax.random.key(0), reactive=reactive).objects.pose[0, :, 0]

    either = jax.jit(follower)
    np.testing.assert_allclose(either(np.array(False)), -20.0 + 12.0 * DT * np.arange(STEPS), atol=1e-3)
    assert (either(np.array(True)) < 5.0 * DT * np.arange(STEPS) - 1.0).all()
