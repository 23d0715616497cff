"""MAPLE's stages, added one at a time.

python -m experiments.sweep --config=configs/tables/maple_stages.py[:tiny|small|vector|paper]
"""

from common.train.sweep import Claim, Sweep, scores
from maple_jax.presets import reactive_agents


def get_config(preset: str = "small") -> Sweep:
    ego = reactive_agents(preset, 0) | {"model.styles": 1, "reward.diversity": 0}
    single = ego | {"rollout.steps": 1, "reinforce.steps": 0}
    return Sweep(
        config=f"configs/maple.py:{preset}",
        axes={
            "training": {
                "baseline": single | {"loss.state": 0},
                "state pretraining": single,
                "ego rollouts": ego | {"last": "imitate"},
                "ego RL": ego,
                "reactive agents": {},
            }
        },
        columns=scores("route", "route.success", "route.completion"),
        claims=[
            Claim("State pretraining helps", "route", "state pretraining", "baseline"),
            Claim("Imitation over rollouts helps", "route", "ego rollouts", "state pretraining"),
            Claim("Ego-only RL helps", "route", "ego RL", "ego rollouts"),
            Claim("The whole method beats ego-only RL with one planner", "route", "reactive agents", "ego RL"),
        ],
    )
