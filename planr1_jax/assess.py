"""Held-out scores of 8 s drives: the reward and its terms."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp

from common import geometry
from common.arrays import Array, Bool, Float, StaticInt
from common.method import Outcome, Params, Replay
from common.scene import Scene, State
from planr1_jax import inputs, probes
from planr1_jax.inputs import Agents
from planr1_jax.planner import PlanR1
from planr1_jax.reward import Drive, reward
from planr1_jax.settings import HISTORY, HORIZON, STRIDE, TOKEN_SECONDS, RewardSettings
from planr1_jax.stages import drive_of


class Driven(NamedTuple):
    agents: Agents
    drive: Drive
    complete: Bool[Array, ""]
    probed: dict[str, Array] | None = None  # more scores


@dataclasses.dataclass(frozen=True)
class Assessor:
    """The ways to drive a held-out scene."""

    planner: PlanR1
    samples: int = 0  # for pass@k
    top_k: int = 0
    history_noise: tuple[float, ...] = ()

    def drive(self, params: Params, scene: Scene) -> Driven:
        probed = probes.pass_at_k(self.planner, params, scene, self.samples, self.top_k) if self.samples else {}
        probed |= probes.world_errors(self.planner, params, scene, self.history_noise) if self.history_noise else {}
        return self.greedy(params, scene)._replace(probed=probed or None)

    def greedy(self, params: Params, scene: Scene) -> Driven:
        """The planner, among agents that the world model drives."""
        start = self.planner.start(params["vocabulary"], scene.observe(), self.planner.inputs.agents)
        rollout = self.planner.imagine(params, start)
        return Driven(start.agents, drive_of(start, rollout.nodes), rollout.complete.all())

    def difficulty(self, params: Params, scene: Scene) -> Float[Array, ""]:
        """1 if the frozen planner is unsafe here, and a little for a near miss."""
        scores = judge(
            scene, self.greedy({"vocabulary": params["vocabulary"], "policy": params["world"]}, scene)
        ).scores
        return jnp.where(scores["unsafe"], 1.0, 0.25 * (scores["ttc"] < 1))

    def constant_velocity(self, params: Params, scene: Scene) -> Driven:
        """Straight on at the present speed, among replayed agents."""
        agents, drive, complete, _ = self.log(params, scene)
        distance = scene.ego.state[scene.present, State.VX] * TOKEN_SECONDS * jnp.arange(HORIZON + 1)
        straight = geometry.advance(drive.pose[0, 1], distance)
        return Driven(agents, drive._replace(pose=drive.pose.at[0, 1:].set(straight)), complete)

    def log(self, params: Params, scene: Scene) -> Driven:
        """The logged driver, among replayed agents."""
        observation, settings = scene.observe(), self.planner.inputs
        agents = inputs.choose_agents(observation, inputs.ranking(observation, settings.route_focus), settings.agents)
        drive = Drive(*(field[:, HISTORY - 1 :] for field in inputs.keyframes(scene, agents)))
        return Driven(agents, drive, jnp.array(True))


def judge(scene: Scene, driven: Driven) -> Outcome:
    """Always by the paper's reward, so that runs tuned on different rewards can be compared."""
    agents, drive, complete, probed = driven
    earned = reward(scene, agents, drive, RewardSettings())
    terms = earned.terms
    broke = {name: (terms[name] == 0) & earned.alive for name in ("road", "collision", "obstacle")}
    scores = {
        "reward": (earned.total * earned.alive).mean(),
        "unsafe": earned.unsafe,
        "at_fault_collision": (broke["collision"] | broke["obstacle"]).any(),
        "off_road": broke["road"].any(),
        **{name: terms[name].mean(where=earned.alive) for name in ("comfort", "ttc", "speed", "progress")},
        "complete": earned.complete & complete,
        **(probed or {}),
    }
    front, rear, left, right = agents.extent.T
    centre = geometry.advance(drive.pose[:, 1:], ((front - rear) / 2)[:, None])
    size = jnp.stack([front + rear, left + right], axis=-1)
    failures = {name: jnp.where(steps.any(), steps.argmax() + 1, -1) for name, steps in broke.items()}
    return Outcome(scores, Replay(centre, size, agents.kind, drive.valid[:, 1:], StaticInt(STRIDE), failures))
