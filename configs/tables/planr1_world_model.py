"""Metres by which Plan-R1's world model misses the other agents after 8 s, with noise on the ego's history.

python -m experiments.sweep --config=configs/tables/planr1_world_model.py[:tiny|small|paper]
"""

from common.train.sweep import Claim, Sweep, scores


def get_config(preset: str = "small") -> Sweep:
    errors = (f"world_error/noise={noise}" for noise in (0, 1, 5, 10))
    base = {"eval.history_noise": (1, 5, 10), "eval.protocols": (), "finetune.steps": 0}
    return Sweep(
        config=f"configs/vd_grpo.py:{preset}",
        base=base,
        axes={"model": {"pretrained": {}}},
        columns=scores(*errors, "world_error_rise/noise=10", "has_neighbours"),
        claims=[
            Claim("Noise of 10 m adds under 1 m of error", "world_error_rise/noise=10", None, "pretrained", margin=1.0)
        ],
    )
