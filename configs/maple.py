"""MAPLE: pretraining, rollout imitation, then RL by latent multi-agent play. Presets: tiny, small, vector, paper.

python -m experiments.train --config=configs/maple.py
"""

from ml_collections import ConfigDict

import maple_jax


def get_config(preset: str = "small") -> ConfigDict:
    return maple_jax.default_config(preset).lock()
