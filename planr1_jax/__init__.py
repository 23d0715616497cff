"""Plan-R1 (arXiv 2505.17659)."""

from planr1_jax.presets import default_config

__all__ = ["default_config"]
