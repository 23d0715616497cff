"""Planners that export in a second or two."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from common.arrays import StaticInt
from common.method import Plan
from common.nn.blueprint import Blueprint
from common.nn.decoder import Decoder, DecoderSettings
from common.nn.dot_attention import attend
from common.nn.layers import standardise
from common.nn.vit import ViT, ViTSettings
from common.scene import State
from common.sim import cameras
from tests import toy_method
from tests.planr1_setup import busy_scene

PARAMS = {"kernel": np.random.default_rng(0).normal(size=(11, 32)).astype(np.float32)}


class Toy:
    """One program, with attention, a norm, ranking and a state."""

    def init_state(self):
        return {"calls": jnp.int32(0)}

    def plan(self, params, state, observation, key):
        x = standardise(observation.ego.state @ params["kernel"]).reshape(1, -1, 4, 8)
        read = attend(x[:, :, :2], x[:, :, 2:3], x[:, :, 3:], causal=True)[0, :, 0]
        poses = read[jax.lax.top_k(-observation.ego.state[:, 0], 8)[1], :3] + observation.route.command
        return Plan(poses + state["calls"], StaticInt(5)), {"calls": state["calls"] + 1}


@dataclasses.dataclass(frozen=True)
class Stalling(toy_method.Straight):
    """Its gain on the speed is 1, but for a sum that loses it in bfloat16."""

    precision: str = "float32"

    def plan(self, params, state, observation, key):
        gain = (512 + jnp.sign(observation.ego.state[-1, State.VX])).astype(self.precision).astype(jnp.float32) - 512
        return super().plan(jax.tree.map(lambda each: gain * each, params), state, observation, key)


def build(config):
    return dataclasses.replace(toy_method.build(config), planner=Stalling())


@functools.cache
def observation():
    return busy_scene().observe()


RIG = cameras.Rig(height=8, width=16)
VIT = Blueprint(functools.partial(ViT, ViTSettings(8, 16, 2, 1, 16), (RIG.height, RIG.width)))
DECODER = Blueprint(functools.partial(Decoder, DecoderSettings(16, 2, 1, 1, 16)))


@dataclasses.dataclass(frozen=True)
class Seeing:
    """The camera planners' backbones, with no argmax behind them for rounding to tip."""

    precision: str

    def sense(self, observation):
        return cameras.sense(RIG, observation)

    def init_state(self):
        return None

    def plan(self, params, state, observation, key):
        images, decoder = self.sense(observation).cameras.images[0], DECODER.bind(params["decoder"])
        x = VIT.bind(params["vision"])(images, jnp.dtype(self.precision)).reshape(-1, 16)
        hidden = decoder.extend(x[None], decoder.cache(x), expert=False)
        return Plan(hidden[0, :, :3].astype(jnp.float32), StaticInt(5)), state


@functools.cache
def seeing_params():
    return jax.jit(lambda key: {"vision": VIT.init(key), "decoder": DECODER.init(key)})(jax.random.key(0))
