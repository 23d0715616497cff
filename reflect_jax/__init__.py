"""ReflectDrive-2 (arXiv 2605.04647): from cameras to a goal, a draft and its edits, aligned by RL as one chain."""

from reflect_jax.presets import default_config

__all__ = ["default_config"]
