import jax
import numpy as np
import pytest

from common.nn.blueprint import Blueprint
from common.nn.layers import LayerNorm, Linear, RMSNorm


def spread(x):
    return ((x * x).mean(axis=-1, keepdims=True) + 0.5) ** 0.5


def layer_norm(weights, x):
    x -= x.mean(axis=-1, keepdims=True)
    return x / spread(x) * weights["scale"] + weights["bias"]


@pytest.mark.parametrize(
    ("make", "formula"),
    [
        (lambda rngs: Linear(4, 4, rngs), lambda weights, x: x @ weights["kernel"] + weights["bias"]),
        (lambda rngs: RMSNorm(4, 0.5), lambda weights, x: x / spread(x) * weights["scale"]),
        (lambda rngs: LayerNorm(4, 0.5), layer_norm),
    ],
)
def test_written_gradients_equal_derived_ones(make, formula):
    rng, blueprint = np.random.default_rng(0), Blueprint(make)
    weights = jax.tree.map(lambda each: rng.normal(size=each.shape).astype(np.float32), blueprint.shapes())
    x, towards = rng.normal(size=(2, 2, 3, 4)).astype(np.float32)

    def gradient(run):
        return jax.jit(lambda *inputs: jax.vjp(jax.vmap(run, (None, 0)), *inputs)[1](towards))(weights, x)

    ours = gradient(lambda weights, x: blueprint.bind(weights)(x))
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-5), ours, gradient(formula))
