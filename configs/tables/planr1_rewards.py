"""Plan-R1 with each term of its reward left out. Scores always use the whole reward.

python -m experiments.sweep --config=configs/tables/planr1_rewards.py[:tiny|small|paper]
"""

from common.train.sweep import Claim, Sweep, scores

_TERMS = "collision", "road", "obstacle", "progress", "ttc", "speed", "comfort"


def get_config(preset: str = "small") -> Sweep:
    rows = {name: {f"reward.{name}": 0} for name in _TERMS}
    return Sweep(
        config=f"configs/vd_grpo.py:{preset}",
        axes={"left out": {"nothing": {}, **rows}},
        columns=scores("reward", "unsafe", "progress", "nr_cls", "r_cls"),
        claims=[
            Claim("The collision term is needed", "nr_cls", "nothing", "collision"),
            Claim("The progress term is needed", "nr_cls", "nothing", "progress"),
        ],
    )
