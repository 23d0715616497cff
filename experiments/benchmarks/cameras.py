"""The camera planners' supervised steps, with random weights: `paper` on an accelerator, and `small` on a CPU."""

from collections.abc import Callable

import jax
from ml_collections import ConfigDict

import maple_jax
import reflect_jax
from common.train.config import build_method
from common.train.flops import model_flops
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
    # Recomputation is not the model's own arithmetic, and in half precision a fused kernel hides attention's.
    config.update_from_flattened_dict({"vit.remat": "none", "decoder.remat": "none", "precision": "float32"})
    flops = model_flops(build_method(config).stages[place], params, scenes[0])
    return workload.training(stage, params, scenes, batch)._replace(flops=batch * flops)


def reflect_train(batch: int, precision: str) -> Workload:
    return _training(reflect_jax.default_config, 0, batch, precision)


def maple_train(batch: int, precision: str) -> Workload:
    return _training(maple_jax.default_config, 1, batch, precision)
