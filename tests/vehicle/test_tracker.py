import jax
import numpy as np
import pytest

from common.scene import DT, State
from common.vehicle import bicycle, profile, tracker

WHEELBASE, TIMES = 3.0, DT * np.arange(41)
fit, roll_out = jax.jit(profile.fit, static_argnums=1), jax.jit(tracker.roll_out)


def circle(speed, radius):
    angle = speed * TIMES / radius
    return np.float32(np.stack([radius * np.sin(angle), radius * (1 - np.cos(angle)), angle], axis=1))


def straight(x):
    return np.float32(np.stack([x, 0 * x, 0 * x], axis=1))


def state_with(**columns):
    return np.float32([columns.get(column.name.lower(), 0.0) for column in State])


@pytest.mark.parametrize("penalty", profile.Penalty)
def test_the_profile_of_a_circle_and_of_a_standing_plan(penalty):
    speed, curvature = fit(circle(8.0, 20.0), penalty)
    np.testing.assert_allclose(speed, 8.0, rtol=1e-3)
    np.testing.assert_allclose(curvature, 1 / 20, rtol=1e-3)
    np.testing.assert_array_equal(fit(straight(0 * TIMES), penalty), 0.0)


def test_only_nuplans_penalty_leaves_constant_acceleration_alone():
    poses, expected = straight(TIMES**2), 2 * TIMES[:-1] + DT
    np.testing.assert_allclose(fit(poses, profile.Penalty.NUPLAN)[0], expected, atol=1e-3)
    assert fit(poses, profile.Penalty.NAVSIM)[0][0] > expected[0] + 0.1


def test_the_bicycle_moves_with_its_old_speed_and_lags_its_commands():
    controls = bicycle.Controls(np.float32(3.0), np.float32(0.3))
    found = bicycle.step(state_with(vx=10, vy=1, ay=1), controls, WHEELBASE)
    yaw_rate = 10.1 * np.tan(0.02) / WHEELBASE
    expected = state_with(x=1, vx=10.1, ax=1, steer=0.02, steer_rate=0.2, yaw_rate=yaw_rate, yaw_acc=yaw_rate / DT)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_tracker_closes_a_sideways_error():
    end = roll_out(state_with(y=1, vx=10), straight(10 * TIMES), WHEELBASE)[-1]
    assert abs(end[State.Y]) < 0.1 and end[State.X] == pytest.approx(40, abs=0.1)


def test_a_reversing_plan_freezes_the_steering():
    states = roll_out(state_with(y=1), straight(-2 * TIMES), WHEELBASE)
    assert states[-1, State.VX] < -1 and not states[:, State.STEER].any()
