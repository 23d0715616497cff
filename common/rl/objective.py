"""Per-action terms of a policy objective. The caller masks and sums them."""

import jax
import jax.numpy as jnp

from common.arrays import Array, Float, Int


def log_probability(logits: Float[Array, "*shape choice"], action: Int[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.take_along_axis(logits, action[..., None], axis=-1)[..., 0] - jax.nn.logsumexp(logits, axis=-1)


def policy_loss(log_prob: Float[Array, "*shape"], advantage: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The on-policy surrogate: its ratio is 1 in value, and its gradient is the policy gradient."""
    return -jnp.exp(log_prob - jax.lax.stop_gradient(log_prob)) * advantage


def sampled_kl(log_prob: Float[Array, "*shape"], reference: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """A non-negative, unbiased estimate of KL(policy, reference) from actions that the policy drew."""
    gap = reference - log_prob
    return jnp.expm1(gap) - gap
