import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from common.arrays import StaticInt
from common.method import Plan
from common.scene import Light
from common.sim import pdm_closed
from common.sim.pdm_refine import Refined
from tests.builders import SPEED_LIMIT, mover, scene_of
from tests.jaxprs import assert_highest_precision

FRONT, HALF_CAR, KEY = 4.049, 2.588, jax.random.key(0)
TIMES = 0.5 * np.arange(1, 13)


@dataclasses.dataclass(frozen=True)
class Straight:
    """Six seconds straight on at the speed in its parameters. It counts its calls."""

    def init_state(self):
        return jnp.int32(0)

    def plan(self, params, state, observation, key):
        return Plan(jnp.outer(params["speed"] * TIMES, jnp.array([1.0, 0.0, 0.0])), StaticInt(5)), state + 1


PDM, REFINED = pdm_closed.PDMClosed(), Refined(Straight())
pdm_plan, refined_plan = jax.jit(PDM.plan), jax.jit(REFINED.plan)


def planned(scene, state=None):
    plan, state = pdm_plan({}, state or PDM.init_state(), scene.observe(), KEY)
    return np.asarray(plan.poses), state


def refined(scene, speed, calls=8):
    state = REFINED.init_state()._replace(calls=jnp.int32(calls))
    plan, state = refined_plan({"speed": np.float32(speed)}, state, scene.observe(), KEY)
    assert (state.planner, state.calls) == (1, calls + 1)
    return np.asarray(plan.poses)


def with_light(scene, lane, light=Light.RED):
    scene.lights[lane] = light
    return scene


def test_it_drives_up_to_the_limit_on_the_centreline():
    poses = planned(scene_of())[0]
    assert poses.shape == (80, 3) and abs(poses[:, 1:]).max() < 1e-5
    assert 0.95 * SPEED_LIMIT < (poses[-1, 0] - poses[-2, 0]) * 10 < SPEED_LIMIT


def test_it_stops_behind_a_parked_car():
    assert 25 < planned(scene_of(mover(40.0)))[0][-1, 0] < 40 - HALF_CAR - FRONT


def test_it_stops_at_a_red_light_in_its_own_lane_alone():
    free = planned(scene_of())[0]
    assert 35 < planned(with_light(scene_of(), 12))[0][-1, 0] < 50 - FRONT  # lane 12 starts at x = 50
    np.testing.assert_array_equal(planned(with_light(scene_of(), 12, Light.YELLOW))[0], free)
    np.testing.assert_array_equal(planned(with_light(scene_of(), 13))[0], free)


def test_a_red_lane_that_it_has_been_wholly_inside_is_no_obstacle_again():
    scene = with_light(scene_of(speed=2.0), 8)  # from x = 0, which the ego's tail overhangs
    assert planned(scene)[0][-1, 0] < 2
    inside = scene._replace(ego=scene.ego._replace(state=scene.ego.state + np.float32([3] + [0] * 10)))
    poses, state = planned(inside)
    assert poses[-1, 0] > 40 and planned(scene, state)[0][-1, 0] > 40


def test_it_brakes_hard_for_a_collision_that_it_cannot_avoid_but_only_when_slow():
    ahead = mover(FRONT + HALF_CAR + 1.0)
    assert planned(scene_of(ahead, speed=3.0))[0][9, 0] == pytest.approx(1.1 * (3.0 - 4.05), abs=1e-4)
    assert planned(scene_of(ahead, speed=8.0))[0][9, 0] > 6


def test_the_official_score_measures_progress_against_pdm_closed():
    score = pdm_closed.score
    proposals = np.float32([np.outer(speed * TIMES[:8], [1, 0, 0]) for speed in (5.0, 12.0)])
    free, blocked = score(scene_of(speed=5.0), proposals), score(scene_of(mover(28.5), speed=5.0), proposals)
    assert 0.55 < free["ego_progress"][0] < 0.8 and free["ego_progress"][1] == 1 and free["complete"].all()
    assert blocked["ego_progress"].tolist() == [1, 0]
    scene = scene_of(speed=5.0)
    scene.route.blocks[:] = -1
    assert not score(scene, proposals)["complete"].any()


def test_refinement_keeps_a_plan_that_no_candidate_beats():
    np.testing.assert_allclose(refined(scene_of(speed=11.99), 11.99)[:, 0], 1.199 * np.arange(1, 81), atol=1e-3)


def test_refinement_replaces_a_plan_that_collides_or_speeds_once_it_has_settled():
    scene = scene_of(mover(40.0))
    assert refined(scene, 10.0)[-1, 0] < 40 - HALF_CAR - FRONT
    assert refined(scene, 10.0, calls=7)[-1, 0] == pytest.approx(80, abs=1e-2)
    assert np.diff(refined(scene_of(), 13.0)[:, 0]).max() * 10 < SPEED_LIMIT


def test_refinement_brakes_at_any_speed_and_does_not_hide_a_broken_planner():
    assert refined(scene_of(mover(10.0)), 10.0, calls=0)[9, 0] == pytest.approx(1.1 * (10 - 4.05), abs=1e-4)
    assert np.isnan(refined(scene_of(), np.nan)).all()


def test_every_matrix_product_is_at_full_precision():
    observation = scene_of().observe()
    assert assert_highest_precision(pdm_plan, {}, PDM.init_state(), observation, KEY) > 0
    assert assert_highest_precision(refined_plan, {"speed": np.float32(1)}, REFINED.init_state(), observation, KEY) > 0
