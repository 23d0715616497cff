"""ReflectDrive-2's config at three sizes. The dataclasses that each section is made from document its fields."""

from dataclasses import asdict
from typing import Any

from ml_collections import ConfigDict

from common.nn.decoder import DecoderSettings
from common.nn.vit import ViTSettings
from common.sim.cameras import Rig
from common.train.config import SMOKE_TEST, base_config, with_preset
from common.train.optimiser import Schedule
from reflect_jax.settings import LossSettings, ModelSettings, RLSettings, ServingSettings
from reflect_jax.tokens import Grid

_PAPER = {
    "mesh.fsdp": 0,
    "precision": "bfloat16",
    "rig.height": 224,
    "rig.width": 224,
    "rig.vertical_fov": 40.0,
    "vit.remat": "cheap",
    "decoder.remat": "cheap",
    "decoder.expert_width": 1024,
    "pretrained.vit": "facebook/dinov2-base",
    "pretrained.decoder": "Qwen/Qwen2.5-0.5B",
    "data.source": "navsim",
    "data.filters.train": "navtrain",
    "data.filters.test": "navtest",
    "eval.scenes": 12_146,
    "eval.episodes": 12_146,
    "data.sumo.train_networks": 200,
}
_SMALL = {
    "vit.patch": 8,
    "vit.width": 32,
    "vit.heads": 2,
    "vit.layers": 0,
    "vit.ffn_width": 64,
    "vit.class_token": False,
    "decoder.width": 96,
    "decoder.heads": 4,
    "decoder.kv_heads": 2,
    "decoder.layers": 3,
    "decoder.ffn_width": 192,
    "decoder.expert_width": 96,
    "decoder.rope_theta": 10_000.0,
    "model.merge": (2, 4, 1),
    "model.instruction_tokens": 1,
    "model.geometric": True,
    "grid.first": (-6.4, -32.0),
    "grid.step": (0.2, 0.125),
    "grid.bins": (512, 512),
    "supervised.steps": 6000,
    "supervised.batch_size": 16,
    "supervised.learning_rate": 2e-3,
    "supervised.vision_rate": 1.0,
    "reinforce.steps": 800,
    "reinforce.batch_size": 8,
    "reinforce.learning_rate": 2e-4,
    "eval.scenes": 2000,
    "eval.episodes": 2000,
}
_TINY = _SMALL | {
    "rig.height": 16,
    "rig.width": 32,
    "decoder.width": 32,
    "decoder.layers": 1,
    "decoder.ffn_width": 32,
    "decoder.expert_width": 16,
    "model.merge": (2, 2, 1),
    "supervised.steps": 100,
    "supervised.batch_size": 4,
    "reinforce.steps": 10,
    "reinforce.batch_size": 4,
    "eval.scenes": 32,
    "eval.episodes": 32,
    "eval.baselines": ("constant_velocity",),
}
PRESETS = {"tiny": _TINY | SMOKE_TEST, "small": _SMALL, "paper": _PAPER}


def default_config(preset: str = "small") -> ConfigDict:
    config = base_config("reflect_jax.method:build")
    config.rig, config.grid = asdict(Rig()), asdict(Grid())
    config.vit, config.decoder, config.model = asdict(ViTSettings()), asdict(DecoderSettings()), asdict(ModelSettings())
    config.loss, config.rl, config.serving = asdict(LossSettings()), asdict(RLSettings()), asdict(ServingSettings())
    config.pretrained = {"vit": "", "decoder": ""}  # Hugging Face names or folders; empty starts from random weights
    shared: dict[str, Any] = {"warmup": 0.02, "weight_decay": 0.01, "clip": 1.0}
    config.supervised = asdict(Schedule(steps=80_000, epochs=100.0, batch_size=128, learning_rate=1e-4, **shared))
    config.supervised.vision_rate = 0.1  # the ViT's learning rate, as a share of the rest's
    config.reinforce = asdict(Schedule(steps=16_000, epochs=10.0, batch_size=64, learning_rate=1e-5, **shared))
    config.eval.update(protocols=("pdms",), episodes=3000, baselines=("constant_velocity", "log"))
    return with_preset(config, PRESETS, preset)
