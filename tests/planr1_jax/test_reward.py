import jax
import jax.numpy as jnp
import numpy as np
import pytest

from common import geometry
from common.scene import Kind
from planr1_jax import inputs
from planr1_jax.reward import Drive, reward
from planr1_jax.settings import RewardSettings
from tests.builders import SPEED_LIMIT, mover, scene_of
from tests.jaxprs import assert_highest_precision

TIMES = 0.5 * np.arange(-1, 17, dtype=np.float32)


def judge(scene, ego, settings):
    observation = scene.observe()
    agents = inputs.choose_agents(observation, inputs.ranking(observation, 0.0), 3)
    pose, valid = (field[:, 3:] for field in inputs.keyframes(scene, agents))
    return reward(scene, agents, Drive(pose.at[0].set(ego), valid), settings)


compiled = jax.jit(judge, static_argnums=2)


def rewarded(*others, speed=10.0, x=None, y=0.0, heading=0.0, **settings):
    """The ego drives as logged, unless its path is given."""
    ego = np.stack(np.broadcast_arrays(speed * TIMES if x is None else x, y, heading), axis=-1).astype(np.float32)
    return jax.device_get(compiled(scene_of(*others, speed=speed), ego, RewardSettings(**settings)))


def failing(earned, term):
    """Steps, counted from 1."""
    return (np.flatnonzero(earned.terms[term] == 0) + 1).tolist()


def test_a_clean_drive_earns_everything():
    earned = rewarded(mover(40, speed=10), mover(5, y=3.5, speed=10))
    np.testing.assert_allclose(earned.total, 1, atol=1e-5)
    assert earned.alive.all()
    assert not earned.unsafe


def test_a_rollout_counts_up_to_and_including_its_first_violation():
    earned = rewarded(mover(30))  # the bumper is 23.4 m from the car, which it reaches after 2.34 s
    assert failing(earned, "collision") == [5]
    assert earned.alive.tolist() == [True] * 5 + [False] * 11
    assert earned.total[4] == 0
    assert failing(earned, "ttc") == [3, 4]
    assert earned.total[3] == pytest.approx(0.5)


def test_boxes_crossed_like_a_plus_sign_collide():
    """A standing bus across the road: at both 0.5 s samples no corner of either box is inside the other."""
    bus = mover(11.461, heading=np.pi / 2, size=(12.0, 0.8, 3.0))
    assert failing(rewarded(bus, substeps=1), "collision") == [2]


def test_a_cone_under_the_middle_of_the_bumper_is_hit():
    cone = mover(13.9, kind=Kind.CONE, size=(0.4, 0.4, 0.7))
    assert failing(rewarded(cone), "obstacle")[0] == 2


def test_cars_cannot_pass_through_each_other_between_samples():
    oncoming = mover(1.461 + 37.5, speed=15, heading=np.pi)  # the centres are 7.5 m apart at 1.0 s and at 1.5 s
    assert failing(rewarded(oncoming, speed=15.0, substeps=1), "collision") == []
    assert failing(rewarded(oncoming, speed=15.0), "collision") == [3]


def test_time_to_collision_sees_an_impact_before_the_end_of_its_probe():
    oncoming = mover(1.461 + 15 + 5.176 + 30 * 0.46, speed=15, heading=np.pi)  # 0.46 s to impact after one step
    assert failing(rewarded(oncoming, speed=15.0, substeps=1), "ttc") == []
    assert failing(rewarded(oncoming, speed=15.0), "ttc") == [1]


@pytest.mark.parametrize("speed", [0.0, 5.0])
def test_being_hit_from_behind_costs_nothing(speed):
    np.testing.assert_allclose(rewarded(mover(-20, speed=12), speed=speed).total, 1, atol=1e-5)


def test_a_side_contact_is_the_fault_of_whoever_leaves_their_lane():
    drifting_in = mover(0, y=3.5, speed=10, heading=-0.05)
    assert not rewarded(drifting_in).unsafe
    assert rewarded(mover(0, y=3.5, speed=10), y=0.5 * np.maximum(TIMES, 0)).unsafe


def test_a_corner_off_the_road():
    assert failing(rewarded(y=-0.2 * np.maximum(TIMES, 0)), "road")[0] == 7  # 0.60 m of room; 0.6 m at step 6


def test_a_switched_off_factor_ends_nothing():
    earned = rewarded(mover(30), collision=False)
    assert earned.alive.all()
    assert earned.total[4] > 0


def test_speeding():
    np.testing.assert_allclose(rewarded(speed=SPEED_LIMIT + 1).terms["speed"], 1 - 1 / 2.23, atol=1e-4)


def test_progress_is_a_share_of_the_logged_drivers():
    np.testing.assert_allclose(rewarded(x=7.5 * TIMES).terms["progress"], 0.75, atol=1e-5)
    np.testing.assert_allclose(rewarded(x=11 * TIMES).terms["progress"], 1)


def test_driving_away_from_the_route_is_not_progress():
    np.testing.assert_allclose(rewarded(y=np.where(TIMES > 2, -5, 0), road=False).terms["progress"], 0.25, atol=1e-5)


def test_steps_after_a_crash_change_neither_speed_nor_progress():
    earned = rewarded(mover(30), x=10 * TIMES + 8 * np.maximum(TIMES - 3, 0))
    np.testing.assert_allclose([earned.terms["speed"], earned.terms["progress"]], 1, atol=1e-5)


def test_hard_braking_is_uncomfortable():
    speeds = np.clip(10 - 5 * np.maximum(TIMES - 1, 0), 0, None)
    assert failing(rewarded(x=np.cumsum(speeds) / 2 - 10), "comfort") == [3, 4, 5, 6]


def keep_right(scene, drive):
    return jnp.where(geometry.norm(drive.pose[0, 2:, :2]) < 22, 1.0, 0.0)


def test_a_term_from_outside_joins_the_weighted_mean():
    earned = rewarded(extra=((f"{__name__}:keep_right", 10.0),))
    np.testing.assert_allclose(earned.total, [1.0] * 4 + [0.5] * 12, atol=1e-5)


def test_no_product_runs_at_reduced_precision():
    assert_highest_precision(lambda scene: judge(scene, jnp.zeros((18, 3)), RewardSettings()), scene_of())
