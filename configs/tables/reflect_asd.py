"""ReflectDrive-2 in closed loop at 10 Hz, with full frames alone and with Alternating Step Decode.

python -m experiments.sweep --config=configs/tables/reflect_asd.py[:tiny|small|paper]
"""

from common.train.sweep import Claim, Sweep, scores
from reflect_jax import default_config


def get_config(preset: str = "small") -> Sweep:
    episodes = min(default_config(preset).eval.episodes, 200)
    return Sweep(
        config=f"configs/reflectdrive2.py:{preset}",
        base={"eval.protocols": ("nr_cls",), "eval.episodes": episodes, "eval.baselines": ()},
        axes={"frames": {"full": {}, "alternating": {"serving.asd": True}}},
        columns=scores("nr_cls"),
        claims=[Claim("ASD loses under 1 point", "nr_cls", "alternating", "full", margin=0.01)],
    )
