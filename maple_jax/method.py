"""MAPLE assembled from a config."""

import dataclasses
import functools

from ml_collections import ConfigDict

from common.errors import require
from common.method import Focus, Method
from common.nn.decoder import DecoderSettings
from common.nn.vit import ViTSettings
from common.scene import View
from common.sim import cameras
from common.sim.course import CONTROLLERS
from common.train.cameras import check_sight
from common.train.config import require_at_least, require_at_most, require_choices
from common.train.optimiser import Schedule
from maple_jax import settings, styles
from maple_jax.assess import Assessor
from maple_jax.imitation import Imitation
from maple_jax.planner import Maple
from maple_jax.pretraining import Pretraining
from maple_jax.reinforce import Reinforcement

_PERCEPTION = ("detection", "map", "light", "motion")
_RADIUS = 75.0  # metres: the corners of the perceived square


def build(config: ConfigDict) -> Method:
    planner = Maple(
        cameras.Rig(**config.rig),
        ViTSettings(**config.vit),
        settings.PerceptionSettings(**config.perception),
        DecoderSettings(**config.decoder),
        settings.ModelSettings(**config.model),
        settings.RolloutSettings(**config.rollout),
        config.serving.controller,
        config.loss.path > 0,
        config.precision,
    )
    _check(config)
    future, least = planner.rollout.future, settings.RolloutSettings(planner.rollout.steps).future
    view = cameras.with_layers(View(planner.sensors.history, future, least, _RADIUS, road_edges=(128, 1024)))
    pretraining = Pretraining(planner, settings.TeachingSettings(**config.teaching))
    imitation = Imitation(pretraining)
    reinforcement = Reinforcement(imitation, settings.RewardSettings(**config.reward), settings.RLSettings(**config.rl))
    assessor = Assessor(pretraining)
    difficulty = functools.partial(assessor.difficulty, config.rl.speed_jitter)

    weights = {name: weight for name, weight in config.loss.items() if weight}
    planning = {name: weight for name, weight in weights.items() if name not in _PERCEPTION}
    weights = planning if planner.perception.vector else weights
    kept = {name: config.rl.imitation * weight for name, weight in planning.items() if config.rl.imitation}
    stages = (
        Schedule(**config.pretrain).stage(
            "pretrain",
            pretraining,
            view=view,
            weights={name: weights[name] for name in (*_PERCEPTION, "state") if name in weights},
            trainable=planner.trainable,
            plans=False,
        ),
        Schedule(**config.imitate).stage(
            "imitate",
            imitation,
            view=view,
            weights=weights,
            trainable=planner.trainable,
            assets={"styles": functools.partial(styles.fit, planner.model.styles, planner.rollout)},
        ),
        Schedule(**config.reinforce).stage(
            "reinforce",
            reinforcement,
            view=view,
            weights={"policy": 1.0, "kl": config.rl.kl} | kept,
            trainable=("policy",),
            sections=("rl", "reward"),
            references={"reference": "policy"},
            updates=config.rl.updates,
            focus=Focus(difficulty, config.rl.screened, config.rl.hard_share) if config.rl.hard_share else None,
        ),
    )
    init = functools.partial(planner.initial, **config.pretrained)
    return Method(init, stages, planner, view, assessor.drive, lambda _, outcome: outcome, {}, ("reference",))


def _check(config: ConfigDict) -> None:
    check_sight(config, "perception.merge")
    sizes = [field.name for field in dataclasses.fields(settings.PerceptionSettings) if field.type is int]
    ones = [f"perception.{name}" for name in sizes] + ["rollout.steps", "rollout.executed", "rl.updates", "rl.screened"]
    ones += [f"model.{name}" for name in ("instruction_tokens", "styles", "latent", "head_width")]
    sections = "perception", "model", "rollout", "loss", "teaching", "reward", "rl"
    require_at_least(config, sections, dict.fromkeys(ones, 1) | {"rl.group": 2})
    sight = config.perception
    most = (
        {"perception.objects": sight.object_queries, "perception.lines": sight.map_queries} if not sight.vector else {}
    )
    most |= {"rollout.executed": settings.WAYPOINTS - 1, "teaching.forcing": 1, "rl.hard_share": 1}
    require_at_most(config, most)
    require(sight.width % sight.heads == 0, "perception.width", sight.width, f"a multiple of its {sight.heads} heads")
    require(0 < sight.threshold < 1, "perception.threshold", sight.threshold, "above 0 and below 1")
    require(not (sight.vector and sight.blank_images), "perception.blank_images", True, "false in vector mode")
    require(len(config.teaching.jitter) == 2, "teaching.jitter", config.teaching.jitter, "(metres, radians)")
    require_choices(config, {"rl.credit": ("team", "agent"), "serving.controller": CONTROLLERS})
    require(config.decoder.expert_width == 0, "decoder.expert_width", config.decoder.expert_width, "0")
