import jax
import jax.numpy as jnp
import numpy as np
import pytest

from common import geometry
from common.scene import DT, State
from common.vehicle import pid
from tests import builders

BODY = builders.scene_of().ego.body


def first_tick(name, speed, target, aim):
    controller = pid.CONTROLLERS[name]
    given = jnp.float32(speed), jnp.float32(target), jnp.array(aim, jnp.float32)
    return jax.tree.map(float, pid.control(controller, pid.start(controller), *given)[0])


def test_the_first_tick_follows_the_published_gains():
    """The aim point is 9 degrees to the right, which is an error of 0.1; the speed is short by 0.1 m/s."""
    aim = np.cos(np.radians(9)), -np.sin(np.radians(9))
    assert first_tick("zoo", 5.0, 5.1, aim) == pytest.approx(
        (0.1 * (0.75 + 0.75 / 40 + 0.3), 0.1 * (5 + 0.5 / 40 + 1), 0), abs=1e-5
    )
    assert first_tick("simlingo", 5.0, 5.1, aim) == pytest.approx(
        (0.1 * (3.118357 + 0.640607), 0.1 * (1.75 + 1 / 20 + 2), 0), abs=1e-5
    )


@pytest.mark.parametrize("name", pid.CONTROLLERS)
@pytest.mark.parametrize(("speed", "target"), [(0.0, 0.0), (0.0, 0.39), (5.6, 5.0)])
def test_it_brakes_for_a_low_target_or_a_tenth_too_much_speed(name, speed, target):
    assert first_tick(name, speed, target, (4.0, 0.0)) == (0.0, 0.0, 1.0)


@pytest.mark.parametrize("name", pid.CONTROLLERS)
def test_it_follows_a_bend_at_the_planned_speed(name):
    radius, speed, controller = 30.0, 6.0, pid.CONTROLLERS[name]

    def circle(angle):
        return jnp.stack([radius * jnp.sin(angle), radius * (1 - jnp.cos(angle)), angle], axis=-1)

    def step(carry, _):
        state, memory = carry
        angle = jnp.arctan2(state[0], radius - state[1])
        plan = pid.Held(circle(angle + speed * DT * np.arange(31) / radius), None)
        return pid.follow(controller, memory, state, plan, jnp.float32(0), BODY), state

    start = jnp.zeros(len(State)).at[State.VX].set(4.0)
    states = np.array(jax.lax.scan(step, (start, pid.start(controller)), length=80)[1])
    assert abs(geometry.norm(states[:, :2] - np.array([0.0, radius])) - radius).max() < 0.6
    assert states[40:, State.VX].mean() == pytest.approx(speed, rel=0.08)
