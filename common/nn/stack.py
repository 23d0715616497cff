"""Identical layers held as one module whose parameters have a leading layer axis."""

import dataclasses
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


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Piece:
    """One device's part of a sharded array."""

    local: Any
    cuts: tuple[tuple[str, ...], ...] = dataclasses.field(metadata={"static": True})  # the mesh axes of each side

    def whole(self) -> Array:
        """Sides are counted from the last, so this also gathers one layer of a stack."""
        array = self.local
        for side, axes in enumerate(self.cuts, array.ndim - len(self.cuts)):
            array = jax.lax.all_gather(array, axes, axis=side, tiled=True) if axes else array
        return array


def _is_piece(node: Any) -> bool:
    return isinstance(node, Piece)


def _is_not_gathered(primitive: Any, *_: Any, **__: Any) -> bool:
    return primitive.name != "all_gather"


def stack_layers[Layer: nnx.Module](make: Callable[[nnx.Rngs], Layer], count: int, rngs: nnx.Rngs) -> Layer:
    return jax.vmap(lambda key: make(nnx.Rngs(key)))(jax.random.split(rngs.params(), count))


def scan_layers[Layer: nnx.Module](
    step: Callable[[Layer, Array, Any], tuple[Array, Any]], layers: Layer, x: Array, inputs: Any = None, *, remat: str
) -> tuple[Array, Any]:
    """Runs `x, output = step(layer, x, input)` for each layer. `inputs` and the outputs are stacked by layer.

    A shallow stack is unrolled: that is faster on a CPU, and lets the compiler drop work whose result is unused.
    Sharded weights are gathered for one layer at a time, and again in the backward pass.
    """
    graph, weights = nnx.split(layers)
    weights = jax.tree.map(lambda each: each.astype(x.dtype), weights)  # once, where a rollout runs the stack often
    leaves, tree = jax.tree.flatten((weights, inputs))
    unrolled = len(leaves[0]) <= MOST_UNROLLED

    def run(x: Array, own: Any) -> tuple[Array, Any]:
        own_weights, own_input = jax.tree.unflatten(tree, own)
        own_weights = jax.tree.map(lambda w: w.whole() if _is_piece(w) else w, own_weights, is_leaf=_is_piece)
        return step(nnx.merge(graph, own_weights), x, own_input)

    sharded = any(map(_is_piece, jax.tree.leaves(weights, is_leaf=_is_piece)))
    policy = REMAT[remat] or (_is_not_gathered if sharded else None)
    body = jax.checkpoint(run, prevent_cse=unrolled, policy=policy) if policy else run
    if not unrolled:
        return jax.lax.scan(body, x, leaves)
    outputs = []
    for own in zip(*map(jnp.unstack, leaves), strict=True):
        x, output = body(x, own)
        outputs.append(output)
    return x, jax.tree.map(lambda *each: jnp.stack(each), *outputs)
