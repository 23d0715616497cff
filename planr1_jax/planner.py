"""Plan-R1 as a `Planner`."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp

from common import geometry
from common.arrays import Array, Key, StaticInt
from common.method import Params, Plan
from common.nn.blueprint import Blueprint
from common.scene import Observation
from planr1_jax import inputs
from planr1_jax.elements import choose_elements
from planr1_jax.model import Network
from planr1_jax.rollout import Rollout, Start, roll_out
from planr1_jax.settings import HISTORY, HORIZON, STRIDE, InputSettings, ModelSettings
from planr1_jax.tokens import Vocabulary, tokenise


@dataclasses.dataclass(frozen=True)
class PlanR1:
    """Parameters have the parts "vocabulary" and "policy" and, once the policy has been tuned away from it, "world"."""

    model: ModelSettings
    inputs: InputSettings
    precision: str = "float32"
    horizon: int = HORIZON  # tokens in a plan

    @functools.cached_property
    def _blueprint(self) -> Blueprint[Network]:
        return Blueprint(functools.partial(Network, self.model, jnp.dtype(self.precision)))

    def init(self, key: Key[Array, ""]) -> dict[str, Any]:
        return self._blueprint.init(key)

    def network(self, weights: dict[str, Any]) -> Network:
        return self._blueprint.bind(weights)

    def start(self, vocabulary: Vocabulary, observation: Observation, agents: int) -> Start:
        """The networks' inputs. Each history is moved rigidly so that it ends at its agent's true present pose."""
        near = inputs.ranking(observation, self.inputs.route_focus)
        chosen = inputs.choose_agents(observation, near, agents)
        pose, seen = inputs.keyframes(observation, chosen)
        history = tokenise(vocabulary, chosen.kind, pose, seen)
        anchored = geometry.to_world(geometry.to_local(history.pose, history.pose[:, -1:]), pose[:, HISTORY, None])
        elements = choose_elements(observation, near, self.inputs, self.model.hops)
        return Start(vocabulary, chosen, elements, history._replace(pose=anchored))

    def imagine(self, params: Params, start: Start, **options: Any) -> Rollout:
        """A rollout of all agents. The options are those of `roll_out`, and by default it is greedy."""
        if "world" not in params:
            return roll_out(self.network(params["policy"]), None, start, **options)
        return roll_out(self.network(params["world"]), self.network(params["policy"]), start, **options)

    def init_state(self) -> None:
        return None

    def plan(self, params: Params, state: None, observation: Observation, key: Key[Array, ""]) -> tuple[Plan, None]:
        start = self.start(params["vocabulary"], observation, self.inputs.plan_agents)
        rollout = self.imagine(params, start, horizon=self.horizon)
        return Plan(rollout.nodes.pose[0], StaticInt(STRIDE), complete=rollout.complete.all()), state
