"""MAPLE's three kinds of reward, added one at a time.

python -m experiments.sweep --config=configs/tables/maple_rewards.py[:tiny|small|vector|paper]
"""

from common.train.sweep import Claim, Sweep, scores


def get_config(preset: str = "small") -> Sweep:
    return Sweep(
        config=f"configs/maple.py:{preset}",
        axes={
            "rewards": {
                "imitation only": {"last": "imitate"},
                "global": {"reward.agent": 0, "reward.diversity": 0},
                "per agent": {"reward.diversity": 0},
                "diversity": {},
            }
        },
        columns=scores("route", "route.success", "route.completion"),
        claims=[
            Claim("The global reward helps", "route", "global", "imitation only"),
            Claim("The per-agent terms help", "route", "per agent", "global"),
            Claim("RL with all three helps", "route", "diversity", "imitation only"),
        ],
    )
