"""The one-step LQR tracker of nuPlan and NAVSIM. It follows a plan by time, and ignores the error along the path."""

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Float
from common.scene import DT, State
from common.vehicle import bicycle, profile
from common.vehicle.bicycle import Controls
from common.vehicle.profile import Penalty

Reference = tuple[Array, Array, Array]  # the pose, speed and curvatures that `control` aims for
HORIZON = 10  # steps for which a command is taken to be held
_STOPPING_SPEED, _STOPPING_GAIN = 0.2, 0.5
_SPEED_GAIN = 10 / 11  # state weight 10 and input weight 1, over one second
_HEADING_WEIGHT = 10.0  # against 1 on the lateral error and on the input


def control(
    state: Float[Array, "11"],
    reference: Float[Array, "3"],
    target_speed: Float[Array, ""],
    curvature: Float[Array, "10"],
    wheelbase: Float[Array, ""] | float,
) -> Controls:
    """Commands from the pose planned for now, the speed planned for a second later, and the curvatures until then."""
    speed = state[State.VX]
    acceleration = _SPEED_GAIN * (target_speed - speed)
    error = geometry.to_local(state[:3], reference)
    offset, angle, offset_gain, angle_gain = error[1], error[2], 0.0, 0.0
    for i in range(HORIZON):
        advance = DT * (speed + i * DT * acceleration)
        offset, angle = offset + advance * angle, angle + advance * (state[State.STEER] / wheelbase - curvature[i])
        offset_gain, angle_gain = offset_gain + advance * angle_gain, angle_gain + advance * (i * DT) / wheelbase
    pull = offset_gain * offset + _HEADING_WEIGHT * angle_gain * geometry.wrap(angle)
    steer_rate = -pull / (offset_gain**2 + _HEADING_WEIGHT * angle_gain**2 + 1)
    stopping = (target_speed <= _STOPPING_SPEED) & (speed <= _STOPPING_SPEED)
    return Controls(
        jnp.where(stopping, _STOPPING_GAIN * (target_speed - speed), acceleration), jnp.where(stopping, 0.0, steer_rate)
    )


def _ahead(poses: Float[Array, "pose 3"], penalty: Penalty, steps: int) -> tuple[Array, Array]:
    """The target speed and the curvatures at each of a plan's first steps. Profiles are held at their ends."""
    speed, curvature = profile.fit(poses, penalty)
    ahead = np.minimum(np.arange(steps)[:, None] + np.arange(HORIZON + 1), len(speed) - 1)
    return speed[ahead[:, -1]], curvature[ahead[:, :-1]]


def references(poses: Float[Array, "pose 3"], frame: Float[Array, "3"], steps: int) -> Reference:
    """nuPlan's aims at each of the first steps of a plan that was made in `frame`. A short plan holds its end."""
    speed, curvature = _ahead(poses, Penalty.NUPLAN, steps)
    return geometry.to_world(poses[np.minimum(np.arange(steps), len(poses) - 1)], frame), speed, curvature


def step(state: Float[Array, "11"], reference: Reference, wheelbase: Float[Array, ""] | float) -> Float[Array, "11"]:
    """The state 0.1 s later."""
    return bicycle.step(state, control(state, *reference, wheelbase), wheelbase)


def roll_out(
    state: Float[Array, "11"], poses: Float[Array, "pose 3"], wheelbase: Float[Array, ""] | float
) -> Float[Array, "pose 11"]:
    """NAVSIM's simulation: `state`, then a state for each later pose. The profiles are fitted once."""

    def tick(now: Array, reference: Reference) -> tuple[Array, Array]:
        later = step(now, reference, wheelbase)
        return later, later

    later = jax.lax.scan(tick, jnp.asarray(state), (poses[:-1], *_ahead(poses, Penalty.NAVSIM, len(poses) - 1)))[1]
    return jnp.concatenate([state[None], later])
