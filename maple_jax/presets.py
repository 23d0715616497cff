"""MAPLE's config at three sizes, and `small` on true boxes and map. `settings.py` documents the fields."""

from dataclasses import asdict

from ml_collections import ConfigDict

from common.nn.decoder import DecoderSettings
from common.nn.vit import ViTSettings
from common.sim.cameras import Rig
from common.train.config import SMOKE_TEST, base_config, with_preset
from common.train.optimiser import Schedule
from maple_jax import settings

_RIG = Rig((55.0, 0.0, -55.0, -110.0, 180.0, 110.0), 640, 640, horizontal_fov=70.0, vertical_fov=43.0, pitch=0.0)
_VIT_LARGE = ViTSettings(16, 1024, 16, 24, 4096, layer_scale=False, epsilon=1e-12, pixels="symmetric")
_QWEN = DecoderSettings(width=1536, heads=12, kv_heads=2, layers=28, ffn_width=8960)
_PAPER = {
    "mesh.fsdp": 0,
    "precision": "bfloat16",
    "vit.remat": "cheap",
    "decoder.remat": "cheap",
    "pretrained.vit": "google/vit-large-patch16-384",
    "pretrained.decoder": "Qwen/Qwen2.5-1.5B",
    "data.source": "bench2drive",
    "eval.protocols": (),  # its routes are driven in CARLA
    "data.sumo.train_networks": 200,
}
_SMALL = {
    "rig.yaws": (60.0, 0.0, -60.0, -120.0, 180.0, 120.0),
    "rig.height": 32,
    "rig.width": 48,
    "rig.horizontal_fov": 60.0,
    "rig.vertical_fov": 28.0,
    "rig.pitch": 7.0,
    "vit.patch": 8,
    "vit.width": 32,
    "vit.heads": 2,
    "vit.layers": 0,
    "vit.ffn_width": 64,
    "vit.class_token": False,
    "vit.epsilon": 1e-6,
    "perception.merge": (2, 4, 1),
    "perception.width": 64,
    "perception.heads": 4,
    "perception.layers": 2,
    "perception.ffn_width": 128,
    "perception.object_queries": 24,
    "perception.map_queries": 16,
    "perception.scene_queries": 8,
    "perception.objects": 12,
    "perception.lines": 12,
    "perception.locality": 200.0,
    "decoder.width": 96,
    "decoder.heads": 4,
    "decoder.kv_heads": 2,
    "decoder.layers": 2,
    "decoder.ffn_width": 192,
    "decoder.rope_theta": 10_000.0,
    "model.instruction_tokens": 1,
    "model.lora_rank": 0,
    "model.latent": 8,
    "model.head_width": 32,
    "model.acceleration": False,
    "model.summed_tokens": True,
    "model.surroundings": 32,
    "rollout.background": 3,
    "loss.vae": 0.3,
    "loss.mean_regression": 3.0,
    "loss.state": 0.3,
    "loss.style": 0.3,
    "teaching.squared": False,
    "teaching.first_step": 8.0,
    "teaching.free_bits": 0.2,
    "teaching.jitter": (0.4, 0.05),
    "reward.team": 0.6,
    "reward.diversity": 60.0,
    "rl.credit": "agent",
    "rl.backbone": False,
    "rl.speed_jitter": 2.0,
    "rl.hard_share": 0.6,
    "rl.screened": 5000,
    "pretrain.steps": 2500,
    "pretrain.batch_size": 16,
    "pretrain.learning_rate": 2e-3,
    "pretrain.final": 0.3,
    "imitate.steps": 4500,
    "imitate.batch_size": 16,
    "imitate.learning_rate": 2e-3,
    "reinforce.steps": 800,
    "reinforce.batch_size": 8,
    "reinforce.learning_rate": 1e-3,
    "eval.scenes": 1000,
}
_TINY = _SMALL | {
    "rig.height": 8,
    "rig.width": 16,
    "perception.merge": (2, 1, 1),
    "perception.width": 16,
    "perception.heads": 2,
    "perception.layers": 1,
    "perception.ffn_width": 16,
    "decoder.width": 32,
    "decoder.layers": 1,
    "decoder.ffn_width": 32,
    "rl.group": 2,
    "rl.imitation": 0.0,
    "rl.hard_share": 0.0,
    "pretrain.steps": 20,
    "pretrain.batch_size": 4,
    "imitate.steps": 100,
    "imitate.batch_size": 4,
    "reinforce.steps": 5,
    "reinforce.batch_size": 4,
    "eval.scenes": 16,
    "eval.episodes": 10,
    "eval.baselines": (),
}
_VECTOR = _SMALL | {"perception.vector": True, "pretrain.steps": 300, "imitate.steps": 3000}
PRESETS = {"tiny": _TINY | SMOKE_TEST, "small": _SMALL, "vector": _VECTOR, "paper": _PAPER}


def default_config(preset: str = "small") -> ConfigDict:
    config = base_config("maple_jax.method:build")
    config.rig, config.vit, config.decoder = asdict(_RIG), asdict(_VIT_LARGE), asdict(_QWEN)
    config.perception, config.model = asdict(settings.PerceptionSettings()), asdict(settings.ModelSettings())
    config.rollout, config.serving = asdict(settings.RolloutSettings()), asdict(settings.ServingSettings())
    config.loss, config.teaching = asdict(settings.LossSettings()), asdict(settings.TeachingSettings())
    config.reward, config.rl = asdict(settings.RewardSettings()), asdict(settings.RLSettings())
    config.pretrained = {"vit": "", "decoder": ""}  # Hugging Face names or folders; empty starts from random weights
    for stage, epochs, rate in ("pretrain", 12.0, 2e-4), ("imitate", 24.0, 2e-4), ("reinforce", 12.0, 2e-5):
        config[stage] = asdict(Schedule(1_000_000, epochs, 8, rate, warmup=0.02, weight_decay=0.01, clip=5.0))
    config.eval.update(
        protocols=("route",), episodes=220, replan_hz=2.0, baselines=("constant_velocity", "along_route")
    )
    return with_preset(config, PRESETS, preset)


def reactive_agents(preset: str, count: int) -> dict[str, int]:
    """Overrides for another number of them. The rest become background, so the planner sees as many agents as ever."""
    rollout = default_config(preset).rollout
    return {"rollout.reactive": count, "rollout.background": rollout.reactive + rollout.background - count}
