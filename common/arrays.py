"""Array annotations. The tests check their dtypes and named axes on every call."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, Key, Shaped, UInt8

if TYPE_CHECKING:
    Array = Any
else:
    Array = jax.Array | np.ndarray | np.generic

__all__ = ["Array", "Bool", "Float", "Int", "Key", "Shaped", "StaticInt", "UInt8"]


@jax.tree_util.register_static
class StaticInt(int):
    """An integer inside a pytree that stays a Python number under `jit` and `vmap`."""
