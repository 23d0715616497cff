"""nuPlan's kinematic bicycle, about the rear axle, with first-order lags on both commands."""

import math
from typing import NamedTuple

import jax.numpy as jnp

from common import geometry
from common.arrays import Array, Float
from common.scene import DT, State

_ACCELERATION_LAG, _STEERING_LAG = 0.2, 0.05  # seconds
_MAX_STEER = math.pi / 3


class Controls(NamedTuple):
    acceleration: Float[Array, ""]  # m/s^2
    steer_rate: Float[Array, ""]  # rad/s


def step(
    state: Float[Array, "11"], controls: Controls, wheelbase: Float[Array, ""] | float, dt: float = DT
) -> Float[Array, "11"]:
    """The next state. The pose moves with the old speed and steering angle, and nothing acts sideways."""
    heading, speed, steer = state[State.HEADING], state[State.VX], state[State.STEER]
    acceleration = state[State.AX] + dt / (dt + _ACCELERATION_LAG) * (controls.acceleration - state[State.AX])
    steer_rate = dt / (dt + _STEERING_LAG) * controls.steer_rate
    new_speed, new_steer = speed + dt * acceleration, jnp.clip(steer + dt * steer_rate, -_MAX_STEER, _MAX_STEER)
    yaw_rate = new_speed * jnp.tan(new_steer) / wheelbase
    columns = {
        State.X: state[State.X] + dt * speed * jnp.cos(heading),
        State.Y: state[State.Y] + dt * speed * jnp.sin(heading),
        State.HEADING: geometry.wrap(heading + dt * speed * jnp.tan(steer) / wheelbase),
        State.VX: new_speed,
        State.AX: acceleration,
        State.STEER: new_steer,
        State.STEER_RATE: steer_rate,
        State.YAW_RATE: yaw_rate,
        State.YAW_ACC: (yaw_rate - state[State.YAW_RATE]) / dt,
    }
    return jnp.stack([columns.get(column, jnp.zeros_like(speed)) for column in State])
