"""Per-action terms of a policy objective. The caller masks and sums them."""

from typing import NamedTuple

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


class Gaussian(NamedTuple):
    """A diagonal normal distribution over continuous actions."""

    mean: Float[Array, "*shape dimension"]
    log_sigma: Float[Array, "*shape dimension"]

    def draw(self, noise: Float[Array, "... dimension"]) -> Float[Array, "... dimension"]:
        return self.mean + jnp.exp(self.log_sigma) * noise

    def log_density(self, action: Float[Array, "*shape dimension"]) -> Float[Array, "*shape"]:
        standard = (action - self.mean) * jnp.exp(-self.log_sigma)
        return -(standard**2 / 2 + self.log_sigma + jnp.log(2 * jnp.pi) / 2).sum(axis=-1)

    def kl(self, other: "Gaussian") -> Float[Array, "*shape dimension"]:
        """KL(self, other), for each dimension."""
        ratio, gap = self.log_sigma - other.log_sigma, (self.mean - other.mean) * jnp.exp(-other.log_sigma)
        return (jnp.expm1(2 * ratio) + gap**2) / 2 - ratio
