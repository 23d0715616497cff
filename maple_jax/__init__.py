"""MAPLE (arXiv 2605.14201): latent multi-agent play for a planner that drives from cameras."""

from maple_jax.presets import default_config

__all__ = ["default_config"]
