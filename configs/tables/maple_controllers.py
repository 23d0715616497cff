"""MAPLE's plans followed by Bench2Drive's usual controller, and its path points by SimLingo's.

python -m experiments.sweep --config=configs/tables/maple_controllers.py[:tiny|small|vector|paper]
"""

from common.train.sweep import Claim, Sweep, scores


def get_config(preset: str = "small") -> Sweep:
    return Sweep(
        config=f"configs/maple.py:{preset}",
        axes={"controller": {name: {"serving.controller": name} for name in ("zoo", "simlingo")}},
        columns=scores("route", "route.success", "route.completion"),
        claims=[Claim("Path points with SimLingo's controller help", "route", "simlingo", "zoo")],
    )
