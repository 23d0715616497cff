"""A method with all that sharding and resuming must get right: a stack of layers, a frozen copy, sampling, a focus,
and loss terms whose counts differ from scene to scene."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx

from common.method import Focus, Method
from common.nn.blueprint import Blueprint
from common.nn.layers import Linear
from common.nn.stack import scan_layers, stack_layers
from common.train import optimiser
from common.train.optimiser import Schedule
from tests import toy_method

LARGE = 500  # entries: in place of the trainer's own limit, so that these small weights are gathered as large ones are


class Network(nnx.Module):
    def __init__(self, rngs):
        self.first, self.wide, self.last = Linear(2, 18, rngs), Linear(18, 30, rngs), Linear(30, 2, rngs)
        self.layers = stack_layers(functools.partial(Linear, 18, 18, gain=0.3), 8, rngs)

    def __call__(self, x):
        x, _ = scan_layers(lambda layer, x, _: (x + jnp.tanh(layer(x)), None), self.layers, self.first(x), remat="none")
        return self.last(jnp.tanh(self.wide(x)))


BLUEPRINT = Blueprint(Network)


class Work:
    def prepare(self, params, scene, key):
        speed, valid = scene.objects.velocity[:, 20] / 10, scene.objects.valid[:, 20]
        noise = 0.1 * jax.random.normal(key, speed.shape)
        return speed + noise, speed + 0.1 * BLUEPRINT.bind(params.get("frozen", params["policy"]))(speed), valid

    def loss(self, params, prepared, key):
        given, wanted, valid = prepared
        error = (BLUEPRINT.bind(params["policy"])(given) - wanted) ** 2 * jax.random.uniform(key)
        return {"error": (error.sum(where=valid[:, None]), valid.sum())}


def drive(params, scene):
    return toy_method.drive({"policy": {"kernel": BLUEPRINT.bind(params["policy"])(jnp.array([1.0, 0]))[0]}}, scene)


def build(config):
    shared = {"view": toy_method.VIEW, "weights": {"error": 1.0}, "trainable": ("policy",)}
    focus = Focus(lambda params, scene: jnp.float32(scene.objects.valid[:, 20].sum()), 21, 0.5)
    stages = (
        Schedule(**config.first).stage("first", Work(), **shared),
        Schedule(**config.second).stage("second", Work(), references={"frozen": "policy"}, focus=focus, **shared),
    )
    init = jax.jit(lambda key: {"policy": BLUEPRINT.init(key)})
    return Method(init, stages, toy_method.Straight(), toy_method.VIEW, drive, toy_method.judge, {})


def get_config():
    config = toy_method.get_config()
    config.method, config.eval.scenes = "tests.deep_method:build", 11
    for stage in "first", "second":
        config[stage] = vars(Schedule(steps=30, epochs=100.0, learning_rate=3e-3, clip=0.5))
    return config


def as_if_large(monkeypatch):
    monkeypatch.setattr(optimiser, "_LARGE", LARGE)
