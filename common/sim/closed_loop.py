"""nuPlan's closed loop for one scene: a planner, the tracker, the bicycle model, and replayed or reactive traffic."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Bool, Float, Int, Key
from common.method import Params, Plan, Planner
from common.scene import Ego, Observation, Scene, Tracks, View
from common.score.nuplan import Episode, counted_steps
from common.score.pdms import densify
from common.sim import command, traffic
from common.sim.traffic import Agents, Capacity, Frame, Setting
from common.vehicle import tracker

__all__ = ["VIEW", "Capacity", "Episode", "Past", "Privileged", "at_every_step", "drive", "observe", "timed", "tracks"]

VIEW = View(
    history=20,
    future=150,
    min_future=80,
    radius=100.0,
    reach=250.0,
    objects=64,
    lanes=(192, 896),
    lane_outlines=2048,
    blocks=(112, 1408),
    areas=(24, 256),
    stop_lines=(24, 96),
)

_MAX_COORDINATE = 1e6  # a plan that goes beyond this would overflow, and is as invalid as a NaN


@runtime_checkable
class Privileged(Protocol):
    """A planner that may read the whole scene, its future included. `drive` briefs it before every plan."""

    def brief(self, params: Params, scene: Scene, step: Int[Array, ""], ego: Float[Array, "3"]) -> Any:
        """The planner's state at this step of the episode, with the ego at this pose in the scene's frame."""


class _World(NamedTuple):
    ego: Float[Array, "11"]
    objects: Frame
    agents: Agents | None


class Past(NamedTuple):
    """The steps before the present that a planner is shown."""

    ego: Float[Array, "time 11"]
    ego_valid: Bool[Array, "time"]
    objects: Frame

    def after(self, ego: Float[Array, "step 11"], objects: Frame) -> "Past":
        """As many steps as before, of which these are the last."""
        recent = Past(ego, jnp.ones(len(ego), bool), objects)
        return jax.tree.map(lambda *parts: jnp.concatenate(parts)[len(ego) :], self, recent)


def tracks(scene: Scene, frames: Frame) -> Tracks:
    pose, velocity, valid = (field.swapaxes(0, 1) for field in frames)
    return scene.objects._replace(pose=pose, velocity=velocity, valid=valid).during(slice(None))


def observe(
    scene: Scene, guide: command.Guide | None, past: Past, ego: Float[Array, "11"], objects: Frame, step: Int[Array, ""]
) -> Observation:
    """What a planner is shown at a step: the simulated past, that step's lights, and the command for where it is."""
    now = Past(ego[None], jnp.ones(1, bool), Frame(*(field[None] for field in objects)))
    seen = jax.tree.map(lambda *parts: jnp.concatenate(parts), past, now)
    own, lights = Ego(seen.ego, seen.ego_valid, scene.ego.body), scene.lights[:, scene.present + step]
    route = command.updated(scene.route, scene.map, guide, ego[:2])
    return Observation(own, tracks(scene, seen.objects), scene.map, lights, route, clock=step).recentred()


def at_every_step(plan: Plan, pose: Float[Array, "3"], steps: int) -> Float[Array, "pose 3"]:
    """A plan of fewer than `steps` goes straight on at its last speed."""
    poses = densify(pose if plan.start is None else plan.start, plan.poses, int(plan.stride))[: steps + 1]
    pace = geometry.point_to_local(poses[-1, :2], poses[-2])[0]
    return jnp.concatenate([poses, geometry.advance(poses[-1], pace * np.arange(1, steps + 2 - len(poses)))])


def timed(plan: Plan) -> tuple[Float[Array, "_ 3"], Bool[Array, ""]]:
    """The plan's poses from its time 0 on, and whether they are usable. If not, they say to stand still."""
    poses = jnp.concatenate([(jnp.zeros(3) if plan.start is None else plan.start)[None], plan.poses])
    usable = (abs(poses) < _MAX_COORDINATE).all()
    return jnp.where(usable, poses, 0.0), usable


class _Traffic(NamedTuple):
    setting: Setting
    capacity: Capacity
    reactive: bool | Bool[Array, ""]


def _begin(scene: Scene, reactive: bool | Bool[Array, ""], capacity: Capacity) -> tuple[_Traffic | None, _World, Past]:
    now = scene.present
    past = Past(scene.ego.state[:now], scene.ego.valid[:now], traffic.logged_frame(scene.objects, np.arange(now)))
    logged = traffic.logged_frame(scene.objects, np.int32(now))
    if reactive is False:
        return None, _World(scene.ego.state[now], logged, None), past
    setting, agents, frame = traffic.start(scene, capacity)
    frame = jax.tree.map(lambda simulated, replayed: jnp.where(reactive, simulated, replayed), frame, logged)
    return _Traffic(setting, capacity, reactive), _World(scene.ego.state[now], frame, agents), past


def _advance(scene: Scene, others: _Traffic | None, world: _World, step: Array, aim: tracker.Reference) -> _World:
    ego, time = tracker.step(world.ego, aim, scene.ego.body.wheelbase), scene.present + step + 1

    def replayed() -> tuple[Agents | None, Frame]:
        return world.agents, traffic.logged_frame(scene.objects, time)

    def simulated() -> tuple[Agents | None, Frame]:
        assert others is not None and world.agents is not None
        return traffic.step(scene, others.setting, world.agents, world.ego, time, others.capacity)

    agents, frame = replayed() if others is None else jax.lax.cond(others.reactive, simulated, replayed)
    return _World(ego, frame, agents)


def drive(
    planner: Planner,
    params: Params,
    scene: Scene,
    key: Key[Array, ""],
    *,
    reactive: bool | Bool[Array, ""],
    replan_every: int = 1,
    capacity: Capacity | None = None,
) -> Episode:
    """Drives for as many steps as the scene has future; `Episode.valid` cuts that to the length of its log.

    The planner runs every `replan_every` steps of 0.1 s, and the tracker follows its last plan in between. It is shown
    the simulated past in the ego's present frame, without cameras. The official protocol replans at every step.
    With an array for `reactive`, one compiled program serves both kinds of traffic.
    """
    if replan_every < 1:
        raise ValueError(f"replan_every is {replan_every}; it must be a number of steps, 1 or more")
    scene, capacity = jax.tree.map(jnp.asarray, scene), capacity or Capacity.fitting(scene)
    valid, (others, world, past) = counted_steps(scene), _begin(scene, reactive, capacity)
    guide = command.guide(scene.map, scene.route)

    def tick(world: _World, inputs: tuple[Array, tracker.Reference]) -> tuple[_World, Any]:
        complete = jnp.bool_(True) if world.agents is None else world.agents.complete | ~jnp.bool_(reactive)
        return _advance(scene, others, world, *inputs), (world.ego, world.objects, complete)

    def replan(carry: tuple[_World, Past, Any], steps: Array) -> tuple[tuple[_World, Past, Any], tuple[Any, ...]]:
        (world, past, state), step = carry, steps[0]
        frame = world.ego[:3]
        briefed = planner.brief(params, scene, step, frame) if isinstance(planner, Privileged) else state
        observation = observe(scene, guide, past, world.ego, world.objects, step)
        plan, briefed = planner.plan(params, briefed, observation, jax.random.fold_in(key, step))
        poses, usable = timed(plan)
        aims = tracker.references(densify(poses[0], poses[1:], int(plan.stride)), frame, replan_every)
        world, (ego, objects, complete) = jax.lax.scan(tick, world, (steps, aims))
        ticks = ego, objects, complete & plan.complete
        state = state if isinstance(planner, Privileged) else briefed
        return (world, past.after(ego, objects), state), (ticks, geometry.to_world(poses, frame), usable)

    steps = np.arange(len(valid) + -len(valid) % replan_every).reshape(-1, replan_every)
    ticks, plans, usable = jax.lax.scan(replan, (world, past, planner.init_state()), steps)[1]
    ego, objects, complete = jax.tree.map(lambda field: field.reshape(-1, *field.shape[2:])[: len(valid)], ticks)
    invalid = (~usable & valid[steps[:, 0]]).any()
    return Episode(ego, tracks(scene, objects), valid, invalid, (complete | ~valid).all(), plans)
