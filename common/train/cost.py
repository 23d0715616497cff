"""What a traced step costs one device. XLA's own estimate counts the body of a scan only once."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.extend
from jax.interpreters import partial_eval

_EXCHANGES = {"all_gather": 1, "reduce_scatter": 1, "psum": 2}  # how often the data goes round a ring


def _equations(jaxpr: Any, times: int = 1) -> Iterator[tuple[Any, int]]:
    """Each with how often it runs. The body of a `while` counts once."""
    for equation in jaxpr.eqns:
        yield equation, times
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from _equations(inner, times * equation.params.get("length", 1))


def _live(traced: Any) -> Iterator[tuple[Any, int]]:
    jaxpr = traced.jaxpr.jaxpr
    return _equations(partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0])


def model_flops(traced: Any) -> float:
    """Of the matrix products, those of sampling included. Recomputation is not the model's own arithmetic."""
    own = (
        (each, times) for each, times in _live(traced) if "rematted_computation" not in str(each.source_info.name_stack)
    )
    return float(sum(times * _products(equation) for equation, times in own))


def _products(equation: Any) -> int:
    name, operands = equation.primitive.name, [each.aval for each in equation.invars]
    if name == "dot_general":
        summed = (operands[0].shape[axis] for axis in equation.params["dimension_numbers"][0][0])
        return 2 * equation.outvars[0].aval.size * math.prod(summed)
    if name.startswith("dot_product_attention"):  # cuDNN's: two products forward, and four backward
        return (8 if "bwd" in name else 4) * operands[0].size * operands[1].shape[-3]
    return 0


def host_callbacks(traced: Any) -> list[str]:
    names = (equation.primitive.name for equation, _ in _live(traced))
    return [name for name in names if name.endswith("callback") or name == "debug_print"]


def traffic(traced: Any, mesh_shape: Mapping[str, int]) -> float:
    """The bytes sent in the step's own collectives, if each goes round a ring."""
    total = 0.0
    for equation, times in _live(traced):
        if rounds := _EXCHANGES.get(equation.primitive.name):
            axes = equation.params.get("axes") or equation.params["axis_name"]
            sides = equation.invars, equation.outvars
            size = max(sum(each.aval.size * each.aval.dtype.itemsize for each in side) for side in sides)
            total += times * rounds * size * (1 - 1 / math.prod(mesh_shape[axis] for axis in axes))
    return total
