"""MAPLE as a `Planner`: one pass, and the ego's head alone."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import traverse_util

from common.arrays import Array, Key, StaticInt
from common.method import Params, Plan
from common.nn import huggingface, pretrained
from common.nn.blueprint import Blueprint, init_parts
from common.nn.decoder import DecoderSettings
from common.nn.vit import ViT, ViTSettings
from common.scene import Observation
from common.sim import cameras
from maple_jax import labels
from maple_jax.agents import drivable
from maple_jax.model import Network
from maple_jax.percept import Percept
from maple_jax.perception import Detections, Perception, believed
from maple_jax.settings import STRIDE, ModelSettings, PerceptionSettings, RolloutSettings


def _merged(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    return traverse_util.unflatten_dict(traverse_util.flatten_dict(first) | traverse_util.flatten_dict(second))


@dataclasses.dataclass(frozen=True)
class Maple:
    """Parameters have the parts "vision" (the ViT), "perception" and "policy"; with LoRA also "language", which is the
    frozen rest of the policy; and after their stages the "styles" and the frozen "reference"."""

    sensors: cameras.Rig
    vit: ViTSettings
    perception: PerceptionSettings
    decoder: DecoderSettings
    model: ModelSettings
    rollout: RolloutSettings
    controller: str = "zoo"
    has_path: bool = True
    precision: str = "float32"

    @functools.cached_property
    def _blueprints(self) -> dict[str, Blueprint[Any]]:
        policy = self.model, self.rollout, self.perception, self.decoder, jnp.dtype(self.precision)
        sight: dict[str, Any] = {
            "vision": functools.partial(ViT, self.vit, (self.sensors.height, self.sensors.width)),
            "perception": functools.partial(Perception, self.perception, self.vit.width, self.vit.remat),
        }
        makers = {"policy": functools.partial(Network, *policy)} | ({} if self.perception.vector else sight)
        return {name: Blueprint(make) for name, make in makers.items()}

    @property
    def rig(self) -> cameras.Rig | None:
        return None if self.perception.vector else self.sensors

    @property
    def trainable(self) -> tuple[str, ...]:
        return tuple(self._blueprints)

    def init(self, key: Key[Array, ""]) -> Params:
        params = init_parts(self._blueprints, key)
        if self.model.lora_rank:
            language = params["policy"]["decoder"]
            params["policy"]["decoder"] = {"layers": {"lora": language["layers"].pop("lora")}}
            params["language"] = {"decoder": language}
        return params

    def initial(self, key: Key[Array, ""], *, vit: str, decoder: str) -> Params:
        """Fresh parameters with the named pretrained models in them."""
        vit = "" if self.perception.vector else vit
        pretrained.require_sizes(vit, self.vit, decoder, self.decoder)
        params = jax.jit(self.init)(key)
        if decoder:
            params["policy"]["instructions"] = pretrained.instructions(decoder, self.model.instruction_tokens)
            params["language" if self.model.lora_rank else "policy"]["decoder"] = huggingface.load_decoder(decoder)[1]
        if vit:
            params["vision"] = huggingface.load_vit(vit, (self.sensors.height, self.sensors.width))[1]
        return jax.device_get(params)

    def network(self, params: Params, part: str = "policy") -> Network:
        return self._blueprints["policy"].bind(_merged(params.get("language", {}), params[part]))

    def sense(self, observation: Observation) -> Observation:
        """Real images if the observation has them, and rendered ones if not. Only vector mode keeps boxes and map."""
        if self.perception.vector:
            return observation
        return cameras.sense(self.sensors, observation, blank=self.perception.blank_images)

    def perceive(self, params: Params, sensed: Observation) -> tuple[Percept, Detections | None]:
        settings, ego = self.perception, sensed.ego
        if settings.vector:
            true = labels.true_objects(sensed, settings.objects)[0], labels.true_lines(sensed, settings.lines)
            return Percept(*true, None, ego.state[-1], ego.body.size, sensed.route.command), None
        assert sensed.cameras is not None
        vit, perception = (self._blueprints[name].bind(params[name]) for name in ("vision", "perception"))
        found = perception(vit(sensed.cameras.images, jnp.dtype(self.precision)), sensed)
        return believed(found, sensed, settings), found

    def init_state(self) -> None:
        return None

    def plan(self, params: Params, state: None, observation: Observation, key: Key[Array, ""]) -> tuple[Plan, None]:
        network = self.network(params)
        context = network.context(self.perceive(params, self.sense(observation))[0])
        hidden, team = network.present(context)[:1], network.pool.team(context.command, jnp.zeros(0, int))
        waypoints = team.decode(team.prior(hidden).mean, hidden, context.cast.start.speed[:1])[0]
        path = network.path(hidden[0]) if self.has_path and self.controller == "simlingo" else None
        return Plan(drivable(waypoints), StaticInt(STRIDE), path=path), None
