"""MAPLE's central claim: play among reactive agents beats RL on the ego alone.

python -m experiments.sweep --config=configs/tables/maple_agents.py[:tiny|small|vector|paper]
"""

from common.train.sweep import Claim, Sweep, scores
from maple_jax.presets import reactive_agents


def get_config(preset: str = "small") -> Sweep:
    return Sweep(
        config=f"configs/maple.py:{preset}",
        axes={"reactive agents": {str(count): reactive_agents(preset, count) for count in (0, 1, 2, 4, 8)}},
        columns={"before RL": "imitate.scores.route"} | scores("route", "route.success", "route.completion"),
        claims=[Claim("Multi-agent play beats ego-only RL", "route", "8", "0")],
    )
