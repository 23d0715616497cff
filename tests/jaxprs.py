"""Checks on traced programs, for what a CPU cannot show by running them."""

import jax
import jax.extend

_PRODUCTS = ("dot_general", "conv_general_dilated", "ragged_dot_general")


def equations(jaxpr):
    """Every equation, including those inside loops, branches and calls."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from equations(inner)


def assert_highest_precision(fn, *args):
    """Every matrix product in `fn(*args)` asks for full float32 precision. Returns how many there are."""
    products = [each for each in equations(jax.make_jaxpr(fn)(*args).jaxpr) if each.primitive.name in _PRODUCTS]
    for product in products:
        precision = product.params["precision"]
        assert precision == (jax.lax.Precision.HIGHEST,) * 2, f"{product} has precision {precision}"
    return len(products)
