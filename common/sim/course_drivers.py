"""The drivers that test the `route` protocol: one that never reacts, one that never moves, and a careful one."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Bool, Float, Key, StaticInt
from common.method import Params, Plan
from common.scene import DT, Light, Observation, State
from common.sim import actors
from common.sim.actors import FAR, Rail
from common.sim.course import Course, World

_STRIDE, _POSES, _PATH_POINTS = 5, 6, 20
_STEP, _FORECAST = _STRIDE * DT, 16  # seconds; steps
_ACCELERATION, _BRAKING, _HARDEST = 1.6, 2.0, 7.0  # m/s^2
_EASE = 1.3  # seconds from its stopping place at which the expert would be, at its speed
_STOPS = np.float32([0, 1, 2, 3.5, 5, 7, 9, 12, 15, 18, 22, 26, 31, 37, 44, 52, 62, FAR])  # metres ahead
_ROOM = np.float32([3.0, 0.8, 0.0])  # added to the ego's size
_TIME_MARGIN = 0.8  # seconds of another's travel, before and behind it
_LINE_GAP, _AT_LINE, _HALTED = 1.5, 3.0, 0.1  # metres from its front to a line; from that stopping place; m/s


class Briefing(NamedTuple):
    course: Course
    world: World
    halted: Bool[Array, "sign"] | None = None


def _plan_along(rail: Rail, places: Float[Array, "pose"], briefing: Briefing) -> Plan:
    """The box centre keeps to the rail, and the rear axle trails it."""
    arm, world = briefing.course.scene.ego.body.axle_to_centre, briefing.world

    def rear_axle(place: Array) -> Array:
        centre = rail.at(place)[:, :3].at[:, 2].set(rail.at(place - arm)[:, 2])
        return geometry.to_local(geometry.advance(centre, -arm), world.ego[:3])

    path = rear_axle(world.place + np.arange(1, _PATH_POINTS + 1, dtype=np.float32))[:, :2]
    return Plan(rear_axle(places), StaticInt(_STRIDE), path=path)


@dataclasses.dataclass(frozen=True)
class Standing:
    """Plans to stay where it is."""

    def init_state(self) -> None:
        return None

    def plan(self, params: Params, state: None, observation: Observation, key: Key[Array, ""]) -> tuple[Plan, None]:
        return Plan(jnp.zeros((_POSES, 3)), StaticInt(_STRIDE)), None


@dataclasses.dataclass(frozen=True)
class AlongRoute:
    """Keeps its first speed along the route's centre line."""

    controller: str = "lqr"

    def init_state(self) -> None:
        return None

    def read(self, state: None, course: Course, world: World) -> Briefing:
        return Briefing(course, world)

    def plan(self, params: Params, state: Briefing, observation: Observation, key: Key[Array, ""]) -> tuple[Plan, None]:
        scene = state.course.scene
        travel = scene.ego.state[scene.present, State.VX] * _STEP * np.arange(1, _POSES + 1, dtype=np.float32)
        return _plan_along(state.course.rail, state.world.place + travel, state), None


@dataclasses.dataclass(frozen=True)
class Expert:
    """Follows the detour, and plans to stop as far on as is safe for 8 s. It knows a script once it is triggered.

    Its state says whether it has halted at the stop sign that it is near.
    """

    controller: str = "lqr"

    def init_state(self) -> Bool[Array, ""]:
        return jnp.bool_(False)

    def read(self, state: Bool[Array, ""], course: Course, world: World) -> Briefing:
        near = abs(_stopping_place(course, course.task.stop_signs) - world.place) < 2 * _AT_LINE
        there = _stopping_place(course, course.task.stop_signs) - world.place < _AT_LINE
        return Briefing(course, world, near & (state | (there & (world.ego[State.VX] < _HALTED))))

    def plan(
        self, params: Params, state: Briefing, observation: Observation, key: Key[Array, ""]
    ) -> tuple[Plan, Bool[Array, ""]]:
        course, world, halted = state
        assert halted is not None
        signals = course.task.signals
        lines = jnp.concatenate([signals.place, course.task.stop_signs])
        closed = jnp.concatenate([signals.light[:, world.step] != Light.GREEN, ~halted]) & (lines > world.place)
        stops = jnp.minimum(world.place + _STOPS, jnp.where(closed, _stopping_place(course, lines), FAR).min())
        places = _approaches(course.detour, world, stops)
        safe_steps = (_clashes(course, world, places).cumsum(axis=0) == 0).sum(axis=0)
        order = np.arange(len(_STOPS))
        best = jnp.where(safe_steps == _FORECAST, _FORECAST + order, safe_steps - order / len(order)).argmax()
        return _plan_along(course.detour, places[:_POSES, best], state), halted.any()


def _stopping_place(course: Course, line: Float[Array, "line"]) -> Float[Array, "line"]:
    return line - course.scene.ego.body.size[0] / 2 - _LINE_GAP


def _approaches(rail: Rail, world: World, stops: Float[Array, "stop"]) -> Float[Array, "step stop"]:
    """Where the ego would be at each step of the forecast, on its way to each stopping place."""

    def advance(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        place, speed = carry
        left = jnp.maximum(stops - place - _STEP * speed, 0.0)
        wanted = jnp.minimum(
            rail.at(place + _STEP * speed)[:, 3], jnp.fmin(jnp.sqrt(2 * _BRAKING * left), left / _EASE)
        )
        later = jnp.clip(wanted, speed - _STEP * _HARDEST, speed + _STEP * _ACCELERATION)
        place += _STEP * (speed + later) / 2
        return (place, later), place

    first = jnp.full_like(stops, world.place), jnp.full_like(stops, jnp.maximum(world.ego[State.VX], 0.0))
    return jax.lax.scan(advance, first, length=_FORECAST)[1]


def _clashes(course: Course, world: World, places: Float[Array, "step stop"]) -> Bool[Array, "step stop"]:
    """Whether the ego would come too near to an actor that does not give way."""
    cast, motion = course.actors, world.motion
    times = _STEP * np.arange(1, _FORECAST + 1, dtype=np.float32)
    scripted = jax.vmap(actors.scripted_speed, (None, 0))(cast, (motion.clock + times - _STEP / 2) * (motion.clock > 0))
    speeds = jnp.minimum(scripted, motion.speed + actors.LAW.acceleration * times[:, None])
    forecast = actors.Motion(motion.place + _STEP * speeds.cumsum(axis=0), speeds, jnp.full(_FORECAST, motion.clock))
    pose, _, valid = jax.vmap(actors.frame, (None, 0))(cast, forecast)
    others = geometry.box(pose[:, None], cast.size)
    others = others._replace(half_length=others.half_length + _TIME_MARGIN * speeds[:, None])
    ego = geometry.box(course.detour.at(places)[:, :, None, :3], course.scene.ego.body.size + _ROOM)
    return (geometry.overlap(ego, others) & (valid & ~cast.yields)[:, None]).any(axis=-1)
