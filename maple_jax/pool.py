"""The planner pool: a conditional VAE for the ego and one for each style, with their weights stacked."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from common.arrays import Array, Float, Int
from common.nn.layers import Linear
from common.nn.stack import stack_layers
from common.rl.objective import Gaussian
from common.scene import Command
from maple_jax.percept import take
from maple_jax.settings import INTERVAL, WAYPOINTS, ModelSettings

_LOG_SIGMA = 5.0


class _Belief(nnx.Module):
    def __init__(self, inputs: int, hidden: int, latent: int, rngs: nnx.Rngs) -> None:
        self.first, self.last = Linear(inputs, hidden, rngs), Linear(hidden, 2 * latent, rngs, gain=0.2)

    def __call__(self, x: Array) -> Gaussian:
        mean, log_sigma = jnp.split(self.last(jax.nn.relu(self.first(x))), 2, axis=-1)
        return Gaussian(mean, log_sigma.clip(-_LOG_SIGMA, _LOG_SIGMA))


class _VAE(nnx.Module):
    def __init__(self, settings: ModelSettings, width: int, rngs: nnx.Rngs) -> None:
        hidden, latent = settings.head_width, settings.latent
        self.prior = _Belief(width, hidden, latent, rngs)
        self.posterior = _Belief(width + 2 * WAYPOINTS, hidden, latent, rngs)
        self.drive, self.recur = Linear(latent, 3 * hidden, rngs, gain=0.5), Linear(hidden, 3 * hidden, rngs)
        self.context, self.mix = Linear(width, 2 * hidden, rngs), Linear(hidden, hidden, rngs, bias=False)

    def decode(self, latent: Array, hidden: Array, count: int) -> Float[Array, "... waypoint feature"]:
        """A GRU that the latent drives, and a layer that also sees the hidden state."""
        (start, seen), driven = jnp.split(self.context(hidden), 2, axis=-1), jnp.split(self.drive(latent), 3, axis=-1)
        states = [jnp.tanh(start)]
        for _ in range(count):
            reset, keep, fresh = jnp.split(self.recur(states[-1]), 3, axis=-1)
            fresh, keep = (
                jnp.tanh(driven[2] + jax.nn.sigmoid(driven[0] + reset) * fresh),
                jax.nn.sigmoid(driven[1] + keep),
            )
            states.append(keep * states[-1] + (1 - keep) * fresh)
        return jax.nn.relu(self.mix(jnp.stack(states[1:], axis=-2)) + seen[..., None, :])


def _coasting(speed: Float[Array, "*shape"]) -> Float[Array, "*shape 1 2"]:
    return INTERVAL * speed[..., None, None] * np.float32([1, 0])


class Team(NamedTuple):
    """One planner for each agent. Plans are in the agent's own frame, and are made as departures from coasting."""

    vaes: _VAE
    outputs: Linear

    def prior(self, hidden: Float[Array, "agent *step width"]) -> Gaussian:
        return jax.vmap(lambda vae, x: vae.prior(x))(self.vaes, hidden)

    def posterior(
        self,
        hidden: Float[Array, "agent *step width"],
        speed: Float[Array, "agent *step"],
        future: Float[Array, "agent *step waypoint 2"],
    ) -> Gaussian:
        """It is the prior's mean plus a correction, so the two move together."""
        departure = (jnp.diff(future, axis=-2, prepend=0.0) - _coasting(speed)).reshape(*speed.shape, -1)
        own = jax.vmap(lambda vae, x: vae.posterior(x))(self.vaes, jnp.concatenate([hidden, departure], axis=-1))
        prior = self.prior(hidden)
        return Gaussian(prior.draw(own.mean), (prior.log_sigma + own.log_sigma).clip(-_LOG_SIGMA, _LOG_SIGMA))

    def decode(
        self,
        latent: Float[Array, "agent *step latent"],
        hidden: Float[Array, "agent *step width"],
        speed: Float[Array, "agent *step"],
        count: int = WAYPOINTS,
    ) -> Float[Array, "agent *step waypoint 2"]:
        changes = jax.vmap(lambda vae, out, *given: out(vae.decode(*given, count)))(*self, latent, hidden)
        return (_coasting(speed) + changes.cumsum(axis=-2) / 2).cumsum(axis=-2)


class Pool(nnx.Module):
    """The first VAE is the ego's, and has an output layer for each command."""

    def __init__(self, settings: ModelSettings, width: int, rngs: nnx.Rngs) -> None:
        self.vaes = stack_layers(functools.partial(_VAE, settings, width), 1 + settings.styles, rngs)
        output = functools.partial(Linear, settings.head_width, 2, gain=0.05)
        self.outputs = stack_layers(output, len(Command) + settings.styles, rngs)

    def team(self, command: Int[Array, ""], styles: Int[Array, "agent"]) -> Team:
        """The ego's planner, then those of these styles."""
        vaes, outputs = jnp.append(0, 1 + styles), jnp.append(command, len(Command) + styles)
        return Team(take(self.vaes, vaes), take(self.outputs, outputs))
