"""Plan-R1's plans of 8 s, with and without rule-based post-processing.

python -m experiments.sweep --config=configs/tables/planr1_refine.py[:tiny|small|paper]
"""

from common.train.sweep import Claim, Sweep, scores


def get_config(preset: str = "small") -> Sweep:
    return Sweep(
        config=f"configs/vd_grpo.py:{preset}",
        base={"serving.horizon": 16, "eval.refine": True},
        axes={"post-processing": {"without": {"last": "finetune"}, "with": {"last": "finetune*"}}},
        columns=scores("nr_cls", "r_cls"),
        claims=[
            Claim("Post-processing helps among replayed traffic", "nr_cls", "with", "without"),
            Claim("Post-processing helps among reactive traffic", "r_cls", "with", "without"),
        ],
    )
