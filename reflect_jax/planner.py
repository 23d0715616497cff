"""ReflectDrive-2 as a `Planner`."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp

from common.arrays import Array, Int, Key, StaticInt
from common.method import Params, Plan
from common.nn.blueprint import Blueprint, init_parts
from common.nn.decoder import DecoderSettings
from common.nn.vit import ViT, ViTSettings
from common.scene import Observation
from common.sim import cameras
from reflect_jax import alternating, chain, goals
from reflect_jax.alternating import Memory
from reflect_jax.model import Context, Network, Percept
from reflect_jax.settings import SLOTS, STRIDE, ModelSettings, ServingSettings
from reflect_jax.tokens import Grid


def predictor(network: Network, context: Context) -> chain.Predictor:
    return lambda tokens: network.predict(context, network.read(context, tokens), tokens)


@dataclasses.dataclass(frozen=True)
class ReflectDrive:
    """Parameters have the parts "vision" (the ViT) and "policy" and, after RL, the frozen "reference"."""

    rig: cameras.Rig
    vit: ViTSettings
    decoder: DecoderSettings
    grid: Grid
    model: ModelSettings
    serving: ServingSettings
    precision: str = "float32"

    @functools.cached_property
    def _blueprints(self) -> dict[str, Blueprint[Any]]:
        rig, patch = self.rig, self.vit.patch
        patches = rig.frames, len(rig.yaws), rig.height // patch, rig.width // patch, self.vit.width
        return {
            "vision": Blueprint(functools.partial(ViT, self.vit, (rig.height, rig.width))),
            "policy": Blueprint(functools.partial(Network, self.model, self.decoder, self.grid, patches)),
        }

    def init(self, key: Key[Array, ""]) -> Params:
        return init_parts(self._blueprints, key)

    def network(self, weights: dict[str, Any]) -> Network:
        return self._blueprints["policy"].bind(weights)

    def sense(self, observation: Observation) -> Observation:
        """Real images if the observation has them, and rendered ones if not. Boxes and the map go no further."""
        return cameras.sense(self.rig, observation, blank=self.model.blank_images)

    def perceive(self, params: Params, sensed: Observation) -> Percept:
        assert sensed.cameras is not None
        patches = self._blueprints["vision"].bind(params["vision"])(sensed.cameras.images, jnp.dtype(self.precision))
        return Percept(patches, sensed.ego.state[-1], sensed.route.command)

    def prefill(self, params: Params, sensed: Observation) -> tuple[Network, Context]:
        network = self.network(params["policy"])
        return network, network.context(self.perceive(params, sensed), cached=self.serving.prefix_cache)

    def full_frame(self, network: Network, context: Context, count: int = 1) -> tuple[goals.Goals, chain.Chain]:
        """Decision, draft and edit, for the `count` best goals."""
        serving = self.serving
        rounds = chain.full_rounds(SLOTS, serving.draft_rounds, serving.edit_rounds, self.model.edit_slots)
        candidates = goals.decide(network, context, count)
        return candidates, chain.run(predictor(network, context), candidates.start, rounds)

    def lite_frame(self, network: Network, context: Context, tokens: Int[Array, "slot"]) -> chain.Chain:
        """Two edits of an earlier plan. Its goal is stale, so the first may move it."""
        rounds = [chain.Round(self.model.edit_slots, True, frees_goal) for frees_goal in (True, False)]
        return chain.run(predictor(network, context), tokens[None], rounds)

    def init_state(self) -> Memory | None:
        return alternating.nothing() if self.serving.asd else None

    def plan(
        self, params: Params, state: Memory | None, observation: Observation, key: Key[Array, ""]
    ) -> tuple[Plan, Memory | None]:
        sensed = self.sense(observation)
        network, context = self.prefill(params, sensed)

        def afresh() -> tuple[Array, bool]:
            return self.full_frame(network, context)[1].states[-1, 0], True

        def edited() -> tuple[Array, bool]:
            return self.lite_frame(network, context, self.grid.encode(carried)).states[-1, 0], False

        if state is None:
            tokens = afresh()[0]
        else:
            carried, lite = alternating.carry_over(state, sensed)
            tokens, full = jax.lax.cond(lite, edited, afresh)
            state = Memory(self.grid.decode(tokens), jnp.int32(sensed.clock), jnp.int32(sensed.route.command), full)
        # Tokens are always finite, so a broken input would otherwise pass for a plan.
        poses = jnp.where(jnp.isfinite(context.prefix).all(), self.grid.poses(tokens), jnp.nan)
        return Plan(poses, StaticInt(STRIDE)), state
