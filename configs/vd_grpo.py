"""Plan-R1: pretraining, then VD-GRPO. Presets: tiny, small, paper.

python -m experiments.train --config=configs/vd_grpo.py
"""

from ml_collections import ConfigDict

import planr1_jax


def get_config(preset: str = "small") -> ConfigDict:
    config = planr1_jax.default_config(preset)
    config.rl.normalise = "constant"  # "std" is plain GRPO
    config.rl.scale = 0.1
    return config.lock()
