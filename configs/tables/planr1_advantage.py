"""Plan-R1's central claim: VD-GRPO is safer than plain GRPO, and both beat pretraining alone.

python -m experiments.sweep --config=configs/tables/planr1_advantage.py[:tiny|small|paper]
"""

from common.train.sweep import Claim, Sweep, scores


def get_config(preset: str = "small") -> Sweep:
    rows = {"pretrained": {"last": "pretrain"}, "GRPO": {"rl.normalise": "std"}, "VD-GRPO": {}}
    return Sweep(
        config=f"configs/vd_grpo.py:{preset}",
        axes={"training": rows},
        columns=scores("reward", "unsafe", "progress", "nr_cls", "r_cls"),
        claims=[
            Claim("VD-GRPO is safer than GRPO", "unsafe", "GRPO", "VD-GRPO"),
            Claim("VD-GRPO scores higher than GRPO", "r_cls", "VD-GRPO", "GRPO"),
            Claim("GRPO scores higher than pretraining", "r_cls", "GRPO", "pretrained"),
            Claim("VD-GRPO is safer than pretraining", "unsafe", "pretrained", "VD-GRPO"),
        ],
    )
