"""Each operation of a flat graph in PyTorch. None names a device, so a program runs wherever its inputs are."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from common.bridge.graph import Op
from common.errors import InputError

# These take a Python number on the right.
WITH_NUMBER: dict[str, Callable] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "eq", "ne", "lt", "le", "gt", "ge")},
    "lt_to": operator.lt,
    "le_to": operator.le,
    "div": lambda a, b: a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc"),
    "max": lambda a, b: _bound(torch.maximum, torch.clamp_min, torch.logical_or, a, b),
    "min": lambda a, b: _bound(torch.minimum, torch.clamp_max, torch.logical_and, a, b),
    "pow": torch.pow,
}
_UNARY = "abs neg sign floor ceil exp expm1 log log1p sqrt rsqrt sin cos tan tanh asin acos atan asinh erf atan2"
_PLAIN: dict[str, Callable] = {
    **WITH_NUMBER,
    **{name: getattr(torch, name) for name in _UNARY.split()},
    **dict.fromkeys(("convert_element_type", "hold"), lambda x: x),
    "and": lambda a, b: torch.logical_and(a, b) if a.dtype == torch.bool else a & b,
    "or": lambda a, b: torch.logical_or(a, b) if a.dtype == torch.bool else a | b,
    "not": lambda x: torch.logical_not(x) if x.dtype == torch.bool else ~x,
    "add_any": operator.add,
    "rem": torch.fmod,
    "square": lambda x: x * x,
    "erfc": lambda x: 1 - torch.erf(x),
    "logistic": torch.sigmoid,
    "is_finite": lambda x: x.abs() < math.inf,
    "clamp": lambda low, x, high: torch.minimum(torch.maximum(x, low), high),
    "take_rows": lambda rows, index: rows.index_select(0, index),
    "put_rows": lambda rows, index, new: rows.scatter(0, _cast(index, torch.int64)[:, None].expand(new.shape), new),
    "softmax": lambda x: _along(torch.softmax, x, -1),
    "log_softmax": lambda x: _along(torch.log_softmax, x, -1),
    **{name: getattr(functional, name) for name in ("gelu", "silu", "relu")},
}


def _cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`Tensor.to` would leave an assertion about the device in the program."""
    return x if x.dtype == dtype else torch.ops.aten._to_copy(x, dtype=dtype)


def _bound(of_tensors: Callable, of_number: Callable, of_flags: Callable, a: Tensor, b: Any) -> Tensor:
    return (of_flags if a.dtype == torch.bool else of_tensors if isinstance(b, Tensor) else of_number)(a, b)


def _select(which: Tensor, *cases: Tensor) -> Tensor:
    result = cases[0]
    for number, case in enumerate(cases[1:], 1):
        chosen = which if which.dtype == torch.bool else which == number
        if case.dtype == torch.bool:  # ONNX Runtime has no Where for these
            result = chosen.logical_and(case).logical_or(chosen.logical_not().logical_and(result))
        else:
            result = torch.where(chosen, case, result)
    return result


def _arranged(x: Tensor, order: Sequence[int], shape: Sequence[int]) -> Tensor:
    x = x if list(order) == sorted(order) else x.permute(*order)
    return x if x.shape == tuple(shape) else x.reshape(tuple(shape))


def _product(a: Tensor, b: Tensor, *, dimension_numbers: Any, preferred_element_type: Any, **_: Any) -> Tensor:
    (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers
    a_free = [axis for axis in range(a.ndim) if axis not in (*a_summed, *a_batch)]
    b_free = [axis for axis in range(b.ndim) if axis not in (*b_summed, *b_batch)]
    batch, rows, columns = ([x.shape[i] for i in axes] for x, axes in ((a, a_batch), (a, a_free), (b, b_free)))
    lead, depth = [math.prod(batch)] if batch else [], math.prod(a.shape[axis] for axis in a_summed)
    dtype = getattr(torch, str(preferred_element_type), a.dtype)
    a = _arranged(_cast(a, dtype), [*a_batch, *a_free, *a_summed], [*lead, math.prod(rows), depth])
    b = _arranged(_cast(b, dtype), [*b_batch, *b_summed, *b_free], [*lead, depth, math.prod(columns)])
    return _arranged(a @ b, [], [*batch, *rows, *columns])


def _broadcast(x: Tensor, *, shape: tuple[int, ...], broadcast_dimensions: tuple[int, ...], **_: Any) -> Tensor:
    own = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return _arranged(x, [], [own.get(axis, 1) for axis in range(len(shape))]).expand(shape)


def _slice(x: Tensor, *, start_indices: tuple, limit_indices: tuple, strides: tuple | None) -> Tensor:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim, strict=True))]


def _reduction(reduce: Callable, x: Tensor, *, axes: tuple[int, ...], **_: Any) -> Tensor:
    wide = _cast(x, torch.int32) if x.dtype == torch.bool else x
    return reduce(wide, list(axes)) if axes else x


def _along(function: Callable, x: Tensor, axis: int) -> Tensor:
    """TensorRT ranks and normalises only floats, and only with two axes or more."""
    x = x if x.is_floating_point() else _cast(x, torch.float32)
    return function(x, axis) if x.ndim > 1 else function(x[None], 1)[0]


def _place(find: Callable, x: Tensor, *, axes: tuple[int], **_: Any) -> Tensor:
    return _along(find, x, axes[0])


def _top_k(x: Tensor, *, k: int, axis: int = -1, **_: Any) -> list[Tensor]:
    """Ties go to the lower index, as in JAX, which `torch.topk` does not promise."""
    if x.ndim == 1:
        return [each[0] for each in _top_k(x[None], k=k)]
    if k == 1:
        return [x.amax(axis, keepdim=True), x.argmax(axis, keepdim=True)]
    return [each.narrow(axis, 0, k) for each in x.sort(dim=axis, descending=True, stable=True)]


def _cumsum(x: Tensor, *, axis: int, reverse: bool) -> Tensor:
    return x.flip(axis).cumsum(axis).flip(axis) if reverse else x.cumsum(axis)


def _attend(query: Tensor, keys: Tensor, values: Tensor, visible: Tensor | None = None, causal: bool = False) -> Tensor:
    query, keys, values = (each.transpose(1, 2) for each in (query, keys, values))
    group = query.shape[1] // keys.shape[1]
    if visible is not None:  # not every kernel that takes a mask takes grouped heads
        visible = visible.expand(1, 1, query.shape[2], keys.shape[2])
        keys, values = (each[:, :, None].expand(-1, -1, group, -1, -1).flatten(1, 2) for each in (keys, values))
    grouped = query.shape[1] > keys.shape[1]
    message = functional.scaled_dot_product_attention(
        query, keys, values, visible, is_causal=causal, enable_gqa=grouped
    )
    return message.transpose(1, 2)


def _attend_after_prefix(query: Tensor, *given: Tensor) -> Tensor:
    own, prefix, visible = given[:2], given[2:4], given[4:]
    keys, values = (torch.cat([a.expand(len(b), -1, -1, -1), b], 1) for a, b in zip(prefix, own, strict=True))
    if not visible:
        return _attend(query, keys, values)
    return _attend(
        query, keys, values, functional.pad(_cast(visible[0], torch.float32), (len(prefix[0]), 0), value=1) > 0
    )


_RULES: dict[str, Callable] = {
    **{name: lambda *inputs, _rule=rule, **_: _rule(*inputs) for name, rule in _PLAIN.items()},
    "select_n": _select,
    "integer_pow": lambda x, *, y: x * x if y == 2 else x**y,
    "round": lambda x, *, rounding_method: x.round() if rounding_method else x.sign() * (x.abs() + 0.5).floor(),
    "dot_general": _product,
    "broadcast_in_dim": _broadcast,
    "iota": lambda *, shape, dimension, **_: _broadcast(
        torch.arange(shape[dimension]), shape=shape, broadcast_dimensions=(dimension,)
    ),
    "reshape": lambda x, *, new_sizes: x.reshape(new_sizes),
    "transpose": lambda x, *, permutation: x.permute(permutation),
    "rev": lambda x, *, dimensions: x.flip(dimensions),
    "tile": lambda x, *, reps: x.repeat(reps),
    "slice": _slice,
    "split": lambda x, *, sizes, axis: x.split(sizes, axis),
    "concatenate": lambda *parts, dimension: torch.cat(parts, dimension),
    "stack": lambda *parts, axis: torch.stack(parts, axis),
    "unstack": lambda x, *, axis: [x.select(axis, place) for place in range(x.shape[axis])],
    "reduce_sum": functools.partial(_reduction, torch.sum),
    **dict.fromkeys(("reduce_max", "reduce_or"), functools.partial(_reduction, torch.amax)),
    **dict.fromkeys(("reduce_min", "reduce_and"), functools.partial(_reduction, torch.amin)),
    "argmax": functools.partial(_place, torch.argmax),
    "argmin": functools.partial(_place, torch.argmin),
    "top_k": _top_k,
    "cumsum": _cumsum,
    "layer_norm": lambda x, *, epsilon: functional.layer_norm(x, x.shape[-1:], eps=epsilon),
    "rms_norm": lambda x, *, epsilon: functional.rms_norm(x, x.shape[-1:], eps=epsilon),
    "_attend_causally": functools.partial(_attend, causal=True),
    **dict.fromkeys(("_attend_freely", "attend_masked"), _attend),
    "attend_after_prefix": _attend_after_prefix,
}


def require_supported(op: Op) -> None:
    if op.name not in _RULES:
        raise InputError(
            f"The planner uses JAX's primitive {op.name!r} at {op.source}, which cannot be exported. "
            "A planner must be deterministic, with loops of fixed length and at most one `cond`."
        )


def apply(op: Op, inputs: Sequence[Any]) -> list[Tensor]:
    results = _RULES[op.name](*inputs, **dict(op.params))
    results = [results] if isinstance(results, Tensor) else results
    return [_cast(each, getattr(torch, value.dtype)) for each, value in zip(results, op.outputs, strict=True)]
