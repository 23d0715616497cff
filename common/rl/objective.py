"""Per-action terms of a policy objective. The caller masks and sums them."""

import jax
import jax.numpy as jnp

from common.arrays import Array, Float, Int


def log_probability(logits: Float[Array, "*shape choice"], action: Int[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.take_along_axis(logits, action[..., None], axis=-1)[..., 0] - jax.nn.logsumexp(logits, axis=-1)


def policy_loss(log_prob: Float[Array, "*shape"], advantage: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The on-policy surrogate: its ratio is 1 in value, and its gradient is the policy gradient."""
    return -jnp.exp(log_prob - jax.lax.stop_gradient(log_prob)) * advantage


def clipped_policy_loss(
    ratio: Float[Array, "*shape"], advantage: Float[Array, "*shape"], clip: float
) -> Float[Array, "*shape"]:
    """PPO's surrogate, which stops rewarding a change once the importance ratio is `clip` away from 1."""
    return -jnp.minimum(ratio * advantage, ratio.clip(1 - clip, 1 + clip) * advantage)


def categorical_kl(
    log_prob: Float[Array, "*shape choice"], reference: Float[Array, "*shape choice"]
) -> Float[Array, "*shape"]:
    """KL(policy, reference), exactly, from finite log-probabilities."""
    return (jnp.exp(log_prob) * (log_prob - reference)).sum(axis=-1)


def sampled_kl(log_prob: Float[Array, "*shape"], reference: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """A non-negative, unbiased estimate of KL(policy, reference) from actions that the policy drew."""
    gap = reference - log_prob
    return jnp.expm1(gap) - gap
