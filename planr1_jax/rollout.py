"""The dual-model rollout: the policy drives the ego, and the frozen world model everyone else."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from common import geometry
from common.arrays import Array, Bool, Float, Key
from common.rl.objective import log_probability
from planr1_jax.elements import Elements
from planr1_jax.inputs import Agents
from planr1_jax.model import Cache, Context, Network
from planr1_jax.settings import HORIZON
from planr1_jax.tokens import Nodes, Vocabulary, first_minimum


class Start(NamedTuple):
    """Everything that the networks are given."""

    vocabulary: Vocabulary
    agents: Agents
    elements: Elements
    history: Nodes


class Rollout(NamedTuple):
    nodes: Nodes  # the future
    allowed: Bool[Array, "step token"]  # what the ego chose among
    reference_log_prob: Float[Array, "step"]  # of the ego's tokens, under the world model
    complete: Bool[Array, "step"]  # as in `Cache`


class Decoder(NamedTuple):
    """One network's progress through a scene."""

    cache: Cache
    logits: Float[Array, "row token"]


def prefill(network: Network, start: Start, *, ego_only: bool) -> tuple[Context, Decoder]:
    context = network.encode(start.vocabulary, start.agents, start.elements)
    return context, step(network, context, network.empty_cache(context), start.history, ego_only=ego_only)


def step(network: Network, context: Context, cache: Cache, nodes: Nodes, *, ego_only: bool) -> Decoder:
    x, cache = network.decode(context, nodes, cache, ego_only=ego_only)
    return Decoder(cache, network.logits(context, x[:, -1:], nodes.during(slice(-1, None)))[:, 0])


def restrict(
    logits: Float[Array, "*shape token"], allowed: Bool[Array, "*shape token"]
) -> Float[Array, "*shape token"]:
    return jnp.where(allowed, logits, -jnp.inf)


def roll_out(
    world: Network,
    policy: Network | None,
    start: Start,
    key: Key[Array, ""] | None = None,
    *,
    top_k: int = 0,
    replay: Nodes | None = None,
    horizon: int = HORIZON,
) -> Rollout:
    """`horizon` steps. The ego samples if there is a key, and is greedy otherwise, as the others always are.

    Without a policy the world model drives the ego too. With `replay`, the others follow those nodes instead. Under
    `vmap` over keys, the map and the history are encoded once for the whole group.
    """
    networks = [(world, False)] if policy is None else [(world, False), (policy, True)]
    contexts, first = zip(*(prefill(each, start, ego_only=only) for each, only in networks), strict=True)

    def choose(decoders: tuple[Decoder, ...], last: Nodes, time: Array) -> Rollout:
        reference, own = decoders[0].logits[0], decoders[-1].logits[0]
        allowed = own >= jax.lax.top_k(own, top_k)[0].min() if top_k else jnp.ones(own.shape, bool)
        own = restrict(own, allowed)
        ego = first_minimum(-own) if key is None else jax.random.categorical(jax.random.fold_in(key, time), own)
        token = first_minimum(-decoders[0].logits).at[0].set(ego)
        nodes = Nodes(token, geometry.to_world(start.vocabulary[start.agents.kind, token], last.pose), last.valid)
        if replay is not None:
            nodes = jax.tree.map(lambda logged, driven: logged[:, time].at[0].set(driven[0]), replay, nodes)
        return Rollout(nodes, allowed, log_probability(restrict(reference, allowed), ego), decoders[0].cache.complete)

    def advance(
        carry: tuple[tuple[Decoder, ...], Nodes], time: Array
    ) -> tuple[tuple[tuple[Decoder, ...], Nodes], Rollout]:
        chosen = choose(*carry, time)
        nodes = jax.tree.map(lambda field: field[:, None], chosen.nodes)
        decoders = tuple(
            step(network, context, decoder.cache, nodes, ego_only=only)
            for (network, only), context, decoder in zip(networks, contexts, carry[0], strict=True)
        )
        return (decoders, chosen.nodes), chosen

    present = jax.tree.map(lambda field: field[:, -1], start.history)
    carry, steps = jax.lax.scan(advance, (first, present), jnp.arange(horizon - 1))
    steps = jax.tree.map(lambda a, b: jnp.concatenate([a, b[None]]), steps, choose(*carry, jnp.array(horizon - 1)))
    return steps._replace(nodes=jax.tree.map(lambda field: field.swapaxes(0, 1), steps.nodes))


def score_ego(policy: Network, start: Start, rollouts: Rollout) -> Float[Array, "group step"]:
    """The log-probabilities of a group's ego tokens among those they were drawn from, in one teacher-forced pass."""
    context, first = prefill(policy, start, ego_only=True)

    def score(rollout: Rollout) -> Array:
        nodes = rollout.nodes.during(slice(-1))
        later = policy.logits(context, policy.decode(context, nodes, first.cache, ego_only=True)[0], nodes)[0]
        return log_probability(
            restrict(jnp.concatenate([first.logits, later]), rollout.allowed), rollout.nodes.token[0]
        )

    return jax.vmap(score)(rollouts)
