"""Identical layers held as one module whose parameters have a leading layer axis."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from common.arrays import Array
from common.nn.layers import PRODUCT

MOST_UNROLLED = 6
_POLICIES = jax.checkpoint_policies


def _is_fused_attention(primitive: Any, *_: Any, **__: Any) -> bool:
    return primitive.name.startswith("dot_product_attention")


# What a layer keeps for the backward pass, beside its input: everything, the results of its products, or nothing.
REMAT = {
    "none": None,
    "cheap": _POLICIES.save_from_both_policies(_POLICIES.save_only_these_names(PRODUCT), _is_fused_attention),
    "full": _POLICIES.nothing_saveable,
}


def stack_layers[Layer: nnx.Module](make: Callable[[nnx.Rngs], Layer], count: int, rngs: nnx.Rngs) -> Layer:
    return jax.vmap(lambda key: make(nnx.Rngs(key)))(jax.random.split(rngs.params(), count))


def scan_layers[Layer: nnx.Module](
    step: Callable[[Layer, Array, Any], tuple[Array, Any]], layers: Layer, x: Array, inputs: Any = None, *, remat: str
) -> tuple[Array, Any]:
    """Runs `x, output = step(layer, x, input)` for each layer. `inputs` and the outputs are stacked by layer.

    A shallow stack is unrolled: that is faster on a CPU, and lets the compiler drop work whose result is unused.
    """
    graph, weights = nnx.split(layers)
    weights = jax.tree.map(lambda each: each.astype(x.dtype), weights)  # once, where a rollout runs the stack often
    leaves, tree = jax.tree.flatten((weights, inputs))
    unrolled = len(leaves[0]) <= MOST_UNROLLED

    def run(x: Array, own: Any) -> tuple[Array, Any]:
        own_weights, own_input = jax.tree.unflatten(tree, own)
        return step(nnx.merge(graph, own_weights), x, own_input)

    body = jax.checkpoint(run, prevent_cse=unrolled, policy=REMAT[remat]) if REMAT[remat] else run
    if not unrolled:
        return jax.lax.scan(body, x, leaves)
    outputs = []
    for own in zip(*map(jnp.unstack, leaves), strict=True):
        x, output = body(x, own)
        outputs.append(output)
    return x, jax.tree.map(lambda *each: jnp.stack(each), *outputs)
