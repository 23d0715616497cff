"""Plan-R1 assembled from a config."""

import dataclasses
import functools
from typing import Any

import jax
from ml_collections import ConfigDict

from common import plugins
from common.arrays import Array
from common.errors import require
from common.method import Focus, Method, Params
from common.nn.stack import REMAT
from common.rl.advantages import ESTIMATORS
from common.scene import View
from common.train.config import require_at_least, require_choices
from common.train.optimiser import Schedule
from planr1_jax import published
from planr1_jax.assess import Assessor, judge
from planr1_jax.planner import PlanR1
from planr1_jax.settings import HISTORY, HORIZON, STRIDE, InputSettings, ModelSettings, RewardSettings, RLSettings
from planr1_jax.stages import FineTuning, Pretraining
from planr1_jax.vocabulary import fit_vocabulary


def build(config: ConfigDict) -> Method:
    _check(config)
    model = ModelSettings(**config.model)
    if config.published.checkpoint:  # it was trained on everything within the radius
        model = dataclasses.replace(model, map_neighbours=0)
    planner = PlanR1(model, InputSettings(**config.inputs), config.precision, config.serving.horizon)
    view = View(
        history=HISTORY * STRIDE,
        future=HORIZON * STRIDE,
        min_future=HORIZON * STRIDE,
        newcomers=False,
        lanes=(256, 2048),
        blocks=(256, 0),
        road_edges=(64, 512),
        crossings=(32, 256) if config.inputs.crossings else (0, 0),
        **config.crop,
    )
    shared: dict[str, Any] = {
        "view": view,
        "trainable": ("policy",),
        "assets": {
            "vocabulary": functools.partial(fit_vocabulary, tokens=config.model.tokens, sample=config.vocabulary_scenes)
        },
    }
    assessor = Assessor(planner, config.eval.samples, config.rl.top_k, config.eval.history_noise)
    schedule = config.pretrain.to_dict()
    pretraining = Pretraining(planner, schedule.pop("label_smoothing"))
    tuning = FineTuning(planner, RLSettings(**config.rl), RewardSettings(**config.reward))
    stages = (
        Schedule(**schedule).stage("pretrain", pretraining, weights={"cross_entropy": 1.0}, **shared),
        Schedule(**config.finetune).stage(
            "finetune",
            tuning,
            weights={"policy": 1.0, "kl": config.rl.kl},
            sections=("rl", "reward"),
            references={"world": "policy"},
            focus=Focus(assessor.difficulty, config.rl.screened, config.rl.hard_share)
            if config.rl.hard_share
            else None,
            **shared,
        ),
    )

    def init(key: Array) -> Params:
        if config.published.checkpoint:
            return published.load(config.published.checkpoint, config.published.vocabulary, planner)
        return {"policy": jax.jit(planner.init)(key)}

    baselines = {"constant_velocity": assessor.constant_velocity, "log": assessor.log}
    return Method(init, stages, planner, view, assessor.drive, judge, baselines)


def _check(config: ConfigDict) -> None:
    least = {"model.tokens": 2, "inputs.lane_points": 2, "rl.group": 2, "vocabulary_scenes": 1, "reward.substeps": 1}
    least |= {f"model.{name}": 1 for name in ("width", "heads", "blocks", "ffn_width", "edge_width", "window")}
    least |= {f"inputs.{name}": 1 for name in ("agents", "plan_agents", "lanes", "links_per_lane")}
    least |= {"crop.radius": 20, "rl.screened": 1, "eval.samples": 0}
    require_at_least(config, ("model", "inputs", "reward", "rl", "crop"), least)
    for field in ("model.dropout", "pretrain.label_smoothing", "inputs.route_focus", "rl.hard_share"):
        require(0 <= config[field] < 1, field, config[field], "at least 0 and under 1")
    choices = {"rl.estimator": tuple(ESTIMATORS), "rl.normalise": ("constant", "std"), "rl.traffic": ("model", "log")}
    require_choices(config, choices | {"model.remat": tuple(REMAT)})

    model, reward = config.model, config.reward
    require(model.width % model.heads == 0, "model.heads", model.heads, f"a divisor of model.width ({model.width})")
    require(8 <= config.serving.horizon <= HORIZON, "serving.horizon", config.serving.horizon, f"from 8 to {HORIZON}")
    require(config.rl.scale > 0, "rl.scale", config.rl.scale, "above 0")
    require(config.rl.top_k <= model.tokens, "rl.top_k", config.rl.top_k, f"at most model.tokens ({model.tokens})")
    pairs = all(
        isinstance(each, tuple) and len(each) == 2 and isinstance(each[1], int | float) for each in reward.extra
    )
    require(pairs, "reward.extra", reward.extra, "pairs such as (('module:function', 1.0),)")
    for name, _ in reward.extra:
        plugins.resolve(name, "reward.extra")
    total = reward.comfort + reward.ttc + reward.speed + reward.progress + sum(weight for _, weight in reward.extra)
    require(total > 0, "The sum of the reward's weights", total, "above 0")
    noises = config.eval.history_noise
    metres = all(isinstance(each, int | float) and each > 0 for each in noises)
    require(metres, "eval.history_noise", noises, "metres above 0, such as 1,10")
    files = config.published
    together = bool(files.checkpoint) == bool(files.vocabulary)
    require(together, "published.vocabulary", files.vocabulary, "set when, and only when, published.checkpoint is")
