"""XLA's indexing primitives, rewritten in JAX as reads and writes of whole rows, which every target supports.

The index arithmetic is then part of the graph, so it folds away wherever the indices are known at export.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import GatherScatterMode

from common.arrays import Array, Int, Shaped

_MOST_PAIRS = 4096  # of rows and updates, up to which a write is a comparison that fuses with its neighbours


@jax.jit
def take_rows(rows: Shaped[Array, "row column"], index: Int[Array, "taken"]) -> Shaped[Array, "taken column"]:
    return rows[index]


@jax.jit
def put_rows(rows: Shaped[Array, "row column"], index: Int[Array, "put"], new: Shaped[Array, "put column"]) -> Array:
    return rows.at[index].set(new)


class _Windows(NamedTuple):
    """Windows into an array whose axes, in `order`, make a table: first those that windows move along."""

    order: list[int]
    table: tuple[int, int]
    row: Array  # [*batch, *the window's extent along the moving axes]
    inside: Array  # the same, but 1 along those axes; false where a window had to be moved to fit

    def rows(self, operand: Array) -> Array:
        return operand.transpose(self.order).reshape(self.table)


def _windows(shape: Sequence[int], sizes: Sequence[int], starts: dict[int, Array], batch: tuple[int, ...]) -> _Windows:
    moving = [axis for axis in range(len(shape)) if axis in starts or sizes[axis] < shape[axis]]
    row, inside, stride, offsets = jnp.int32(0), jnp.bool_(True), 1, np.zeros((), int)
    for axis in reversed(moving):
        if axis in starts:
            start = jnp.clip(starts[axis], 0, shape[axis] - sizes[axis])
            row, inside = start if stride == 1 else row + stride * start, inside & (start == starts[axis])
        offsets, stride = np.add.outer(stride * np.arange(sizes[axis]), offsets), stride * shape[axis]
    first, fits = (jnp.broadcast_to(each, batch).reshape((*batch, *[1] * len(moving))) for each in (row, inside))
    order = moving + [axis for axis in range(len(shape)) if axis not in moving]
    return _Windows(order, (stride, math.prod(shape) // stride), first + offsets if offsets.size > 1 else first, fits)


def _starts(indices: Array, axes: Sequence[int], batching: Sequence[int], paired: Sequence[int]) -> dict[int, Array]:
    places = np.indices(indices.shape[:-1], sparse=True)
    own = {axis: indices[..., column] for column, axis in enumerate(axes)}
    return own | {axis: places[other] for axis, other in zip(batching, paired, strict=True)}


def _read(operand: Array, sizes: Sequence[int], starts: dict[int, Array], batch: tuple, fill: Any = None) -> Array:
    """[*batch, *sizes]."""
    windows = _windows(operand.shape, sizes, starts, batch)
    taken = take_rows(windows.rows(operand), windows.row.ravel()).reshape(*windows.row.shape, -1)
    if fill is not None:
        taken = jnp.where(windows.inside[..., None], taken, np.array(fill).astype(taken.dtype))
    taken = taken.reshape(*batch, *(sizes[axis] for axis in windows.order))
    return taken.transpose(*range(len(batch)), *(len(batch) + np.argsort(windows.order)).tolist())


def _write(combine: Callable, operand: Array, new: Array, starts: dict[int, Array], drop: bool) -> Array:
    """`new` is [*batch, *sizes]. A window that is dropped goes to the row after the last."""
    lead = new.ndim - operand.ndim
    windows = _windows(operand.shape, new.shape[lead:], starts, new.shape[:lead])
    index = (jnp.where(windows.inside, windows.row, windows.table[0]) if drop else windows.row).ravel()
    new = new.transpose(*range(lead), *(lead + axis for axis in windows.order)).reshape(len(index), -1)
    rows = combine(windows.rows(operand), index, new)
    return rows.reshape([operand.shape[axis] for axis in windows.order]).transpose(np.argsort(windows.order).tolist())


def _hits(rows: Array, index: Array) -> Array:
    return np.arange(len(rows))[:, None] == index


def _set(rows: Array, index: Array, new: Array) -> Array:
    if len(rows) * len(index) > _MOST_PAIRS:
        return put_rows(jnp.concatenate([rows, rows[:1]]), index, new)[:-1]
    last = jnp.where(_hits(rows, index), np.arange(len(index)), -1).max(axis=1)
    return jnp.where(last[:, None] < 0, rows, take_rows(new, jnp.maximum(last, 0)))


def _add(rows: Array, index: Array, new: Array) -> Array:
    """As a product, which unlike atomic additions gives the same sum every time."""
    if not jnp.issubdtype(rows.dtype, jnp.floating):
        return rows + (_hits(rows, index)[..., None] * new).sum(axis=1, dtype=rows.dtype)
    return rows + _hits(rows, index).astype(rows.dtype) @ jnp.where(index[:, None] < len(rows), new, 0)


def _extreme(reduce: Callable, rows: Array, index: Array, new: Array) -> Array:
    return reduce(jnp.concatenate([rows[:, None], jnp.where(_hits(rows, index)[..., None], new, rows[:, None])], 1), 1)


def _gather(
    operand: Array, indices: Array, *, dimension_numbers: Any, slice_sizes: tuple, mode: Any, fill_value: Any, **_: Any
) -> Array:
    offset_axes, collapsed, axes, batching, paired = dimension_numbers
    batch, fill = indices.shape[:-1], fill_value if mode == GatherScatterMode.FILL_OR_DROP else None
    taken = _read(operand, slice_sizes, _starts(indices, axes, batching, paired), batch, fill)
    taken = taken.squeeze([len(batch) + axis for axis in (*collapsed, *batching)])
    return jnp.moveaxis(taken, range(len(batch), taken.ndim), offset_axes)


def _scatter(
    combine: Callable, operand: Array, indices: Array, new: Array, *, dimension_numbers: Any, mode: Any, **_: Any
) -> Array:
    window_axes, inserted, axes, batching, paired = dimension_numbers
    lead = indices.ndim - 1
    new = jnp.moveaxis(new, window_axes, range(lead, new.ndim))
    new = jnp.expand_dims(new, [lead + axis for axis in (*inserted, *batching)])
    return _write(combine, operand, new, _starts(indices, axes, batching, paired), mode != GatherScatterMode.CLIP)


def _partial_axes(operand: Array, sizes: Sequence[int], starts: Sequence[Array]) -> dict[int, Array]:
    return {axis: start for axis, start in enumerate(starts) if sizes[axis] < operand.shape[axis]}


def _dynamic_slice(operand: Array, *starts: Array, slice_sizes: tuple[int, ...]) -> Array:
    return _read(operand, slice_sizes, _partial_axes(operand, slice_sizes, starts), ())


def _dynamic_update_slice(operand: Array, new: Array, *starts: Array) -> Array:
    return _write(_set, operand, new, _partial_axes(operand, new.shape, starts), False)


def _pad(operand: Array, value: Array, *, padding_config: tuple) -> Array:
    for axis, (before, after, between) in enumerate(padding_config):
        length = operand.shape[axis]
        if before or after or between:
            place, gap = np.divmod(np.arange(before + after + length + between * (length - 1)) - before, between + 1)
            index = np.where((gap == 0) & (place >= 0) & (place < length), place, length)
            filler = jnp.full((*operand.shape[:axis], 1, *operand.shape[axis + 1 :]), value)
            operand = jnp.take(jnp.concatenate([operand, filler], axis), index, axis, mode="clip")
    return operand


def search(ordered: Shaped[Array, "entry"], query: Array, *, left: bool) -> Array:
    """`searchsorted` as two counts, of rows and within one. TensorRT takes many minutes to build a bisection."""
    width = math.isqrt(len(ordered)) + 1
    rows = jnp.concatenate([ordered, ordered[-1:].repeat(width - len(ordered) % width)]).reshape(-1, width)

    def passed(entries: Array) -> Array:
        return (jnp.less if left else jnp.less_equal)(entries, query.reshape(-1, 1)).sum(axis=1)

    row = passed(rows[:-1, -1])
    return jnp.minimum(row * width + passed(take_rows(rows, row)), len(ordered)).reshape(query.shape)


REWRITES: dict[str, Callable] = {
    "gather": _gather,
    "scatter": functools.partial(_scatter, _set),
    "scatter-add": functools.partial(_scatter, _add),
    "scatter-min": functools.partial(_scatter, functools.partial(_extreme, jnp.min)),
    "scatter-max": functools.partial(_scatter, functools.partial(_extreme, jnp.max)),
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "pad": _pad,
}
