"""The latent rollout: the backbone moves the state tokens on, step by step, behind one cached prefix."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from common.arrays import Array, Float
from maple_jax.agents import States, execute
from maple_jax.model import Context, Memory, Network
from maple_jax.pool import Team

# From the step, the states and the sampled plans to the plans to execute.
Teacher = Callable[[Array, States, Array], Array]


class Rollout(NamedTuple):
    states: States  # at the start, and after each step
    hidden: Float[Array, "step agent width"]
    latent: Float[Array, "step driver latent"]  # of the ego and the reactive agents


def _unroll(
    network: Network, context: Context, act: Callable[[Array, Array, States], tuple[States, Any]]
) -> tuple[States, Array, Any]:
    """Gradients flow along the hidden states, and never through what the agents did."""

    def step(carry: tuple[States, Memory], index: Array) -> tuple[tuple[States, Memory], Any]:
        hidden, memory = network.step(context, carry[1], carry[0], index)
        states, chosen = jax.lax.stop_gradient(act(index, jax.lax.stop_gradient(hidden), carry[0]))
        return (states, memory), (states, hidden, chosen)

    start, steps = context.cast.start, network.rollout.steps
    states, hidden, chosen = jax.lax.scan(step, (start, network.memory(context, steps)), jnp.arange(steps))[1]
    return jax.tree.map(lambda first, rest: jnp.concatenate([first[None], rest]), start, states), hidden, chosen


def imagine(
    network: Network,
    context: Context,
    team: Team,
    noise: Float[Array, "step driver latent"],
    teacher: Teacher | None = None,
) -> Rollout:
    """Latents come from the priors, at `noise` standard deviations from their means."""
    drivers, executed, team = noise.shape[1], network.rollout.executed, jax.lax.stop_gradient(team)

    def act(index: Array, hidden: Array, states: States) -> tuple[States, Array]:
        latent = team.prior(hidden[:drivers]).draw(noise[index])
        planned = team.decode(latent, hidden[:drivers], states.speed[:drivers], executed + 1)
        plans = jnp.concatenate(
            [planned, network.background(hidden[drivers:], states.speed[drivers:])[:, : executed + 1]]
        )
        return execute(states, teacher(index, states, plans) if teacher else plans, executed), latent

    return Rollout(*_unroll(network, context, act))


def replay(network: Network, context: Context, states: States) -> Float[Array, "step agent width"]:
    """The hidden states along a rollout that has been made."""
    return _unroll(network, context, lambda index, *_: (jax.tree.map(lambda field: field[index + 1], states), None))[1]
