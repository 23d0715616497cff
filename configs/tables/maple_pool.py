"""MAPLE's planner pool and diversity reward, with the ego alone and with reactive agents.

python -m experiments.sweep --config=configs/tables/maple_pool.py[:tiny|small|vector|paper]
"""

from common.train.sweep import Claim, Sweep, scores
from maple_jax.presets import reactive_agents


def get_config(preset: str = "small") -> Sweep:
    return Sweep(
        config=f"configs/maple.py:{preset}",
        axes={
            "agents": {"ego": reactive_agents(preset, 0), "reactive": {}},
            "planners": {"one": {"model.styles": 1}, "pool": {}},
            "diversity": {"off": {"reward.diversity": 0}, "on": {}},
        },
        columns=scores("route", "route.success", "route.completion"),
        claims=[
            Claim("The pool helps", "route", "reactive, pool, off", "reactive, one, off"),
            Claim("The diversity reward helps", "route", "reactive, pool, on", "reactive, pool, off"),
        ],
    )
