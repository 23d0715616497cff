"""Drafting by parallel unmasking, then editing in place: one scan over rounds.

Each round chooses its slots before it draws their tokens, so a token's log-probability is exact given the choice.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common.arrays import Array, Bool, Float, Int, Key
from reflect_jax.settings import MASK

Predictor = Callable[[Int[Array, "block slot"]], Float[Array, "block slot bin"]]  # tokens to log-probabilities


class Round(NamedTuple):
    commits: int  # slots
    edits: bool
    frees_goal: bool = False


class Chain(NamedTuple):
    states: Int[Array, "state block slot"]  # before each round, and after the last
    slots: Int[Array, "round block chosen"]
    selected: Bool[Array, "round block chosen"]  # false pads a round that commits fewer slots than another
    log_prob: Float[Array, "round block chosen"]

    @property
    def drawn(self) -> Int[Array, "round block chosen"]:
        return jnp.take_along_axis(self.states[1:], self.slots, axis=-1)

    @property
    def changed(self) -> Bool[Array, "round block chosen"]:
        return self.drawn != jnp.take_along_axis(self.states[:-1], self.slots, axis=-1)


def full_rounds(slots: int, drafts: int, edits: int, edit_slots: int) -> list[Round]:
    """The draft shares the slots before the goal evenly between its rounds, the remainder first."""
    shares = np.array_split(np.arange(slots - 2), drafts)
    return [Round(len(share), False) for share in shares] + [Round(edit_slots, True)] * edits


def run(
    predict: Predictor, start: Int[Array, "block slot"], rounds: list[Round], key: Key[Array, ""] | None = None
) -> Chain:
    """Tokens are sampled if there is a key, and are the likeliest otherwise."""
    most, in_goal = max(each.commits for each in rounds), np.arange(start.shape[1]) >= start.shape[1] - 2

    def step(tokens: Array, plan: tuple[Array, ...]) -> tuple[Array, tuple[Array, ...]]:
        number, commits, edits, frees_goal = plan
        log_prob = predict(tokens)
        held = jnp.take_along_axis(log_prob, tokens[..., None], axis=-1)[..., 0]
        # A draft commits its surest predictions. An edit rewrites the tokens that the model now believes least.
        eligible = jnp.where(edits, ~in_goal | frees_goal, tokens == MASK)
        slots = jax.lax.top_k(jnp.where(eligible, jnp.where(edits, -held, log_prob.max(axis=-1)), -jnp.inf), most)[1]
        choices = jnp.take_along_axis(log_prob, slots[..., None], axis=1)
        drawn = choices.argmax(-1) if key is None else jax.random.categorical(jax.random.fold_in(key, number), choices)
        selected = jnp.broadcast_to(np.arange(most) < commits, slots.shape)
        written = jnp.where(selected, drawn, jnp.take_along_axis(tokens, slots, axis=1))
        tokens = jnp.put_along_axis(tokens, slots, written, axis=1, inplace=False)
        return tokens, (tokens, slots, selected, jnp.take_along_axis(choices, drawn[..., None], axis=-1)[..., 0])

    plans = np.arange(len(rounds)), *map(np.array, zip(*rounds, strict=True))
    states, *record = jax.lax.scan(step, start, plans)[1]
    return Chain(jnp.concatenate([start[None], states]), *record)
