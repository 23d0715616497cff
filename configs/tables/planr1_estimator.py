"""Plan-R1's advantage as published, and corrected so that a crash never outranks surviving. No paper has this table.

python -m experiments.sweep --config=configs/tables/planr1_estimator.py[:tiny|small|paper]
"""

from common.train.sweep import Claim, Sweep, scores


def get_config(preset: str = "small") -> Sweep:
    rows = {"published": {"rl.estimator": "pooled"}, "corrected": {"rl.estimator": "stepwise"}}
    return Sweep(
        config=f"configs/vd_grpo.py:{preset}",
        axes={"advantage": rows},
        columns=scores("reward", "unsafe", "progress", "nr_cls", "r_cls"),
        claims=[
            Claim("The corrected advantage is safer", "unsafe", "published", "corrected"),
        ],
    )
