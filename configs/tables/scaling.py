"""How Plan-R1's held-out pretraining loss falls with model size and data size. Presets: tiny, small, paper.

python -m experiments.sweep --config=configs/tables/scaling.py
"""

from typing import Any

from common.errors import require
from common.train.sweep import Sweep

_SHORT_LOGS = {"data.sumo.seconds": 60, "data.sumo.validation_networks": 0}
# Widths, road networks with one log each, and what all runs share. Every run takes the same number of steps.
_GRIDS: dict[str, tuple[tuple[int, ...], tuple[int, ...], dict[str, Any]]] = {
    "tiny": ((8, 16, 32), (1, 2, 3), {}),
    "small": ((16, 32, 64), (1, 3, 9), {"pretrain.steps": 2000, "eval.scenes": 600, **_SHORT_LOGS}),
    "paper": ((64, 128, 256), (25, 100, 400), {"pretrain.steps": 100_000, "data.source": "sumo", "eval.split": "test"}),
}


def get_config(preset: str = "small") -> Sweep:
    require(preset in _GRIDS, "The preset", preset, f"one of {', '.join(_GRIDS)}")
    widths, networks, base = _GRIDS[preset]
    return Sweep(
        config=f"configs/vd_grpo.py:{preset}",
        base=base | {"pretrain.epochs": 1e6, "finetune.steps": 0, "eval.loss": True, "eval.protocols": ()},
        axes={
            "width": {str(each): {"model.width": each, "model.ffn_width": 2 * each} for each in widths},
            "networks": {str(each): {"data.sumo.train_networks": each} for each in networks},
        },
        seeds=(0,),
        columns={
            "parameters": "pretrain.parameters",
            "scenes": "data.train_scenes",
            "loss": "pretrain.held_out.cross_entropy",
            "reward": "pretrain.scores.reward",
        },
        power_law=("loss", "parameters", "scenes"),
    )
