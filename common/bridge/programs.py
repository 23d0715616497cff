"""A JAX function as PyTorch programs, their weights, and routines that say which program to call on what.

Programs hold no weights, so the layers of a stack and the steps of a decode each share one.
"""

import collections
import dataclasses
import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from jax.interpreters import partial_eval

from common.bridge import operators
from common.bridge.graph import Graph, Op, Value, trace

_MOST_OPERATIONS = 1000  # in a program: a compiler's time grows faster than its input


def _is_number(op: Op, place: int) -> bool:
    value = op.inputs[place]
    return place == 1 and value.literal and value.dtype != "bool" and op.name in operators.WITH_NUMBER


def _operands(op: Op, tensor: Callable[[Value], Any]) -> list[Any]:
    return [each.data.item() if _is_number(op, place) else tensor(each) for place, each in enumerate(op.inputs)]


@dataclasses.dataclass
class Program:
    ops: list[Op]
    inputs: list[Value]
    outputs: list[Value]
    fixed: dict[int, str]  # the inputs that are the same weight in every call

    def __call__(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        known = dict(zip(self.inputs, inputs, strict=True))
        for op in self.ops:
            known.update(zip(op.outputs, operators.apply(op, _operands(op, known.__getitem__)), strict=True))
        return tuple(known[each] for each in self.outputs)

    def exported(self) -> torch.export.ExportedProgram:
        module = type("Program", (torch.nn.Module,), {"forward": lambda _, *inputs: self(*inputs)})()
        examples = tuple(torch.empty(each.shape, dtype=getattr(torch, each.dtype)) for each in self.inputs)
        program = torch.export.export(module, examples)
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # the translator's own lines, with this machine's paths
        return program


class Translation:
    """`function(params, inputs)` takes and returns dicts of arrays.

    With a `cond`, the routine "choose" gives the branch, and "frame_N" is the whole function with branch N taken. So
    no routine has to wait for the device halfway.
    """

    def __init__(self, function: Callable, params: Any, inputs: dict[str, Any]) -> None:
        self.programs: dict[str, Program] = {}
        self.weights: dict[str, torch.Tensor] = {}
        self.routines: dict[str, dict[str, Any]] = {}
        self._graph = Graph()
        self._shared: dict[tuple, str] = {}
        self._folded: dict[Value, torch.Tensor] = {}

        traced, self.results = trace(function, params, inputs)
        jaxpr, constants = partial_eval.convert_constvars_jaxpr(traced.jaxpr), traced.consts
        jaxpr = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)[0]
        arrays = zip(sorted(inputs), traced.in_avals[len(traced.in_avals) - len(inputs) :], strict=True)
        self._inputs = {Value(array.shape, str(array.dtype)): name for name, array in arrays}
        self._names = dict(self._inputs)
        arguments = [*map(self._graph.constant, [*constants, *jax.tree.leaves(params)]), *self._inputs]
        for branch in itertools.count():
            outputs = self._graph.flatten(jaxpr, arguments, branch)
            self._add_routine(f"frame_{branch}", dict(zip(sorted(self.results), outputs, strict=True)))
            choice = self._graph.choice
            if choice and not branch:
                self._add_routine("choose", {"frame": choice[0]})
            if not choice or branch + 1 == choice[1]:
                break

    def _add_routine(self, name: str, results: dict[str, Value]) -> None:
        live, wanted = self._needed(list(results.values()))
        ops = [op for op in self._graph.ops if op in live]
        for op in ops:
            operators.require_supported(op)
        parts = list(_parts(ops))
        for part in parts:
            own = set(part)
            wanted.update(each for op in part for each in op.inputs if each.op not in own)
        calls = [self._call(part, wanted) for part in parts]
        given = {key: self._name(value) for key, value in results.items()}
        read = {*given.values(), *(each for call in calls for each in call["inputs"])}
        self.routines[name] = {"inputs": sorted(read & {*self._inputs.values()}), "calls": calls, "results": given}

    def _needed(self, results: list[Value]) -> tuple[set[Op], set[Value]]:
        """The operations behind these results, and the values to hand on. A turn of a loop is kept whole or not at
        all, so that the last needs no program of its own."""
        wanted, live, seen, pending = set(results), set(), set(), list(results)
        while pending:
            if (value := pending.pop()) not in seen and value.op:
                seen.add(value)
                live.add(value.op)
                wanted.update(turn := self._graph.turns.get(value, ()))
                pending += [*value.op.inputs, *turn]
        return live, wanted

    def _call(self, ops: list[Op], wanted: set[Value]) -> dict[str, Any]:
        made = [each for op in ops for each in op.outputs]
        read = dict.fromkeys(each for op in ops for place, each in enumerate(op.inputs) if not _is_number(op, place))
        own = set(made)
        inputs, outputs = [each for each in read if each not in own], [each for each in made if each in wanted]
        number = {each: f"%{place}" for place, each in enumerate([*inputs, *made])}
        form = (
            tuple((each.shape, each.dtype) for each in number),
            tuple((op.name, op.params, *_operands(op, number.get)) for op in ops),
            tuple(map(number.get, outputs)),
        )
        names = list(map(self._name, inputs))
        if form not in self._shared:
            self._shared[form] = f"{len(self.programs):02}_{_subject(ops)}"
            fixed = {place: names[place] for place, each in enumerate(inputs) if each.constant}
            self.programs[self._shared[form]] = Program(ops, inputs, outputs, fixed)
        program = self.programs[self._shared[form]]
        program.fixed = {place: name for place, name in program.fixed.items() if names[place] == name}
        return {"program": self._shared[form], "inputs": names, "outputs": list(map(self._name, outputs))}

    def _name(self, value: Value) -> str:
        if value not in self._names:
            self._names[value] = f"{'w' if value.constant else 'v'}{len(self._names)}"
            if value.constant:
                self.weights[self._names[value]] = self._fold(value).clone(memory_format=torch.contiguous_format)
        return self._names[value]

    def _fold(self, value: Value) -> torch.Tensor:
        if value.op is None and value not in self._folded:
            data = np.asarray(value.data, "float32" if value.dtype == "bfloat16" else value.dtype)
            with warnings.catch_warnings(action="ignore"):  # that the array is read-only; it is only read
                self._folded[value] = torch.from_numpy(data).to(getattr(torch, value.dtype))
        elif value.op and value not in self._folded:
            outputs = operators.apply(value.op, _operands(value.op, self._fold))
            self._folded.update(zip(value.op.outputs, outputs, strict=True))
        return self._folded[value]


def _parts(ops: Sequence[Op]) -> Iterator[list[Op]]:
    """The segments that run in a frame, with long ones cut evenly."""
    for _, group in itertools.groupby((op for op in ops if op.segment is not None), lambda op: op.segment):
        segment = list(group)
        size = math.ceil(len(segment) / math.ceil(len(segment) / _MOST_OPERATIONS))
        yield from (segment[start : start + size] for start in range(0, len(segment), size))


def _subject(ops: Sequence[Op]) -> str:
    """The file that most of a program comes from, apart from the small layers that all use."""
    files = collections.Counter(Path(op.source.split(":")[0]).stem for op in ops)
    return max(files, key=lambda name: (name not in ("layers", "indexing", "geometry", ""), files[name]))
