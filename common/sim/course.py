"""The closed loop of the `route` protocol: one short route with one hazard, driven until it ends."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry, polygons
from common.arrays import Array, Bool, Float, Int, Key
from common.errors import require
from common.method import Params, Plan, Planner
from common.scene import DT, Body, Light, Scene, State, Tracks, View
from common.score.course import Ending, Episode, Task
from common.score.pdms import densify
from common.sim import actors, closed_loop, command
from common.sim.actors import Actors, Motion, Rail, Trigger
from common.sim.closed_loop import Past
from common.sim.traffic import Frame
from common.vehicle import pid, tracker

STEPS, REPLAN_EVERY = 400, 5
VIEW = View(
    history=20,
    future=STEPS,
    reach=175.0,
    objects=0,  # the actors take their place
    lanes=(192, 896),
    lane_outlines=2048,
    blocks=(112, 1408),
    areas=(24, 256),
    stop_lines=(24, 96),
)
CONTROLLERS = ("lqr", *pid.CONTROLLERS)
_DEVIATION = 30.0  # metres
_STANDSTILL, _PATIENCE = 0.1, 150  # m/s; steps
_EXCUSE = 20.0  # metres ahead in which a light or an object is a reason to stand
_PLAN_POINTS = 13  # kept of each plan


class Course(NamedTuple):
    scene: Scene  # the map, the lights, the route and the ego's past
    task: Task
    rail: Rail  # the route's centre line, which runs on past its end
    detour: Rail  # the same places, moved aside where the lane is blocked
    actors: Actors
    trigger: Trigger


class World(NamedTuple):
    step: Int[Array, ""]
    ego: Float[Array, "11"]
    place: Float[Array, ""]  # of the ego's box centre on the rail
    progress: Float[Array, ""]  # the furthest so far
    motion: Motion
    objects: Frame
    idle: Int[Array, ""]  # steps at a standstill without a reason
    ending: Int[Array, ""]


@runtime_checkable
class Insider(Protocol):
    """A planner that may read the course and the scripts. It can drive nothing but courses."""

    def read(self, state: Any, course: Course, world: World) -> Any:
        """What `plan` is given in place of its state."""


def _steering(name: str, plan: Plan, world: World, body: Body) -> tuple[Callable, Array, Bool[Array, ""]]:
    """A step of the ego by the plan's age in steps; the plan's poses in the scene's frame; and if it is usable."""
    (poses, usable), frame, path = closed_loop.timed(plan), world.ego[:3], None
    dense = densify(poses[0], poses[1:], int(plan.stride))
    if plan.path is not None:
        path = geometry.to_world(jnp.pad(plan.path, ((1, 0), (0, 1))).at[0].set(poses[0]), frame)[:, :2]
        usable &= jnp.isfinite(geometry.norm(path)).all()
        path = jnp.where(usable, path, 0.0)
    held = pid.Held(geometry.to_world(dense, frame), path)
    if name != "lqr":
        controller = pid.CONTROLLERS[name]
        return lambda ego, memory, age: pid.follow(controller, memory, ego, held, DT * age, body), held.poses, usable
    pose, speed, curvature = tracker.references(dense, frame, REPLAN_EVERY)

    def track(ego: Array, memory: None, age: Array) -> tuple[Array, None]:
        return tracker.step(ego, (pose[age], speed[age], curvature[age]), body.wheelbase), None

    return track, held.poses, usable


def _has_reason_to_stand(course: Course, world: World) -> Bool[Array, ""]:
    signals, boxes = course.task.signals, geometry.box(world.objects.pose, course.actors.size)
    ahead = signals.place - world.place
    red = (ahead > 0) & (ahead < _EXCUSE) & (signals.light[:, world.step] == Light.RED)
    gap = actors.gaps(course.rail, world.place, course.scene.ego.body.size, boxes)[0]
    return red.any() | (world.objects.valid & (gap < _EXCUSE)).any()


def _advance(course: Course, world: World, ego: Float[Array, "11"]) -> World:
    """The world a step later, in which the ego has this state. The actors answer the ego of before."""
    body, trigger, speed = course.scene.ego.body, course.trigger, world.ego[State.VX]
    triggered = trigger.place - world.progress <= jnp.maximum(trigger.seconds * speed, trigger.metres)
    box = body.box(world.ego[:3])
    motion = actors.step(course.actors, world.motion, world.objects, box, speed, triggered, world.step)

    points, centre = course.rail.points[:, :2], geometry.advance(ego[:3], body.axle_to_centre)[:2]
    place, distance = polygons.project(jnp.stack([points[:-1], points[1:]], axis=1), centre)
    deviated = distance > _DEVIATION
    progress = jnp.where(deviated, world.progress, jnp.maximum(world.progress, place))
    idle = (world.idle + ~_has_reason_to_stand(course, world)) * (abs(ego[State.VX]) < _STANDSTILL)
    reasons = [~jnp.isfinite(ego).all(), deviated, progress >= course.task.end, idle >= _PATIENCE]
    endings = [Ending.INVALID, Ending.DEVIATED, Ending.COMPLETED, Ending.BLOCKED]
    ending = jnp.select([world.ending != Ending.NONE, *reasons], [world.ending, *np.int32(endings)], Ending.NONE)
    return World(world.step + 1, ego, place, progress, motion, actors.frame(course.actors, motion), idle, ending)


class _Ticks(NamedTuple):
    """What is kept of each step."""

    ego: Array
    objects: Frame
    progress: Array
    running: Array  # it had not ended before this step's outcome


def _begin(course: Course) -> tuple[Scene, World, Past]:
    scene, cast, now = course.scene, course.actors, course.scene.present
    motion, zero = actors.start(cast), jnp.float32(0)
    first = actors.frame(cast, motion)
    world = World(jnp.int32(0), scene.ego.state[now], zero, zero, motion, first, jnp.int32(0), jnp.int32(Ending.NONE))
    past = Past(scene.ego.state[:now], scene.ego.valid[:now], actors.history(cast, int(now)))
    objects = Tracks(first.pose[:, None], first.velocity[:, None], first.valid[:, None], cast.size, cast.kind)
    return scene._replace(objects=objects), world, past


def drive(planner: Planner, params: Params, course: Course, key: Key[Array, ""]) -> Episode:
    """Drives for up to 40 s, planning at 2 Hz, by the planner's `controller` if it has one and else by LQR.

    The planner is shown what `closed_loop.drive` shows it. Work stops when the episode ends; under `vmap`, when all do.
    """
    name = getattr(planner, "controller", "lqr")
    require(name in CONTROLLERS, "The planner's controller", name, f"one of {', '.join(CONTROLLERS)}")
    course = jax.tree.map(jnp.asarray, course)
    scene, world, past = _begin(course)
    guide = command.guide(scene.map, scene.route)

    def replan(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        world, past, state, memory, complete, ticks, plans = carry
        number = world.step // REPLAN_EVERY
        observation = closed_loop.observe(scene, guide, past, world.ego, world.objects, world.step)
        state = planner.read(state, course, world) if isinstance(planner, Insider) else state
        plan, state = planner.plan(params, state, observation, jax.random.fold_in(key, world.step))
        move, poses, usable = _steering(name, plan, world, scene.ego.body)

        def tick(carry: tuple[World, Any], age: Array) -> tuple[tuple[World, Any], _Ticks]:
            world, memory = carry
            ego, memory = move(world.ego, memory, age)
            return (_advance(course, world, ego), memory), _kept(world)

        world = world._replace(ending=jnp.where(usable, world.ending, np.int32(Ending.INVALID)))
        (world, memory), recent = jax.lax.scan(tick, (world, memory), np.arange(REPLAN_EVERY))
        ticks = jax.tree.map(lambda whole, part: whole.at[number].set(part), ticks, recent)
        plans = plans.at[number].set(poses[np.linspace(0, len(poses) - 1, _PLAN_POINTS).astype(int)])
        return world, past.after(recent.ego, recent.objects), state, memory, complete & plan.complete, ticks, plans

    def goes_on(carry: tuple[Any, ...]) -> Array:
        return (carry[0].ending == Ending.NONE) & (carry[0].step < STEPS)

    rounds, memory = STEPS // REPLAN_EVERY, None if name == "lqr" else pid.start(pid.CONTROLLERS[name])
    ticks = jax.tree.map(lambda field: jnp.zeros((rounds, REPLAN_EVERY, *field.shape), field.dtype), _kept(world))
    carry = world, past, planner.init_state(), memory, jnp.bool_(True), ticks, jnp.zeros((rounds, _PLAN_POINTS, 3))
    world, *_, complete, ticks, plans = jax.lax.while_loop(goes_on, replan, carry)
    return _episode(scene, world, ticks, complete, plans)


def _kept(world: World) -> _Ticks:
    return _Ticks(world.ego, world.objects, world.progress, world.ending == Ending.NONE)


def _episode(scene: Scene, last: World, ticks: _Ticks, complete: Array, plans: Array) -> Episode:
    """The steps of every round and the last world. After the one at which the episode ended, nothing is valid."""

    def joined(whole: Array, final: Array) -> Array:
        steps = jnp.concatenate([whole.reshape(STEPS, *final.shape), final[None]])
        return jnp.nan_to_num(steps.at[last.step].set(final), posinf=0.0, neginf=0.0)

    ego, objects, progress, running = jax.tree.map(joined, ticks, _kept(last))
    valid = jnp.append(True, running[:-1])
    return Episode(ego, closed_loop.tracks(scene, objects), progress, valid, last.ending, complete, plans)
