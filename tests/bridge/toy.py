"""A planner that exports in a second: one program, with attention, a norm, ranking and a state."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from common.arrays import StaticInt
from common.bridge.interface import Interface
from common.method import Plan
from common.nn.dot_attention import attend
from common.nn.layers import standardise
from tests.planr1_setup import busy_scene

PARAMS = {"kernel": np.random.default_rng(0).normal(size=(11, 32)).astype(np.float32)}


class Toy:
    def init_state(self):
        return {"calls": jnp.int32(0)}

    def plan(self, params, state, observation, key):
        x = standardise(observation.ego.state @ params["kernel"]).reshape(1, -1, 4, 8)
        read = attend(x[:, :, :2], x[:, :, 2:3], x[:, :, 3:], causal=True)[0, :, 0]
        poses = read[jax.lax.top_k(-observation.ego.state[:, 0], 8)[1], :3] + observation.route.command
        return Plan(poses + state["calls"], StaticInt(5)), {"calls": state["calls"] + 1}


@functools.cache
def interface():
    return Interface(Toy(), busy_scene().observe())
