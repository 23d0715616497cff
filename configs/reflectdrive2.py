"""ReflectDrive-2: supervised training from cameras, then RL on the draft-and-edit chain. Presets: tiny, small, paper.

python -m experiments.train --config=configs/reflectdrive2.py
"""

from ml_collections import ConfigDict

import reflect_jax


def get_config(preset: str = "small") -> ConfigDict:
    return reflect_jax.default_config(preset).lock()
