"""ReflectDrive-2 at a size that compiles quickly."""

import dataclasses
import functools

import jax

import reflect_jax
from common.train.config import build_method
from tests import builders
from tests.planr1_setup import busy_scene

MICRO = {
    "rig.height": 8,
    "rig.width": 16,
    "vit.width": 8,
    "decoder.width": 16,
    "decoder.layers": 2,
    "decoder.ffn_width": 16,
    "decoder.expert_width": 8,
    "model.merge": (2, 1, 1),
    "grid.first": (-3.2, -12.8),
    "grid.step": (0.4, 0.4),
    "grid.bins": (160, 64),
    "model.goal_top_k": 32,
    "rl.goals": 3,
}


@functools.cache
def micro(**overrides):
    config = reflect_jax.default_config("small")
    config.update_from_flattened_dict(MICRO | overrides)
    method = build_method(config)
    params = method.init(jax.random.key(0))
    return method, jax.device_put(params | {"reference": params["policy"]})


def scene(log=None):
    return busy_scene(log, view=dataclasses.replace(builders.VIEW, areas=(1, 4)))
