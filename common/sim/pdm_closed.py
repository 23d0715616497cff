"""PDM-Closed (Dauner et al., 2023): simulate IDM candidates around the centreline, and take the best.

It is a planner for the closed loop, and the source of PDMS's reference.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Bool, Float, Int, Key, StaticInt
from common.method import Params, Plan
from common.scene import DT, Observation, Scene, State, speed_of
from common.score import comfort, pdms
from common.sim import pdm_candidates, pdm_forecast, route
from common.sim.pdm_forecast import Excused, Forecast
from common.sim.route_path import Path

OFFSETS = np.float32([0.0, -1.0, 1.0])  # metres to the left
_FALLBACK_SPEED = 15.0
_EMERGENCY_STEPS = 20
_REFERENCE_POINTS = 1024


class Settings(NamedTuple):
    steps: int  # planned
    radius: float  # metres within which objects are seen
    rules: pdms.Rules


NAVSIM = Settings(steps=50, radius=100.0, rules=pdms.NAVSIM)
NUPLAN = Settings(
    steps=80,
    radius=50.0,
    rules=pdms.Rules(least_progress=0.1, lanes_are_road=True, direction_counts=True, negative_progress=True),
)


class Choice(NamedTuple):
    candidates: Float[Array, "candidate pose 3"]  # as planned, from the present on
    scores: Float[Array, "candidate"]
    drives: pdms.Drives

    @property
    def best(self) -> Float[Array, "pose 3"]:
        return self.candidates[self.scores.argmax()]

    @property
    def collides_soon(self) -> Bool[Array, ""]:
        return self.drives.collision_step[self.scores.argmax()] <= _EMERGENCY_STEPS


def with_offsets(path: Path) -> Path:
    """The path and its shifted copies, stacked."""
    return jax.vmap(path.shifted)(OFFSETS)


def speed_limit(observation: Observation, lane: Int[Array, ""]) -> Float[Array, ""]:
    """0 if unknown."""
    return jnp.where(lane >= 0, jnp.asarray(observation.map.lanes.speed_limit)[lane], 0.0)


def propose(
    observation: Observation, forecast: Forecast, paths: Path, limit: Float[Array, ""], settings: Settings
) -> Float[Array, "candidate pose 3"]:
    ego, top_speed = observation.ego, jnp.where(limit > 0, limit, _FALLBACK_SPEED)
    return pdm_candidates.generate(paths, jnp.asarray(ego.state[-1]), ego.body, forecast, top_speed, settings.steps)


def choose(
    observation: Observation,
    forecast: Forecast,
    centreline: Path,
    candidates: Float[Array, "candidate pose 3"],
    rules: pdms.Rules,
    speed_cap: Float[Array, ""] | float = np.inf,
) -> Choice:
    """Scores the first 4 s of each candidate against the forecast. One that ever exceeds `speed_cap` scores 0."""
    ego, objects = observation.ego, forecast.tracks(pdms.OBJECT_STEPS)
    world = pdms.World(ego.state[-1], ego.body, objects, observation.map, observation.route, centreline.poses[:, :2])
    drives = pdms.drive(world, candidates[:, : pdms.STEPS + 1], rules)
    lawful = (speed_of(drives.states) <= speed_cap).all(axis=1)
    multiplier = drives.multiplier(rules) * lawful
    scores = pdms.aggregate(drives, multiplier, (multiplier * drives.raw_progress).max(), rules)[1]
    return Choice(candidates, scores, drives)


def decide(
    observation: Observation, centreline: Path, limit: Float[Array, ""], settings: Settings, excused: Excused
) -> tuple[Choice, Excused]:
    """The 15 candidates around a given centreline, scored."""
    forecast, excused = pdm_forecast.forecast(observation, settings.radius, excused)
    candidates = propose(observation, forecast, with_offsets(centreline), limit, settings)
    return choose(observation, forecast, centreline, candidates, settings.rules), excused


def emergency_stop(state: Float[Array, "11"], steps: int) -> Float[Array, "pose 3"]:
    """A straight line at the speed, perhaps negative, that makes the tracker brake as hard as comfort allows."""
    speed, bounds = state[State.VX], comfort.BOUNDS["longitudinal_acceleration"]
    rolling = 1.1 * (speed + jnp.clip(-10 * speed, *bounds))
    creeping = jnp.clip(-4 * speed - state[State.AX], *bounds)
    return geometry.advance(state[:3], jnp.where(speed > 0.2, rolling, creeping) * DT * np.arange(steps + 1))


def plan_of(poses: Float[Array, "pose 3"]) -> Plan:
    return Plan(poses[1:], StaticInt(1), poses[0])


class Memory(NamedTuple):
    chain: Int[Array, "depth"]  # the centreline's lanes, which are chosen once; -1 before that
    excused: Excused


@dataclasses.dataclass(frozen=True)
class PDMClosed:
    """The planner as published for nuPlan. Lanes and objects must keep their indices through an episode."""

    settings: Settings = NUPLAN
    brake_below: float = 5.0  # m/s; any faster, and it does not brake for a coming collision
    points: int = route.POINTS  # vertices of the centreline in use at a time

    def init_state(self) -> Memory:
        return Memory(jnp.full(route.DEPTH, -1, jnp.int32), pdm_forecast.nothing_excused())

    def plan(self, params: Params, state: Memory, observation: Observation, key: Key[Array, ""]) -> tuple[Plan, Memory]:
        lanes, ego = observation.map.lanes, jnp.asarray(observation.ego.state[-1])
        lane = route.start_lane(lanes, observation.route, observation.ego.body, ego[:3])
        chain = jnp.where(state.chain[0] >= 0, state.chain, route.search(lanes, observation.route, lane))
        centreline = route.path_along(lanes, chain, ego[:3], self.points)
        choice, excused = decide(observation, centreline, speed_limit(observation, lane), self.settings, state.excused)
        brakes = choice.collides_soon & (speed_of(ego) <= self.brake_below)
        return plan_of(jnp.where(brakes, emergency_stop(ego, self.settings.steps), choice.best)), Memory(chain, excused)


@jax.jit
def reference(scene: Scene) -> pdms.Reference:
    """PDMS's official reference: planned from the present alone, and judged among the `pdms.keyframed` objects.

    It does not depend on the proposals, so it can be computed once and kept.
    """
    observation = scene.observe()
    lanes, pose = scene.map.lanes, jnp.asarray(observation.ego.pose[-1])
    lane = route.start_lane(lanes, scene.route, scene.ego.body, pose)
    centreline = route.path_along(lanes, route.search(lanes, scene.route, lane), pose, _REFERENCE_POINTS)
    choice = decide(observation, centreline, speed_limit(observation, lane), NAVSIM, pdm_forecast.nothing_excused())[0]
    found = pdms.reference_of(pdms.keyframed(scene), centreline.poses[:, :2], choice.best[: pdms.STEPS + 1])
    fits = centreline.covers(centreline.project(pose[:2]) + pdms.VIEW.radius)
    return found._replace(complete=found.complete & (lane >= 0) & fits)


@jax.jit
def score(scene: Scene, proposals: Float[Array, "..."]) -> dict[str, Array]:
    """`pdms.score` as the benchmark sets it up: objects known at 2 Hz, and PDM-Closed's reference."""
    return pdms.score(pdms.keyframed(scene), proposals, reference(scene))
