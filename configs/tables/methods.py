"""All three methods and the rule-based planners, on the same built-in scenes and protocols. No paper has this table.

Rows that are marked "true scene" see true boxes and maps. The log and the expert also know the future.

python -m experiments.sweep --config=configs/tables/methods.py[:tiny|small|paper]
"""

from typing import Any

import planr1_jax
from common.train.sweep import Overrides, Sweep, scores

_PROTOCOLS = "nr_cls", "r_cls", "pdms", "route"
_RULES = "constant_velocity", "idm", "pdm_closed", "log", "expert"


def get_config(preset: str = "small") -> Sweep:
    scored = planr1_jax.default_config(preset).eval
    planr1 = {"config": f"configs/vd_grpo.py:{preset}", "eval.baselines": _RULES}
    rows: dict[str, Overrides] = {
        "Plan-R1 (true scene)": planr1,
        "ReflectDrive-2 (cameras)": {"config": f"configs/reflectdrive2.py:{preset}"},
        "MAPLE (cameras)": {"config": f"configs/maple.py:{preset}"},
    }
    rows |= {
        f"{name} ({'no input' if name == 'constant_velocity' else 'true scene'})": planr1 | {"last": name}
        for name in _RULES
    }
    base: dict[str, Any] = {
        "data.source": "sumo",
        **{f"data.filters.{split}": "" for split in ("train", "validation", "test")},
    }
    base |= {
        "eval.split": "test",
        "eval.protocols": _PROTOCOLS,
        "eval.baselines": (),
        "eval.replan_hz": scored.replan_hz,
        "eval.episodes": min(scored.episodes, 220),
    }
    return Sweep(config="", base=base, axes={"planner": rows}, columns=scores(*_PROTOCOLS), seeds=(0,))
