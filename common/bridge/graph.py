"""A jaxpr as a flat graph: calls inlined, loops unrolled, and attention, norms and softmax as single operations.

Each turn of a loop that holds a matrix product gets segments of its own. Like segments later share one program.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core, source_info_util
from jax.interpreters import partial_eval

from common.bridge.indexing import REWRITES, search

_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"}
_IDENTITIES = {"copy", "stop_gradient", "optimization_barrier", "device_put", "name"}
_RESHAPES = {"reshape", "squeeze", "broadcast_in_dim"}
_ROWS = {"take_rows", "put_rows"}
_ATTENTION = {"_attend_causally", "_attend_freely", "attend_masked", "attend_after_prefix"}
_UNBATCHED = [4, 4, 4], [4, 4, 4, 2], [4, 4, 4, 3, 3], [4, 4, 4, 3, 3, 1]  # the ranks of attention's arguments
# What JAX traces inline: the function, and the way back from its result to its argument as (operation, operand).
_IDIOMS: dict[str, tuple[Callable, tuple[tuple[str, int], ...]]] = {
    "softmax": (jax.nn.softmax, (("div", 0), ("exp", 0), ("sub", 0))),
    "log_softmax": (jax.nn.log_softmax, (("sub", 0), ("sub", 0))),
    "relu": (jax.nn.relu, (("max", 0),)),
    "silu": (jax.nn.silu, (("mul", 1), ("logistic", 0))),
    "gelu": (functools.partial(jax.nn.gelu, approximate=False), (("mul", 1), ("erfc", 0), ("mul", 0), ("neg", 0))),
}
_HELD_AS = {"uint8": "int32", "int8": "int32", "int16": "int32", "uint32": "int32"}  # TensorRT computes in none of them
_MOST_BROADCAST = 1024  # entries of a constant that is stored in full


@dataclasses.dataclass(eq=False)
class Value:
    shape: tuple[int, ...]
    dtype: str
    op: "Op | None" = None
    data: Any = None  # of a constant that no operation makes
    folds: bool = False  # what is computed from such values alone is computed at export
    literal: bool = False  # a number in the source

    @property
    def constant(self) -> bool:
        return self.data is not None or (self.op is not None and self.op.segment is None)


@dataclasses.dataclass(eq=False)
class Op:
    name: str
    inputs: tuple[Value, ...]
    params: tuple[tuple[str, Any], ...]
    segment: int | None  # None runs at export
    sources: tuple[Any, ...]  # of its equation, then of the calls around it
    outputs: tuple[Value, ...] = ()

    @property
    def source(self) -> str:
        """The nearest line outside JAX."""
        return next(filter(None, map(source_info_util.summarize, self.sources)), "")


class _Array(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any


def trace(function: Callable, *arguments: Any) -> tuple[Any, Any]:
    """Its jaxpr, with high-level primitives such as `searchsorted` written out, and the shapes of its results."""
    jaxpr, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
    return partial_eval.lower_jaxpr2(jaxpr), results


@functools.lru_cache(4096)
def _traced(function: Callable, arrays: tuple[_Array, ...], params: tuple = ()) -> Any:
    return trace(functools.partial(function, **dict(params)), *itertools.starmap(jax.ShapeDtypeStruct, arrays))[0]


def _plain(setting: Any) -> Any:
    """JAX gives some axes and sizes as NumPy integers."""
    if isinstance(setting, tuple):
        return tuple(map(_plain, setting))
    return int(setting) if isinstance(setting, np.integer) else setting


def _uses(jaxpr: Any, *names: str) -> bool:
    return any(
        each.primitive.name in names or any(_uses(inner, *names) for inner in core.jaxprs_in_params(each.params))
        for each in jaxpr.eqns
    )


class Graph:
    """Flattens jaxprs. They share their constants, so a weight is cast once however often it is used."""

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.turns: dict[Value, list[Value]] = {}  # each result of a loop's turn, and all the results of that turn
        self.choice: tuple[Value, int] | None = None  # the index of the `cond` that was met, and its branches
        self._constants: dict[Any, Any] = {}
        self._recent: dict[Any, Any] = {}
        self._sources: tuple[Any, ...] = ()
        self._segment, self._branch, self._matching = 0, 0, False

    def constant(self, data: Any, *, literal: bool = False) -> Value:
        small = np.size(data) <= 2**16
        data = np.asarray(data) if small else data
        key = (data.shape, data.dtype.name, literal, data.tobytes() if small else id(data))
        dtype = _HELD_AS.get(data.dtype.name, jax.dtypes.canonicalize_dtype(data.dtype).name)
        return self._constants.setdefault(key, Value(data.shape, dtype, None, data, True, literal))

    def flatten(self, jaxpr: Any, arguments: Sequence[Value], branch: int) -> list[Value]:
        """The results, if the one `cond` that depends on the arguments takes this branch."""
        self._cut()
        self._branch, self.choice, arguments = branch, None, list(arguments)
        for place, value in enumerate(arguments):
            for dtype in ("float32", "int32") if value.dtype == "uint8" else ():  # TensorRT casts bytes only to floats
                (arguments[place],) = self._emit(
                    "convert_element_type", [arguments[place]], [_Array(value.shape, dtype)]
                )
        return self._call(jaxpr, arguments)

    def _cut(self) -> None:
        self._segment, self._recent = self._segment + 1, {}

    def _call(self, jaxpr: Any, arguments: Sequence[Value]) -> list[Value]:
        constants, jaxpr = map(self.constant, getattr(jaxpr, "consts", ())), getattr(jaxpr, "jaxpr", jaxpr)
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(atom: Any) -> Value:
            if isinstance(atom, core.Literal):
                data = np.asarray(atom.val, atom.aval.dtype)  # type: ignore[attr-defined]
                return self.constant(data, literal=not data.shape)
            return known[atom]

        callers = self._sources
        for equation in jaxpr.eqns:
            self._sources = equation.source_info, *callers
            known.update(zip(equation.outvars, self._apply(equation, list(map(read, equation.invars))), strict=True))
        self._sources = callers
        return list(map(read, jaxpr.outvars))

    def _inline(self, function: Callable, inputs: Sequence[Value], params: tuple = ()) -> list[Value]:
        return self._call(_traced(function, tuple(_Array(each.shape, each.dtype) for each in inputs), params), inputs)

    def _apply(self, equation: Any, inputs: list[Value]) -> Sequence[Value]:
        name, params, results = equation.primitive.name, equation.params, [each.aval for each in equation.outvars]
        if results and not any(each.size for each in results):
            return [self.constant(np.zeros(each.shape, each.dtype)) for each in results]
        if name in _CALLS:
            return self._enter(params.get("jaxpr") or params["call_jaxpr"], params.get("name"), inputs, results)
        if name == "scan":
            return self._scan(inputs, results, **params)
        if name == "cond" and self.choice is None:
            self.choice = inputs[0], len(params["branches"])
            return self._call(params["branches"][self._branch], inputs[1:])
        if name in REWRITES:
            return self._inline(REWRITES[name], inputs, _plain(tuple(params.items())))
        if name == "concatenate":
            inputs = [each for each in inputs if math.prod(each.shape)]
        if name in _IDENTITIES or (name == "concatenate" and len(inputs) == 1):
            return inputs
        if name == "reshape" and params["dimensions"]:
            permuted = _Array(tuple(inputs[0].shape[axis] for axis in params["dimensions"]), inputs[0].dtype)
            inputs = list(self._emit("transpose", inputs, [permuted], {"permutation": params["dimensions"]}))
        if name in _RESHAPES and math.prod(inputs[0].shape) == results[0].size:
            return [self._reshape(inputs[0], results[0].shape)]
        outputs = self._emit(name, inputs, results, params)
        return [self._recognised(outputs[0])] if len(outputs) == 1 and not self._matching else outputs

    def _enter(self, body: Any, name: str | None, inputs: list[Value], results: list[Any]) -> Sequence[Value]:
        jaxpr = getattr(body, "jaxpr", body)
        name = name or jaxpr.debug_info.func_name
        ranks = [len(each.shape) for each in inputs]
        if name in _ROWS or (name in _ATTENTION and ranks in _UNBATCHED):
            return self._emit(name, inputs, results)
        if name in _ATTENTION and all(each.shape[:2] == (1, 1) and len(each.shape) == 5 for each in inputs[:3]):
            bare = [self._reshape(each, each.shape[1:]) for each in inputs[:3]] + inputs[3:]  # a `vmap` over one
            if [len(each.shape) for each in bare] in _UNBATCHED:
                return [self._reshape(self._emit(name, bare, bare[:1])[0], results[0].shape)]
        if name == "_searchsorted_scan_impl" and ranks[0] == 1:  # static arguments are read from the body
            return self._inline(search, inputs, (("left", _uses(jaxpr, "le", "le_to")),))
        sums = [each.params["axes"] for each in jaxpr.eqns if each.primitive.name == "reduce_sum"]
        if name == "standardise" and set(sums) == {(ranks[0] - 1,)}:
            (epsilon,) = (float(each.invars[1].val) for each in jaxpr.eqns if each.primitive.name == "add")
            return self._emit("layer_norm" if sums[1:] else "rms_norm", inputs, results, {"epsilon": epsilon})
        return self._call(body, inputs)

    def _reshape(self, value: Value, shape: tuple[int, ...]) -> Value:
        if value.op and value.op.name == "reshape" and value.op.segment in (None, self._segment):
            value = value.op.inputs[0]
        if value.shape == shape:
            return value
        return self._emit("reshape", [value], [_Array(shape, value.dtype)], {"new_sizes": shape})[0]

    def _emit(
        self, name: str, inputs: Sequence[Value], results: Sequence[Any], params: dict | None = None
    ) -> Sequence[Value]:
        """An operation that was already made is not made again."""
        arrays = tuple(_Array(each.shape, _HELD_AS.get(str(each.dtype), str(each.dtype))) for each in results)
        if name == "convert_element_type" and inputs[0].dtype == arrays[0].dtype:
            return inputs
        settings = _plain(tuple((params or {}).items()))
        if name == "unstack" and (stack := inputs[0].op) and (stack.name, stack.params) == ("stack", settings):
            return stack.inputs
        large = name == "broadcast_in_dim" and math.prod(arrays[0].shape) > _MOST_BROADCAST
        folds = all(each.folds for each in inputs) and not large
        made, key = self._constants if folds else self._recent, (name, tuple(inputs), settings, arrays)
        if key not in made:
            op = Op(name, tuple(inputs), settings, None if folds else self._segment, self._sources)
            op.outputs = made[key] = tuple(Value(*each, op, folds=folds and name != "hold") for each in arrays)
            self.ops.append(op)
        return made[key]

    def _recognised(self, result: Value) -> Value:
        """One operation for an idiom, if tracing it on the suspected argument leads to this very value."""
        for name, (function, way) in _IDIOMS.items():
            argument: Value | None = result
            for step, operand in way:
                op = argument.op if argument else None
                argument = op.inputs[operand] if op and op.name == step else None
            if argument and argument.shape and argument.dtype.startswith(("float", "bfloat")):
                self._matching = True
                same = self._inline(function, [argument]) == [result]
                self._matching = False
                if same:
                    return self._emit(name, [argument], [result])[0]
        return result

    def _scan(
        self, inputs: list[Value], results: list[Any], *, jaxpr: Any, length: int, reverse: bool, ft_in: Any, **_: Any
    ) -> list[Value]:
        shared, carry, stacks = map(list, ft_in.update(inputs).unpack())
        rows = [self._emit("unstack", [x], [_Array(x.shape[1:], x.dtype)] * length, {"axis": 0}) for x in stacks]
        apart, turns = length > 1 and _uses(getattr(jaxpr, "jaxpr", jaxpr), "dot_general"), {}
        if apart:  # a constant start must not fold, or the first turn would need a program of its own
            carry = [self._emit("hold", [x], [x], {"place": i})[0] if x.folds else x for i, x in enumerate(carry)]
        for turn in reversed(range(length)) if reverse else range(length):
            if apart:
                self._cut()
            outputs = self._call(jaxpr, [*shared, *carry, *(each[turn] for each in rows)])
            carry, turns[turn] = outputs[: len(carry)], outputs[len(carry) :]
            if apart:
                self.turns.update({each: outputs + self.turns.get(each, []) for each in outputs if not each.constant})
        if apart:
            self._cut()
        columns = zip(*(turns[turn] for turn in range(length)), strict=True)
        stacked = zip(columns, results[len(carry) :], strict=True)
        return [*carry, *(self._emit("stack", column, [result], {"axis": 0})[0] for column, result in stacked)]
