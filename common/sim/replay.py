"""Planners that decide nothing: one hands the tracker what the ego really did, and one goes straight on."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from common import geometry
from common.arrays import Array, Float, Int, Key, StaticInt
from common.method import Params, Plan
from common.scene import DT, Observation, Scene, State


class Script(NamedTuple):
    """Rear-axle poses 0.1 s apart from the scene's present on, and where the ego is in them, in the scene's frame."""

    poses: Float[Array, "time 3"]
    step: Int[Array, ""]
    ego: Float[Array, "3"]


@dataclasses.dataclass(frozen=True)
class Replay:
    """A privileged planner. Its state is a whole script; by default the log, continued at its last velocity."""

    horizon: int = 80  # steps

    def init_state(self) -> None:
        """Nothing: `brief` gives this planner its state."""

    def brief(self, params: Params, scene: Scene, step: Int[Array, ""], ego: Float[Array, "3"]) -> Script:
        """`params["poses"]`, if given, is replayed in place of the log."""
        return Script(params["poses"] if "poses" in params else self._log(scene), step, ego)

    def _log(self, scene: Scene) -> Float[Array, "_ 3"]:
        states, valid = jnp.asarray(scene.ego.state)[scene.present :], scene.ego.valid[scene.present :]
        steps, last = np.arange(len(states) + self.horizon), (jnp.cumsum(~valid) == 0).sum() - 1
        velocity = geometry.rotate(states[last, State.VX : State.VY + 1], states[last, State.HEADING])
        beyond = DT * jnp.maximum(steps - last, 0)[:, None] * jnp.append(velocity, 0.0)
        return states[jnp.minimum(steps, last), :3] + beyond

    def plan(self, params: Params, state: Script, observation: Observation, key: Key[Array, ""]) -> tuple[Plan, Script]:
        poses = geometry.to_local(jnp.asarray(state.poses)[state.step + np.arange(self.horizon + 1)], state.ego)
        return Plan(poses[1:], StaticInt(1), start=poses[0]), state


@dataclasses.dataclass(frozen=True)
class ConstantVelocity:
    """Keeps the present speed and heading."""

    horizon: int = 80  # steps

    def init_state(self) -> None:
        return None

    def plan(self, params: Params, state: None, observation: Observation, key: Key[Array, ""]) -> tuple[Plan, None]:
        distance = observation.ego.state[-1, State.VX] * DT * jnp.arange(1, self.horizon + 1)
        return Plan(geometry.advance(jnp.zeros(3), distance), StaticInt(1)), state
