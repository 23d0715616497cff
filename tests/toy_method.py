"""A method from outside the package: it learns a factor on its own speed, and drives straight on."""

import jax
import jax.numpy as jnp
import numpy as np

from common.arrays import StaticInt
from common.method import Method, Outcome, Plan, Replay, Stage
from common.scene import State, View
from common.train.config import base_config
from common.train.optimiser import Schedule

VIEW = View(lanes=(64, 512), blocks=(64, 0), road_edges=(64, 256), radius=30.0)


class Straight:
    def init_state(self):
        return None

    def plan(self, params, state, observation, key):
        speed = params["policy"]["kernel"] * observation.ego.state[-1, State.VX]
        return Plan(jnp.outer(speed * 0.5 * jnp.arange(1, 17), jnp.array([1.0, 0, 0])), StaticInt(5)), state


def drive(params, scene):
    return Straight().plan(params, None, scene.observe(), None)[0].poses


def judge(scene, poses):
    miss = jnp.abs(poses[1, 0] - scene.ego.pose[30, 0])
    replay = Replay(
        poses[None], scene.ego.body.size[None, :2], jnp.zeros(1, int), jnp.ones((1, 16), bool), StaticInt(5), {}
    )
    return Outcome({"reward": 1 / (1 + miss)}, replay)


def prepare(params, scene, key):
    return scene.ego.state[20, State.VX], scene.ego.pose[30, 0] + params["noise"] * jax.random.normal(key)


def loss(params, prepared, key):
    return {"error": ((params["policy"]["kernel"] * prepared[0] - prepared[1]) ** 2, jnp.ones(()))}


def build(config):
    def stage(name, rate, **more):
        schedule = Schedule(learning_rate=rate)
        fields = {"weights": {"error": 1.0}, "trainable": ("policy",), **more}
        return Stage(name, VIEW, config.steps, 10.0, 4, schedule.optimiser, prepare, loss, **fields)

    stages = (
        stage("first", 0.02, assets={"noise": lambda scenes: np.float32(0.01 * next(scenes).ego.body.size[0])}),
        stage("second", config.rate, references={"frozen": "policy"}),
    )
    return Method(lambda key: {"policy": {"kernel": jnp.zeros(())}}, stages, Straight(), VIEW, drive, judge, {})


def get_config():
    config = base_config("tests.toy_method:build")
    config.steps, config.rate = 40, 0.05
    config.data.sumo.update(train_networks=1, validation_networks=0, test_networks=1, seconds=30)
    config.eval.update(scenes=10, protocols=(), episodes=4, baselines=())
    return config
