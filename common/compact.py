"""Work on the chosen rows of a padded array alone, inside `jit`, with no cap on how many are chosen."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from common.arrays import Array, Bool, Int


class Rows(NamedTuple):
    index: Int[Array, "row"]  # the chosen rows in order, then zeros
    before: Int[Array, "row+1"]  # how many are chosen before each row, then in all


def rows(chosen: Bool[Array, "row"]) -> Rows:
    count = len(chosen)
    before = jnp.concatenate([jnp.zeros(1, jnp.int32), jnp.cumsum(chosen, dtype=jnp.int32)])
    slots = jnp.where(chosen, before[:-1], count)
    return Rows(jnp.zeros(count, jnp.int32).at[slots].set(jnp.arange(count), mode="drop"), before)


def fold(
    update: Callable[[Any, Array, Array], Any],
    start: Any,
    chosen: Rows,
    chunk: int,
    span: tuple[Int[Array, ""], Int[Array, ""]] | None = None,
) -> Any:
    """Applies `update(value, index, valid)` to the chosen rows, `chunk` at a time; to those in `span`, if given.

    The last chunk is filled up by repeating its last row, with `valid` false. Under `vmap` every scene takes as many
    turns as the busiest one.
    """
    if not len(chosen.index):
        return start
    first, end = (chosen.before[bound] for bound in span or (0, -1))

    def turn(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        slots = carry[0] + np.arange(chunk)
        return carry[0] + chunk, update(carry[1], chosen.index[jnp.minimum(slots, end - 1)], slots < end)

    return jax.lax.while_loop(lambda carry: carry[0] < end, turn, (first, start))[1]
