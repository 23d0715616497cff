"""Plan-R1's constant c, which VD-GRPO divides advantages by.

python -m experiments.sweep --config=configs/tables/planr1_scale.py[:tiny|small|paper]
"""

from common.train.sweep import Claim, Sweep, scores


def get_config(preset: str = "small") -> Sweep:
    return Sweep(
        config=f"configs/vd_grpo.py:{preset}",
        axes={"c": {f"{c:g}": {"rl.scale": c} for c in (1e-4, 1e-3, 1e-2, 1e-1)}},
        columns=scores("reward", "unsafe", "progress", "nr_cls", "r_cls"),
        claims=[
            Claim("c = 0.0001 loses under 3 points", "r_cls", "0.0001", "0.1", margin=0.03),
        ],
    )
