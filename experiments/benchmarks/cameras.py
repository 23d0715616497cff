"""ReflectDrive-2's workloads, with random weights: `paper` on an accelerator, and `small` on a CPU."""

import jax

import reflect_jax
from common.train.config import build_method
from common.train.flops import model_flops
from experiments.benchmarks import town, workload
from experiments.benchmarks.workload import Workload


def train(batch: int, precision: str) -> Workload:
    config = reflect_jax.default_config("small" if jax.default_backend() == "cpu" else "paper")
    config.precision = precision
    config.pretrained.update(vit="", decoder="")
    method = build_method(config)
    stage, params = method.stages[0], method.init(jax.random.key(0))
    scenes = [town.synthetic_scene(seed, stage.view) for seed in range(workload.SCENES)]
    return workload.training(stage, params, scenes, batch)._replace(flops=batch * model_flops(stage, params, scenes[0]))
