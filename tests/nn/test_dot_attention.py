import functools

import jax
import numpy as np
import pytest

from common.nn import dot_attention


@pytest.mark.parametrize("causal", [False, True])
def test_the_fused_call_hides_its_padding(monkeypatch, causal):
    """XLA's implementation stands in for cuDNN's."""
    attention, rng = jax.nn.dot_product_attention, np.random.default_rng(0)
    inputs = [rng.normal(size=(2, 5, heads, 8)).astype(np.float32) for heads in (4, 2, 2)]

    def stand_in(query, keys, values, implementation, **options):
        assert query.shape[1] == keys.shape[1] == 6
        return attention(query, keys, values, **options)

    plain = jax.jit(functools.partial(dot_attention.attend, causal=causal))(*inputs)
    monkeypatch.setattr(dot_attention, "_can_fuse", lambda query: True)
    monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
    fused = jax.jit(lambda *inputs: dot_attention.attend(*inputs, causal=causal))(*inputs)
    np.testing.assert_allclose(fused, plain, atol=1e-5)
