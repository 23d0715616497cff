"""Advantages within one group of rollouts. `alive` is true up to and including a rollout's first violation."""

import jax
import jax.numpy as jnp

from common.arrays import Array, Bool, Float

Steps = Float[Array, "group time"]


def to_go(rewards: Steps, alive: Bool[Array, "group time"]) -> Steps:
    """The undiscounted sum from each step on."""
    return jax.lax.cumsum(jnp.where(alive, rewards, 0.0), axis=1, reverse=True)


def pooled_advantages(rewards: Steps, alive: Bool[Array, "group time"], scale: float | None) -> Steps:
    """Plan-R1's estimator as published: rewards are centred on one mean over all live steps, then summed.

    A `scale` gives VD-GRPO. Without one the divisor is the rewards' spread, which is plain GRPO.
    """
    return to_go(rewards - rewards.mean(where=alive), alive) / (scale or _spread(rewards.var(where=alive)))


def stepwise_advantages(rewards: Steps, alive: Bool[Array, "group time"], scale: float | None) -> Steps:
    """Each step's return less the group's mean return at that step.

    The steps after a violation earn zero rather than the average, so crashing never outranks surviving, and identical
    rollouts have no advantage.
    """
    returns = to_go(rewards, alive)
    return alive * (returns - returns.mean(axis=0)) / (scale or _spread(jnp.where(alive, rewards, 0.0).var()))


def centred_advantages(rewards: Float[Array, "group"], counted: Bool[Array, "group"]) -> Float[Array, "group"]:
    """For one reward a rollout: its excess over the mean of those that count, with no division by their spread."""
    return jnp.where(counted, rewards - rewards.sum(where=counted) / jnp.maximum(counted.sum(), 1), 0.0)


def _spread(variance: Float[Array, ""]) -> Float[Array, ""]:
    return jnp.sqrt(jnp.maximum(variance, 1e-4)) + 1e-4


ESTIMATORS = {"pooled": pooled_advantages, "stepwise": stepwise_advantages}
