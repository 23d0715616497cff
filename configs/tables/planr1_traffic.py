"""Plan-R1 tuned among replayed or reactive traffic, beside a model of about twice the size with no RL.

python -m experiments.sweep --config=configs/tables/planr1_traffic.py[:tiny|small|paper]
"""

from common.train.sweep import Claim, Sweep, scores
from planr1_jax import default_config


def get_config(preset: str = "small") -> Sweep:
    model = default_config(preset).model
    width = model.heads * round(1.5 * model.width / model.heads)
    larger = {"model.width": width, "model.ffn_width": model.ffn_width * width // model.width}
    return Sweep(
        config=f"configs/vd_grpo.py:{preset}",
        axes={
            "training": {
                "pretrained": {"last": "pretrain"},
                "pretrained, larger": {"last": "pretrain", "finetune.steps": 0, **larger},
                "replayed traffic": {"rl.traffic": "log"},
                "reactive traffic": {},
            }
        },
        columns={"parameters": "last.parameters"} | scores("reward", "unsafe", "progress", "nr_cls", "r_cls"),
        claims=[
            Claim(
                "Reactive traffic teaches more than replayed traffic", "r_cls", "reactive traffic", "replayed traffic"
            ),
            Claim("RL gains more than doubling the model", "r_cls", "reactive traffic", "pretrained, larger"),
        ],
    )
