import jax
import jax.numpy as jnp
import pytest

from tests.jaxprs import assert_highest_precision


def nested(precision):
    def product(matrix):
        return jax.lax.cond(matrix[0, 0] > 0, lambda: jnp.dot(matrix, matrix, precision=precision), lambda: matrix)

    return jax.jit(lambda matrices: jax.lax.map(product, matrices))


def test_the_walker_reaches_products_inside_calls_loops_and_branches():
    assert assert_highest_precision(nested("highest"), jnp.ones((2, 3, 3))) == 1
    with pytest.raises(AssertionError, match="precision"):
        assert_highest_precision(nested(None), jnp.ones((2, 3, 3)))
