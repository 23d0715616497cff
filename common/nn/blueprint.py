"""Modules are Flax NNX, but their weights travel as plain nested dicts, so that ordinary JAX transforms apply."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
from flax import nnx, traverse_util

from common.arrays import Array, Key


class Blueprint[Module: nnx.Module]:
    def __init__(self, make: Callable[[nnx.Rngs], Module]) -> None:
        self._make = make

    def init(self, key: Key[Array, ""]) -> dict[str, Any]:
        state = nnx.to_flat_state(nnx.state(self._make(nnx.Rngs(key))))
        return traverse_util.unflatten_dict({tuple(map(str, path)): param[...] for path, param in state})

    def shapes(self) -> dict[str, Any]:
        return jax.eval_shape(self.init, jax.random.key(0))

    def bind(self, weights: dict[str, Any]) -> Module:
        return nnx.merge(self._graph, nnx.restore_int_paths(weights))

    @functools.cached_property
    def _graph(self) -> nnx.GraphDef:
        return nnx.graphdef(nnx.eval_shape(lambda: self._make(nnx.Rngs(0))))


def init_parts(blueprints: Mapping[str, Blueprint[Any]], key: Key[Array, ""]) -> dict[str, Any]:
    return {name: each.init(jax.random.fold_in(key, place)) for place, (name, each) in enumerate(blueprints.items())}
