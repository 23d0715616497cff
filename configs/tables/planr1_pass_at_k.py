"""The chance that one of k sampled drives of Plan-R1 is safe, and the best reward among them.

python -m experiments.sweep --config=configs/tables/planr1_pass_at_k.py[:tiny|small|paper]
"""

from common.train.sweep import Claim, Sweep, scores


def get_config(preset: str = "small") -> Sweep:
    names = [f"{name}/k={k}" for name in ("pass", "best_reward") for k in (1, 4, 16)]
    return Sweep(
        config=f"configs/vd_grpo.py:{preset}",
        base={"eval.samples": 16, "eval.protocols": ()},
        axes={"training": {"pretrained": {"last": "pretrain"}, "VD-GRPO": {}}},
        columns=scores(*names),
        claims=[Claim(f"RL raises {name}", name, "VD-GRPO", "pretrained") for name in names],
    )
