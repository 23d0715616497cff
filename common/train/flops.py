"""Counting a model's arithmetic. XLA's own estimate counts the body of a scan only once."""

import math
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp

from common.arrays import Array
from common.method import Params, Stage
from common.scene import Scene
from common.train.step import trainable


def model_flops(stage: Stage, params: Params, scene: Scene) -> float:
    """For one scene: the matrix products of the stage's loss and of its gradient. Frozen parts cost less."""
    key, params = jax.random.key(0), params | {"progress": 1.0}

    def loss(learnt: Params, params: Params, prepared: Any) -> Array:
        terms = stage.loss(params | learnt, prepared, key)
        return sum((terms[name][0] for name in stage.weights), jnp.zeros(()))

    prepared = jax.eval_shape(stage.prepare, params, scene, key)
    return float(_products(jax.make_jaxpr(jax.grad(loss))(trainable(stage, params), params, prepared).jaxpr))


def _products(jaxpr: Any) -> int:
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            summed = (equation.invars[0].aval.shape[axis] for axis in equation.params["dimension_numbers"][0][0])
            total += 2 * equation.outvars[0].aval.size * math.prod(summed)
        inner = sum(map(_products, jax.extend.core.jaxprs_in_params(equation.params)))
        total += inner * equation.params.get("length", 1)
    return total
