"""The PID controllers of Bench2DriveZoo and SimLingo, at their 20 Hz, and pedals and a wheel for the bicycle model.

Their agents plan at every tick. Here a plan is held for longer, so each tick reads it as if it had just been made:
from its age on, and from where the ego now is.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry, polygons
from common.arrays import Array, Bool, Float, Int
from common.scene import DT, Body, State
from common.vehicle import bicycle

TICK = 0.05  # seconds
THROTTLE, BRAKE, DRAG = 4.0, 7.0, 0.3  # m/s^2 at full throttle, at full brake, and at all times
LOCK = math.radians(70.0)  # the wheels' angle at full steering
_BRAKE_SPEED, _BRAKE_RATIO = 0.4, 1.1
_NEAREST_AIM = 0.2  # metres ahead; a point that is nearer gives no direction


class Gains(NamedTuple):
    """u = p e + i mean(the last `window` errors) + d (e - the error before)."""

    p: float
    i: float
    d: float
    window: int
    starts_empty: bool = False  # otherwise the window starts as zeros


class Held(NamedTuple):
    """A plan in the frame of the ego's state."""

    poses: Float[Array, "pose 3"]  # of the rear axle, 0.1 s apart from the plan's time 0
    path: Float[Array, "point 2"] | None  # from the rear axle at time 0


class Controller(NamedTuple):
    speed: Gains
    steering: Gains
    speed_error: float  # at most
    throttle: float  # at most
    read: Callable[[Held, Array, Array, Body], tuple[Array, Array]]  # the target speed, and the aim point


class Memory(NamedTuple):
    """The latest errors come last."""

    speed: Float[Array, "_"]
    steering: Float[Array, "_"]
    ticks: Int[Array, ""]


class Pedals(NamedTuple):
    steer: Float[Array, ""]  # from -1 to 1; positive is right, as in CARLA
    throttle: Float[Array, ""]
    brake: Bool[Array, ""]


def _waypoints(plan: Held, times: np.ndarray, age: Array, state: Array, body: Body) -> Float[Array, "_ 2"]:
    """The box centre at these times after `age`, from the ego's, which is taken to be on time. The end runs on."""
    points = geometry.advance(geometry.to_local(plan.poses, state[:3]), body.axle_to_centre)[:, :2]
    steps = (age + np.append(0.0, times).astype(np.float32)) / DT
    before = jnp.minimum(steps.astype(jnp.int32), len(points) - 2)
    points = points[before] + (steps - before)[:, None] * (points[before + 1] - points[before])
    return points[1:] - points[0] * np.float32([1, 0])


def _seconds(plan: Held, spacing: float) -> np.ndarray:
    """Two or more times that span the plan, up to the 3 s that the agents predict."""
    return spacing * np.arange(1, max(int(min((len(plan.poses) - 1) * DT, 3.0) / spacing + 1e-6), 2) + 1)


def _read_zoo(plan: Held, age: Array, state: Array, body: Body) -> tuple[Array, Array]:
    points = _waypoints(plan, _seconds(plan, 0.5), age, state, body)
    middles = geometry.norm((points[1:] + points[:-1]) / 2)
    return 2 * geometry.norm(jnp.diff(points, axis=0)).mean(), points[abs(middles - 4.0).argmin()]


def _read_simlingo(plan: Held, age: Array, state: Array, body: Body) -> tuple[Array, Array]:
    early, late = _waypoints(plan, np.array([0.25, 0.75]), age, state, body)
    if plan.path is None:
        line, start = jnp.pad(_waypoints(plan, _seconds(plan, 0.25), age, state, body), ((1, 0), (0, 0))), 0.0
    else:
        line = geometry.point_to_local(plan.path, state[:3])
        start = polygons.project(jnp.stack([line[:-1], line[1:]], axis=1), jnp.zeros(2))[0]
    arc = geometry.norm(jnp.diff(line, axis=0, prepend=line[:1])).cumsum()
    reach = 0.1 * jnp.floor(jnp.clip(0.975532 * 3.6 * state[State.VX] + 1.915288, 24, 105))
    aim = jnp.stack([jnp.interp(start + reach, arc, axis) for axis in line.T])
    return 2 * geometry.norm(late - early), aim


CONTROLLERS = {
    "zoo": Controller(Gains(5.0, 0.5, 1.0, 40), Gains(0.75, 0.75, 0.3, 40), 0.25, 0.75, _read_zoo),
    "simlingo": Controller(
        Gains(1.75, 1.0, 2.0, 20), Gains(3.118357, 0.640607, 1.378251, 6, starts_empty=True), 1.0, 1.0, _read_simlingo
    ),
}


def start(controller: Controller) -> Memory:
    return Memory(jnp.zeros(controller.speed.window), jnp.zeros(controller.steering.window), jnp.int32(0))


def _output(gains: Gains, errors: Array, ticks: Array) -> Array:
    count = jnp.minimum(ticks, gains.window) if gains.starts_empty else gains.window
    change = jnp.where(count > 1, errors[-1] - errors[-2], 0.0)
    return gains.p * errors[-1] + gains.i * errors.sum() / count + gains.d * change


def control(
    controller: Controller, memory: Memory, speed: Float[Array, ""], target: Float[Array, ""], aim: Float[Array, "2"]
) -> tuple[Pedals, Memory]:
    """One tick, from the present and target speeds in m/s and the aim point, x ahead and y to the left."""
    bearing = jnp.where(aim[0] > _NEAREST_AIM, -jnp.arctan2(aim[1], aim[0]) / (math.pi / 2), 0.0)
    shortfall = jnp.clip(target - speed, 0.0, controller.speed_error)
    memory = Memory(jnp.append(memory.speed[1:], shortfall), jnp.append(memory.steering[1:], bearing), memory.ticks + 1)
    brake = (target < _BRAKE_SPEED) | (speed > _BRAKE_RATIO * target)
    throttle = jnp.clip(_output(controller.speed, memory.speed, memory.ticks), 0.0, controller.throttle)
    steer = jnp.clip(_output(controller.steering, memory.steering, memory.ticks), -1.0, 1.0)
    return Pedals(steer, jnp.where(brake, 0.0, throttle), brake), memory


def actuate(state: Float[Array, "11"], pedals: Pedals, wheelbase: Float[Array, ""] | float) -> Float[Array, "11"]:
    """The state a tick later. Both commands pass through the bicycle's lags, and braking never reverses the car."""
    acceleration = THROTTLE * pedals.throttle - BRAKE * pedals.brake - DRAG
    steer_rate = (-LOCK * pedals.steer - state[State.STEER]) / TICK
    later = bicycle.step(state, bicycle.Controls(acceleration, steer_rate), wheelbase, TICK)
    motion = np.isin(np.arange(len(State)), [State.VX, State.AX, State.YAW_RATE, State.YAW_ACC])
    return jnp.where(motion & (later[State.VX] <= 0), 0.0, later)


def follow(
    controller: Controller, memory: Memory, state: Float[Array, "11"], plan: Held, age: Float[Array, ""], body: Body
) -> tuple[Float[Array, "11"], Memory]:
    """One step of 0.1 s along a plan that was made `age` seconds ago."""

    def tick(carry: tuple[Array, Memory], time: Array) -> tuple[tuple[Array, Memory], None]:
        state, memory = carry
        pedals, memory = control(controller, memory, state[State.VX], *controller.read(plan, time, state, body))
        return (actuate(state, pedals, body.wheelbase), memory), None

    return jax.lax.scan(tick, (state, memory), age + TICK * np.arange(round(DT / TICK), dtype=np.float32))[0]
