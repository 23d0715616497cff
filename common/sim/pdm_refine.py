"""Plan-R1's rule-based post-processing, around any planner: PDM-Closed choosing among variants of the learned plan."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from common.arrays import Array, Int, Key
from common.method import Params, Plan, Planner
from common.scene import Observation
from common.sim import pdm_closed, pdm_forecast, route
from common.sim.closed_loop import at_every_step
from common.sim.pdm_closed import Settings
from common.sim.pdm_forecast import Excused
from common.sim.route_path import path_of

PLAN_R1 = pdm_closed.NUPLAN._replace(rules=pdm_closed.NUPLAN.rules._replace(comfort_weight=10.0, comfort_scale=0.7))


class Memory(NamedTuple):
    planner: Any
    calls: Int[Array, ""]
    excused: Excused


@dataclasses.dataclass(frozen=True)
class Refined:
    """Chooses among 21 candidates: five IDM profiles each on the centreline, on the learned path and on that path a
    metre to either side; and the learned plan itself. It brakes, at any speed, if the winner still collides within 2 s.
    """

    planner: Planner
    settings: Settings = PLAN_R1
    settling_calls: int = 8  # at the start of an episode, in which the learned plan is kept unless it must brake
    points: int = route.POINTS

    @property
    def rig(self) -> Any:
        """The cameras of the planner inside, if it has any."""
        return getattr(self.planner, "rig", None)

    def init_state(self) -> Memory:
        return Memory(self.planner.init_state(), jnp.int32(0), pdm_forecast.nothing_excused())

    def plan(self, params: Params, state: Memory, observation: Observation, key: Key[Array, ""]) -> tuple[Plan, Memory]:
        lanes, ego, steps = observation.map.lanes, jnp.asarray(observation.ego.state[-1]), self.settings.steps
        plan, inner = self.planner.plan(params, state.planner, observation, key)
        learned = at_every_step(plan, ego[:3], steps)

        lane = route.start_lane(lanes, observation.route, observation.ego.body, ego[:3])
        centreline = route.path_along(lanes, route.search(lanes, observation.route, lane), ego[:3], self.points)
        points = max(len(centreline.poses), len(learned))
        paths = jax.tree.map(
            lambda one, three: jnp.concatenate([one[None], three]),
            centreline.padded(points),
            pdm_closed.with_offsets(path_of(learned).padded(points)),
        )
        forecast, excused = pdm_forecast.forecast(observation, self.settings.radius, state.excused)
        limit = pdm_closed.speed_limit(observation, lane)
        candidates = jnp.concatenate(
            [pdm_closed.propose(observation, forecast, paths, limit, self.settings), learned[None]]
        )
        cap = jnp.where(limit > 0, limit, jnp.inf)
        choice = pdm_closed.choose(observation, forecast, centreline, candidates, self.settings.rules, cap)

        poses = jnp.where(state.calls < self.settling_calls, learned, choice.best)
        poses = jnp.where(choice.collides_soon, pdm_closed.emergency_stop(ego, steps), poses)
        poses = jnp.where(jnp.isfinite(learned).all(), poses, jnp.nan)  # a broken planner must not pass for a good one
        return pdm_closed.plan_of(poses)._replace(complete=plan.complete), Memory(inner, state.calls + 1, excused)
