"""The camera planners' supervised steps, with random weights: `paper` on an accelerator, and `small` on a CPU."""

from collections.abc import Callable

import jax
from ml_collections import ConfigDict

import maple_jax
import reflect_jax
from common.train.config import build_method
from experiments.benchmarks import town, workload
from experiments.benchmarks.workload import Workload


def _training(default_config: Callable[[str], ConfigDict], place: int, batch: int, precision: str) -> Workload:
    config = default_config("small" if jax.default_backend() == "cpu" else "paper")
    config.precision = precision or config.precision
    config.pretrained.update(vit="", decoder="")
    method = build_method(config)
    stage = method.stages[place]
    scenes = [town.synthetic_scene(seed, stage.view) for seed in range(workload.SCENES)]
    params = method.init(jax.random.key(0)) | {name: fit(iter(scenes)) for name, fit in stage.assets.items()}
    return workload.training(stage, params, scenes, batch)


def reflect_train(batch: int, precision: str) -> Workload:
    return _training(reflect_jax.default_config, 0, batch, precision)


def maple_train(batch: int, precision: str) -> Workload:
    return _training(maple_jax.default_config, 1, batch, precision)
