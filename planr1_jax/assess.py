"""Held-out scores of 8 s drives: the reward and its terms."""

import dataclasses

import jax.numpy as jnp

from common import geometry
from common.arrays import StaticInt
from common.method import Outcome, Params, Replay
from common.scene import Scene, State
from planr1_jax import inputs
from planr1_jax.inputs import Agents
from planr1_jax.planner import PlanR1
from planr1_jax.reward import Drive, reward
from planr1_jax.settings import HISTORY, HORIZON, STRIDE, TOKEN_SECONDS, RewardSettings
from planr1_jax.stages import drive_of


@dataclasses.dataclass(frozen=True)
class Assessor:
    """Always judges by the paper's reward, so that runs tuned on different rewards can be compared."""

    planner: PlanR1

    def greedy(self, params: Params, scene: Scene) -> Outcome:
        """The planner, among agents that the world model drives."""
        start = self.planner.start(params["vocabulary"], scene.observe(), self.planner.inputs.agents)
        return _outcome(scene, start.agents, drive_of(start, self.planner.imagine(params, start).nodes))

    def log(self, scene: Scene) -> Outcome:
        """The logged driver, among replayed agents."""
        return _outcome(scene, *self._replay(scene))

    def constant_velocity(self, scene: Scene) -> Outcome:
        """Straight on at the present speed, among replayed agents."""
        agents, drive = self._replay(scene)
        distance = scene.ego.state[scene.present, State.VX] * TOKEN_SECONDS * jnp.arange(HORIZON + 1)
        straight = geometry.advance(drive.pose[0, 1], distance)
        return _outcome(scene, agents, drive._replace(pose=drive.pose.at[0, 1:].set(straight)))

    def _replay(self, scene: Scene) -> tuple[Agents, Drive]:
        observation, settings = scene.observe(), self.planner.inputs
        agents = inputs.choose_agents(observation, inputs.ranking(observation, settings.route_focus), settings.agents)
        return agents, Drive(*(field[:, HISTORY - 1 :] for field in inputs.keyframes(scene, agents)))


def _outcome(scene: Scene, agents: Agents, drive: Drive) -> Outcome:
    earned = reward(scene, agents, drive, RewardSettings())
    terms = earned.terms
    broke = {name: (terms[name] == 0) & earned.alive for name in ("road", "collision", "obstacle")}
    scores = {
        "reward": (earned.total * earned.alive).mean(),
        "unsafe": earned.unsafe,
        "at_fault_collision": (broke["collision"] | broke["obstacle"]).any(),
        "off_road": broke["road"].any(),
        **{name: terms[name].mean(where=earned.alive) for name in ("comfort", "ttc", "speed", "progress")},
        "complete": scene.complete,
    }
    front, rear, left, right = agents.extent.T
    centre = geometry.advance(drive.pose[:, 1:], ((front - rear) / 2)[:, None])
    size = jnp.stack([front + rear, left + right], axis=-1)
    failures = {name: jnp.where(steps.any(), steps.argmax() + 1, -1) for name, steps in broke.items()}
    return Outcome(scores, Replay(centre, size, agents.kind, drive.valid[:, 1:], StaticInt(STRIDE), failures))
