"""Plan-R1 at a size that compiles quickly, and a scene with a little of everything."""

import functools

import jax
import numpy as np

import planr1_jax
from common.data.crop import MapCropper
from common.data.window import cut_scene
from common.scene import Kind
from common.train.config import build_method
from planr1_jax.vocabulary import k_disk
from tests import builders

MICRO = {
    "model.tokens": 512,
    "model.width": 16,
    "model.heads": 2,
    "model.blocks": 1,
    "model.ffn_width": 16,
    "model.edge_width": 8,
    "inputs.agents": 4,
    "inputs.plan_agents": 4,
    "inputs.lanes": 12,
    "inputs.obstacles": 2,
    "inputs.lane_points": 3,
    "rl.group": 2,
}
PUBLISHED_FORM = {"inputs.crossings": 1, "inputs.road_edges": 1, "rl.top_k": 20, "model.dropout": 0.0}


@functools.cache
def micro(preset="small", **overrides):
    """The method, and parameters in which the policy differs from the world model."""
    config = planr1_jax.default_config(preset)
    config.update_from_flattened_dict(MICRO | (PUBLISHED_FORM if preset == "paper" else {}) | overrides)
    method = build_method(config)
    world = method.init(jax.random.key(0))["policy"]
    random = np.random.default_rng(0)
    policy = jax.tree.map(lambda x: x + np.float32(0.1 * random.normal(size=x.shape)), jax.device_get(world))
    vocabulary = np.stack([k_disk(np.zeros((0, 3)), Kind(kind), config.model.tokens) for kind in range(3)])
    return method, jax.device_put({"vocabulary": vocabulary, "world": world, "policy": policy})


def busy_log(speed=9.3):
    return builders.log_of(
        [
            builders.mover(1.461, y=0.21, speed=speed, heading=0.01),
            builders.mover(24.3, y=-0.1, speed=6.1),
            builders.mover(-9.2, y=3.4, speed=11.2),
            builders.mover(31.7, y=-4.3, speed=1.2, heading=1.3, kind=Kind.PEDESTRIAN, size=(0.6, 0.6, 1.7)),
            builders.mover(44.1, y=3.1, heading=0.3, kind=Kind.CONE, size=(0.4, 0.4, 0.7)),
        ]
    )


def busy_scene(log=None, road=None, view=builders.VIEW):
    return cut_scene(log or busy_log(), MapCropper(road or builders.straight_road()), 0, 20, view)
