"""ReflectDrive-2 assembled from a config."""

import dataclasses
import functools

from ml_collections import ConfigDict

from common.errors import require
from common.method import Method
from common.nn.decoder import DecoderSettings
from common.nn.vit import ViTSettings
from common.scene import View
from common.score import pdms
from common.sim import cameras
from common.train.cameras import check_sight, require_divisor
from common.train.config import require_at_least, require_at_most, require_choices
from common.train.optimiser import Schedule
from reflect_jax import assess, pretrained
from reflect_jax.alternating import LONGEST_GAP
from reflect_jax.planner import ReflectDrive
from reflect_jax.reinforce import Reinforcement
from reflect_jax.settings import SLOTS, STRIDE, WAYPOINTS, LossSettings, ModelSettings, RLSettings, ServingSettings
from reflect_jax.supervised import Supervision
from reflect_jax.tokens import Grid

_LOSSES = ("dlm", "goal", "sap", "field")


def build(config: ConfigDict) -> Method:
    planner = ReflectDrive(
        cameras.Rig(**config.rig),
        ViTSettings(**config.vit),
        DecoderSettings(**config.decoder),
        Grid(**config.grid),
        ModelSettings(**config.model),
        ServingSettings(**config.serving),
        config.precision,
    )
    _check(config, planner)
    scored, horizon = cameras.with_layers(pdms.VIEW), WAYPOINTS * STRIDE
    history = max(planner.rig.history, LONGEST_GAP)
    seen = cameras.with_layers(View(history, horizon, horizon, radius=scored.radius, newcomers=False))
    supervision = Supervision(planner, LossSettings(**config.loss))
    reinforcement = Reinforcement(planner, RLSettings(**config.rl))
    schedule = config.supervised.to_dict()
    rates = {"vision": schedule.pop("vision_rate")}
    stages = (
        Schedule(**schedule).stage(
            "supervised",
            supervision,
            rates,
            view=seen,
            weights={name: config.loss[name] for name in _LOSSES if config.loss[name]},
            trainable=("vision", "policy"),
        ),
        Schedule(**config.reinforce).stage(
            "reinforce",
            reinforcement,
            view=dataclasses.replace(scored, history=history),
            weights={"policy": 1.0, "goal": config.rl.goal, "kl": config.rl.kl, "goal_kl": config.rl.kl},
            trainable=("policy",),
            sections=("rl",),
            references={"reference": "policy"},
            updates=config.rl.updates,
        ),
    )
    init = functools.partial(pretrained.initial, planner, **config.pretrained)
    return Method(init, stages, planner, scored, assess.Assessor(planner).propose, assess.judge, {}, ("reference",))


def _check(config: ConfigDict, planner: ReflectDrive) -> None:
    grid = planner.grid
    check_sight(config, "model.merge")
    grid.check("grid")
    ones = [f"model.{name}" for name in ("instruction_tokens", "edit_slots", "goal_top_k", "goal_modes")]
    ones += ["serving.draft_rounds", "serving.best_of", "loss.field_pool", "rl.drafts", "rl.draft_rounds", "rl.updates"]
    sections = "model", "serving", "loss", "rl", "supervised"
    require_at_least(config, sections, dict.fromkeys(ones, 1) | {"rl.goals": 2})
    most = dict.fromkeys(("serving.draft_rounds", "model.edit_slots", "rl.draft_rounds"), SLOTS - 2)
    most |= {"model.goal_top_k": grid.cells[0] * grid.cells[1], "loss.goal_visible": 1, "loss.stretch": 1}
    require_at_most(config, most)
    require_divisor(config, "loss.field_pool", config.loss.field_pool, grid.cell, "grid.cell")
    require_choices(config, {"rl.credit": ("changed", "selected")})
    require(any(config.loss[name] for name in _LOSSES), "loss.dlm", 0, "above 0 if every other loss is 0")
