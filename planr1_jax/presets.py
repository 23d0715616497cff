"""Plan-R1's config at three sizes. `settings.py` and `common/train/optimiser.py` document the fields."""

from dataclasses import asdict
from typing import Any

from ml_collections import ConfigDict

from common.train.config import SMOKE_TEST, base_config, with_preset
from common.train.optimiser import Schedule
from planr1_jax.settings import HORIZON, InputSettings, ModelSettings, RewardSettings, RLSettings

_PAPER = {
    "mesh.fsdp": 0,
    "rl.estimator": "pooled",
    "data.source": "nuplan",
    "data.filters.validation": "val14",
    "eval.split": "validation",
    "eval.episodes": 1118,
    "data.sumo.train_networks": 200,
}
_SMALL = {
    "model.tokens": 512,
    "model.width": 64,
    "model.heads": 4,
    "model.blocks": 2,
    "model.ffn_width": 128,
    "model.edge_width": 16,
    "model.dropout": 0.0,
    "model.hops": 0,
    "model.window": 3,
    "model.map_radius": 40.0,
    "model.rich_edges": True,
    "model.token_geometry": True,
    "inputs.agents": 7,
    "inputs.plan_agents": 7,
    "inputs.lanes": 28,
    "inputs.crossings": 0,
    "inputs.road_edges": 0,
    "inputs.obstacles": 4,
    "inputs.lane_points": 6,
    "inputs.route_focus": 0.75,
    "crop.radius": 45.0,
    "crop.reach": 125.0,
    "vocabulary_scenes": 1000,
    "pretrain.steps": 4000,
    "pretrain.epochs": 16.0,
    "pretrain.batch_size": 8,
    "pretrain.learning_rate": 3e-3,
    "pretrain.warmup": 0.02,
    "pretrain.clip": 1.0,
    "pretrain.label_smoothing": 0.0,
    "finetune.steps": 2000,
    "finetune.batch_size": 8,
    "finetune.learning_rate": 3e-4,
    "finetune.warmup": 0.02,
    "finetune.final": 0.0,
    "finetune.clip": 1.0,
    "reward.progress": 3.25,  # offsets the caution that hard scenes teach
    "rl.kl": 0.2,
    "rl.top_k": 0,
    "rl.hard_share": 0.7,
    "rl.screened": 14_000,
    "serving.horizon": 8,
    "eval.replan_hz": 2.0,
}
_TINY = _SMALL | {
    "model.tokens": 128,
    "model.width": 32,
    "model.blocks": 1,
    "model.ffn_width": 32,
    "model.edge_width": 16,
    "vocabulary_scenes": 100,
    "pretrain.steps": 150,
    "pretrain.batch_size": 4,
    "finetune.steps": 20,
    "finetune.batch_size": 4,
    "rl.hard_share": 0.0,
    "eval.scenes": 64,
    "eval.episodes": 8,
    "eval.baselines": (),
}
PRESETS: dict[str, Any] = {"tiny": _TINY | SMOKE_TEST, "small": _SMALL, "paper": _PAPER}


def default_config(preset: str = "small") -> ConfigDict:
    config = base_config("planr1_jax.method:build")
    config.model, config.inputs = asdict(ModelSettings()), asdict(InputSettings())
    config.reward, config.rl = asdict(RewardSettings()), asdict(RLSettings())
    # A scene holds what is within `radius` metres of the ego or of the next `reach` metres of its route.
    config.crop = {"radius": 120.0, "reach": 0.0}
    config.serving = {"horizon": HORIZON}  # tokens of 0.5 s in a plan; training and `reward` always use 16
    config.eval.samples = 0  # sampled drives of each held-out scene, for pass@k
    config.eval.history_noise = ()  # metres of noise on the ego's past, under which the world model's error is measured
    config.vocabulary_scenes = 5000  # whose motions the vocabularies are built from
    config.pretrain = asdict(Schedule(steps=450_000, epochs=32.0, batch_size=64, learning_rate=3e-4, warmup=0.125))
    config.pretrain.label_smoothing = 0.1
    config.finetune = asdict(Schedule(steps=14_062, epochs=5.0, batch_size=32, learning_rate=4e-6, final=0.94))
    config.published = {
        "checkpoint": "",  # a Lightning .ckpt of the authors' to start from; it needs the `paper` model
        "vocabulary": "",  # the .pt file of tokens that goes with it
    }
    return with_preset(config, PRESETS, preset)
