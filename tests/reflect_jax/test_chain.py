import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from common.rl.advantages import centred_advantages
from reflect_jax import chain, goals
from reflect_jax.reinforce import chain_terms
from reflect_jax.settings import MASK, RLSettings

KEY = jax.random.key(0)


def tabular(slots, bins):
    """A policy whose logits at each slot depend on every token, masks included."""

    def predictor(table):
        return lambda tokens: jax.nn.log_softmax(table[np.arange(slots), tokens + 1].sum(axis=1))

    return predictor, np.random.default_rng(0).normal(0, 0.5, (slots, bins + 1, slots, bins)).astype(np.float32)


def start(slots, blocks):
    return np.tile(np.int32([MASK] * (slots - 2) + [1, 0]), (blocks, 1))


@pytest.mark.parametrize("key", [None, KEY])
def test_drafts_commit_evenly_and_edits_bring_back_no_mask_and_keep_the_goal(key):
    predictor, table = tabular(16, 9)
    states = np.array(
        chain.run(predictor(jnp.asarray(table)), start(16, 50), chain.full_rounds(16, 3, 3, 4), key).states
    )
    assert ((states == MASK).sum(axis=-1).T == [14, 9, 4, 0, 0, 0, 0]).all()
    assert (states[..., -2:] == [1, 0]).all()
    changed = states[1:] != states[:-1]
    assert (states[:3][changed[:3]] == MASK).all()
    assert 0 < changed[3:].sum(axis=-1).max() <= 4


def test_an_edit_rewrites_the_tokens_believed_least_and_only_a_lite_pass_the_goal():
    belief = np.float32([0.9, 0.2, 0.6, 0.3, 0.1, 0.8])  # in the token that is there

    def edited(frees_goal):
        log_prob = jnp.log(np.stack([belief, 1 - belief], axis=-1))[None]
        return chain.run(lambda _: log_prob, np.zeros((1, 6), np.int32), [chain.Round(2, True, frees_goal)]).states[
            -1, 0
        ]

    assert edited(False).tolist() == [0, 1, 0, 1, 0, 0]
    assert edited(True).tolist() == [0, 1, 0, 0, 1, 0]


def test_the_expected_gradient_is_the_exact_one_up_to_the_baseline():
    """Two free slots of two bins, two draft rounds and an edit: eight chains, and 512 groups of three."""
    (predictor, table), group, rounds = tabular(4, 2), 3, chain.full_rounds(4, 2, 1, 1)
    table, payoff = jnp.asarray(table), np.float32([[0.1, 0.9], [0.6, 0.3]])
    sampled = jax.device_get(chain.run(predictor(table), start(4, 4000), rounds, KEY))
    _, first, counts = np.unique(sampled.states.swapaxes(0, 1), axis=0, return_index=True, return_counts=True)
    every = jax.tree.map(lambda each: jnp.asarray(each[:, first]), sampled)
    reward = jnp.asarray(payoff)[every.states[-1, :, 0], every.states[-1, :, 1]]

    def chances(table):
        steps = [
            jnp.stack([predictor(table)(before)[i, slot[0], after[i, slot[0]]] for i, slot in enumerate(slots)])
            for before, after, slots in zip(every.states, every.states[1:], every.slots, strict=False)
        ]
        return jnp.exp(sum(steps))

    def loss(table, members):
        rollouts, counted = jax.tree.map(lambda each: each[:, members], every), jnp.ones(group, bool)
        log_prob = jnp.take_along_axis(jax.vmap(predictor(table))(rollouts.states[:-1]), rollouts.slots[..., None], 2)
        advantage = centred_advantages(reward[members], counted)
        total, count = chain_terms(log_prob, rollouts, advantage, counted, RLSettings(credit="selected"))["policy"]
        return total / count

    chance = np.array(jax.jit(chances)(table))
    assert (len(chance), chance.sum()) == (8, pytest.approx(1))
    np.testing.assert_allclose(counts / 4000, chance, atol=0.02)
    groups = np.array(list(itertools.product(range(8), repeat=group)))
    gradients = jax.jit(jax.vmap(jax.grad(loss), (None, 0)))(table, groups)
    exact = jax.jit(jax.grad(lambda table: chances(table) @ reward))(table)
    assert abs(exact).max() > 0.01
    expected = np.tensordot(chance[groups].prod(axis=1), gradients, 1)
    np.testing.assert_allclose(expected, -(group - 1) / group * exact / 4, atol=1e-6)  # the loss is a mean over slots


def test_published_credit_skips_a_redrawn_token_and_clipping_stops_the_gradient():
    states = np.int32([[[0, 0, 0, 0]], [[0, 1, 0, 0]]])
    rollouts = chain.Chain(states, np.int32([[[0, 1]]]), np.ones((1, 1, 2), bool), np.log(np.float32([[[0.5, 0.5]]])))

    def credited(probability, credit):
        def loss(log_prob):
            terms = chain_terms(log_prob, rollouts, np.float32([1]), np.ones(1, bool), RLSettings(credit=credit))
            return terms["policy"][0]

        return (jax.grad(loss)(jnp.full((1, 1, 2, 2), np.log(probability))) != 0).any(axis=-1).ravel().tolist()

    assert credited(0.55, "changed") == [False, True]
    assert credited(0.55, "selected") == [True, True]
    assert credited(0.65, "selected") == [False, False]


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_suppression_keeps_distinct_points_and_marks_the_rest(wrap):
    points = np.float32([[0, 0], [0.8, 0], [1.6, 0], [0.8, 0.8], [9, 9]])
    kept = wrap(lambda priority: goals.suppress(jnp.asarray(points), priority, 1.2, 4))(np.float32([5, 4, 3, 2, 1]))
    chex.assert_trees_all_equal(kept, (np.int32([0, 2, 4, 0]), np.array([True, True, True, False])))
