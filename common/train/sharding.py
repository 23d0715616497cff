"""Where the arrays of a training state live, and how a step gathers them. Their shapes never depend on the mesh."""

from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from common.mesh import AXES, FSDP, WHOLE
from common.method import Params
from common.nn.stack import Piece
from common.train.optimiser import is_large, join_small

AnyMesh = Mesh | AbstractMesh
Specs = dict[str, Any]  # a `PartitionSpec` for each of the parameters


def _spec(shape: tuple[int, ...], mesh: AnyMesh) -> PartitionSpec:
    """Each FSDP axis cuts the longest side that it divides. The first of three or more sides may count layers."""
    left, cuts = list(shape), [list[str]() for _ in shape]
    sides = sorted(range(len(shape) > 2, len(shape)), key=lambda side: -shape[side])
    for axis in FSDP:
        for side in [each for each in sides if mesh.shape[axis] > 1 and left[each] % mesh.shape[axis] == 0][:1]:
            left[side] //= mesh.shape[axis]
            cuts[side].append(axis)
    return PartitionSpec(*(tuple(axes) or None for axes in cuts)) if any(cuts) else WHOLE


def at_rest(tree: Any, mesh: AnyMesh) -> Any:
    """The sharding of each array between steps."""
    return jax.tree.map(lambda leaf: NamedSharding(mesh, _spec(np.shape(leaf), mesh)), tree)


def at_work(params: Params, mesh: AnyMesh) -> Specs:
    """The layout in which a step takes them. Small arrays are gathered before it starts."""
    return jax.tree.map(lambda leaf: _spec(leaf.shape, mesh) if is_large(leaf) else WHOLE, params)


def placed(params: Params, mesh: Mesh) -> Params:
    """Every host has the same arrays, and sends each of its devices only its own pieces."""

    def place(leaf: np.ndarray, sharding: NamedSharding) -> jax.Array:
        return jax.make_array_from_callback(leaf.shape, sharding, leaf.__getitem__)

    return jax.tree.map(place, jax.tree.map(np.asarray, params), at_rest(params, mesh))


def _cuts(spec: PartitionSpec) -> tuple[tuple[str, ...], ...]:
    return tuple((axes,) if isinstance(axes, str) else axes or () for axes in spec)


def gathered(params: Params, specs: Specs) -> Params:
    """Inside a step. Arrays under the name "layers" stay in pieces, for `scan_layers` to gather layer by layer."""

    def gather(path: tuple, leaf: jax.Array, spec: PartitionSpec) -> jax.Array | Piece:
        piece = Piece(leaf, _cuts(spec))
        in_stack = spec != WHOLE and not piece.cuts[0] and jax.tree_util.DictKey("layers") in path
        return piece if in_stack else piece.whole()

    return jax.tree.map_with_path(gather, params, specs)


def summed(gradients: Params, specs: Specs) -> Params:
    """Over all devices. Differentiating a gather has already summed over the axes that cut its array."""
    parts, restore = join_small(jax.tree.map(lambda leaf, spec: leaf if spec == WHOLE else None, gradients, specs))
    whole = iter(jax.tree.leaves(restore(jax.lax.psum(parts, AXES))))  # joined, for fewer exchanges

    def total(leaf: jax.Array, spec: PartitionSpec) -> jax.Array:
        rest = tuple(axis for axis in AXES if not any(axis in axes for axes in _cuts(spec)))
        return next(whole) if spec == WHOLE else jax.lax.psum(leaf, rest)

    return jax.tree.map(total, gradients, specs)
