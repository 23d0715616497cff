"""MAPLE at a size that compiles quickly, on a road with one traffic light."""

import dataclasses
import functools

import jax
import numpy as np

import maple_jax
from common.train.config import build_method
from maple_jax.planner import Maple
from tests import builders
from tests.sim import crossroads

VIEW = dataclasses.replace(crossroads.VIEW, future=70, min_future=70, objects=16)
MICRO = {"decoder.width": 16, "model.head_width": 8, "model.surroundings": 8, "model.styles": 3, "rollout.steps": 4}
VECTOR = {"perception.vector": True}


def config_of(**overrides):
    config = maple_jax.default_config("tiny")
    config.update_from_flattened_dict(MICRO | overrides)
    return config


@functools.cache
def micro(**overrides):
    """The method, and random parameters that are large enough for every input to matter."""
    method, rng = build_method(config_of(**overrides)), np.random.default_rng(0)
    assert isinstance(method.planner, Maple)
    shapes = jax.eval_shape(method.planner.init, jax.random.key(0))
    params = jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape).astype(np.float32), shapes)
    styles = {"centres": rng.random((3, 6), np.float32), "spread": np.ones(6, np.float32)}
    return method, jax.device_put(params | {"reference": params["policy"], "styles": styles, "progress": 1.0})


def scene(*others, **options):
    return crossroads.scene_of(*others, **({"view": VIEW, "frames": 71} | options))


def traffic(count):
    """Cars in the other lane, then in the ego's, all at its speed."""
    places = [(x, 3.5) for x in (5, -5, 15, -15, 25, -25, 35)] + [(x, 0.0) for x in (20, -20, 30, -30, 40)]
    return scene(*(builders.mover(float(x), y, speed=10.0) for x, y in places[:count]))
