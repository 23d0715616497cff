import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from common.errors import InputError
from common.nn import stack
from common.nn.blueprint import Blueprint
from common.nn.decoder import Decoder, DecoderSettings

SMALL = DecoderSettings(width=16, heads=4, kv_heads=2, layers=2, ffn_width=24, expert_width=10, rope_theta=100.0)
PREFIX, BLOCKS = (np.random.default_rng(0).normal(size=shape).astype(np.float32) for shape in ((7, 16), (3, 5, 16)))


def blueprint(**changes):
    return Blueprint(functools.partial(Decoder, dataclasses.replace(SMALL, **changes)))


def random_weights(**changes):
    rng = np.random.default_rng(1)
    return jax.tree.map(lambda each: rng.normal(0, 0.4, each.shape).astype(np.float32), blueprint(**changes).shapes())


def cached(weights, prefix=PREFIX, blocks=BLOCKS, *, expert=True, **changes):
    decoder = blueprint(**changes).bind(weights)
    return decoder.extend(blocks, decoder.cache(prefix), expert=expert)


@pytest.mark.parametrize(("expert_width", "expert"), [(10, True), (10, False), (0, True)])
def test_cached_equals_uncached(expert_width, expert):
    @jax.jit
    def both(weights):
        decoder = blueprint(expert_width=expert_width).bind(weights)
        whole = jax.vmap(lambda block: decoder.uncached(PREFIX, block, expert=expert))(BLOCKS)
        return cached(weights, expert=expert, expert_width=expert_width), whole

    np.testing.assert_allclose(*both(random_weights(expert_width=expert_width)), atol=1e-5)


def test_prefix_is_causal_and_blocks_are_bidirectional_but_apart():
    weights = random_weights()
    prefill = jax.jit(lambda prefix: blueprint().bind(weights).prefill(prefix)[0])
    moved = (prefill(PREFIX) != prefill(jnp.asarray(PREFIX).at[4].add(1))).any(axis=-1)
    assert moved.tolist() == [False] * 4 + [True] * 3

    extend = jax.jit(lambda blocks: cached(weights, blocks=blocks))
    moved = (extend(BLOCKS) != extend(jnp.asarray(BLOCKS).at[1, -1].add(1))).any(axis=-1)
    assert moved.tolist() == [[False] * 5, [True] * 5, [False] * 5]


def test_cache_remat_and_scan_change_no_gradient(monkeypatch):
    def gradient(hidden):
        return jax.jit(jax.grad(lambda weights: (hidden(weights) * BLOCKS).sum()))(random_weights())

    expected = gradient(lambda w: jax.vmap(lambda x: blueprint().bind(w).uncached(PREFIX, x, expert=True))(BLOCKS))
    assert expected["layers"]["expert"]["down"]["kernel"].all()
    assert not expected["layers"]["ffn"]["down"]["kernel"][-1].any()
    for most_unrolled in [2, 0]:
        monkeypatch.setattr(stack, "MOST_UNROLLED", most_unrolled)
        chex.assert_trees_all_close(gradient(functools.partial(cached, remat="cheap")), expected, atol=1e-5, rtol=1e-4)


def test_cache_skips_the_last_attention_and_ffn():
    def products(run):
        return jax.jit(run).lower(random_weights()).as_text().count("dot_general")

    assert products(lambda weights: blueprint().bind(weights).prefill(PREFIX)) == 4 + 4 + 2  # one shared attention
    assert products(lambda weights: blueprint().bind(weights).cache(PREFIX)) == 6 + 1


def test_computes_in_the_precision_of_its_input():
    weights = random_weights()
    half = jax.jit(cached)(weights, PREFIX.astype(jnp.bfloat16), BLOCKS.astype(jnp.bfloat16))
    assert half.dtype == jnp.bfloat16
    np.testing.assert_allclose(half.astype(np.float32), jax.jit(cached)(weights), atol=0.05)


@pytest.mark.parametrize(
    ("field", "value"), [("layers", 0), ("heads", 0), ("width", 20), ("kv_heads", 3), ("expert_width", -1)]
)
def test_refuses_impossible_settings(field, value):
    with pytest.raises(InputError, match=f"{field} is {value}, but must be"):
        dataclasses.replace(SMALL, **{field: value})


def test_a_series_of_blocks_sees_only_valid_tokens_up_to_its_own():
    decoder, valid = blueprint().bind(random_weights()), np.array([True] * 4 + [False])

    @jax.jit
    def series(blocks):
        prefix, hidden = decoder.cache(PREFIX), []
        past = jax.tree.map(lambda _: jnp.full((2, 10, 2, 4), 7.0), prefix)
        for step, block in enumerate(blocks):
            own, kept = decoder.advance(block, prefix, past, jnp.int32(step), valid)
            if step < 2:
                past = jax.tree.map(lambda old, new, at=5 * step: old.at[:, at : at + 5].set(new), past, kept)
            hidden.append(own[:4])
        return jnp.stack(hidden)

    def moved(block, token):
        return (series(jnp.asarray(BLOCKS).at[block, token].add(1)) != series(BLOCKS)).all(axis=(1, 2)).tolist()

    assert moved(1, 3) == [False, True, True] and moved(0, 4) == [False] * 3
    np.testing.assert_allclose(series(BLOCKS[:, (1, 0, 2, 3, 4)])[:, (1, 0, 2, 3)], series(BLOCKS), atol=1e-5)


def test_adapters_act_as_a_low_rank_change_of_the_weights():
    adapted = Blueprint(functools.partial(Decoder, SMALL, lora_rank=2))
    fresh = jax.jit(adapted.init)(jax.random.key(0))["layers"]["lora"]
    assert not any(each["up"]["kernel"].any() for each in fresh.values())
    lora, weights, merged = jax.tree.map(lambda x: x + 0.1, fresh), random_weights(), random_weights()
    weights["layers"]["lora"] = lora
    for name, each in lora.items():
        merged["layers"][name]["kernel"] += each["down"]["kernel"] @ each["up"]["kernel"]
    both = jax.jit(lambda: (adapted.bind(weights).prefill(PREFIX)[0], blueprint().bind(merged).prefill(PREFIX)[0]))()
    np.testing.assert_allclose(*both, atol=1e-4)
