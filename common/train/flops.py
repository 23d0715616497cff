"""Counting a model's arithmetic. XLA's own estimate counts the body of a scan only once."""

import math
from typing import Any

import jax
import jax.extend

from common.method import Params, Stage
from common.scene import Scene


def model_flops(stage: Stage, params: Params, scene: Scene) -> float:
    """For one scene: the matrix products of the stage's loss, times three for its gradient, without recomputation."""
    key = jax.random.key(0)
    prepared = jax.eval_shape(stage.prepare, params, scene, key)
    return 3.0 * _products(jax.make_jaxpr(stage.loss)(params, prepared, key).jaxpr)


def _products(jaxpr: Any) -> int:
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            summed = (equation.invars[0].aval.shape[axis] for axis in equation.params["dimension_numbers"][0][0])
            total += 2 * equation.outvars[0].aval.size * math.prod(summed)
        inner = sum(map(_products, jax.extend.core.jaxprs_in_params(equation.params)))
        total += inner * equation.params.get("length", 1)
    return total
