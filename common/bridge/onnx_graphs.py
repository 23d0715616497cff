"""An exported program as an ONNX graph that ONNX Runtime and TensorRT both accept."""

import logging
import math
import warnings
from pathlib import Path
from typing import Any

import torch
from onnxscript import ir, opset20, optimizer

op: Any = opset20


def _sort(x: Any, stable: bool = True, dim: int = -1, descending: bool = False) -> Any:
    """TopK gives ties to the lower index."""
    return op.TopK(x, op.Constant(value_ints=[x.shape[dim]]), axis=dim, largest=int(descending))


def _rms_norm(x: Any, normalized_shape: Any, weight: Any = None, eps: float = 0.0) -> Any:
    """In float32, since the squares overflow float16."""
    wide = op.Cast(x, to=ir.DataType.FLOAT)
    mean = op.ReduceMean(op.Mul(wide, wide), [-1])
    return op.Cast(op.Div(wide, op.Sqrt(op.Add(mean, eps))), to=x.dtype)


def _atan2(y: Any, x: Any) -> Any:
    """Also on the axes and at the origin, where padding and standing agents are."""
    steep = op.Greater(op.Abs(y), op.Abs(x))
    across = op.Where(steep, y, op.Where(op.Equal(x, 0.0), 1.0, x))
    angle = op.Atan(op.Div(op.Where(steep, x, y), across))
    half_turn = op.Where(op.Less(y, 0.0), -math.pi, math.pi)
    level = op.Where(op.Less(x, 0.0), op.Add(angle, half_turn), angle)
    return op.Where(steep, op.Sub(op.Mul(half_turn, 0.5), angle), level)


def _quotient(a: Any, b: Any, rounding_mode: str = "trunc") -> Any:
    """Of whole numbers. PyTorch's own translation goes through float32, which loses the large ones."""
    return op.Div(a, b)


_TRANSLATIONS = {
    torch.ops.aten.div.Tensor_mode: _quotient,
    torch.ops.aten.sort.stable: _sort,
    torch.ops.aten.rms_norm.default: _rms_norm,
    torch.ops.aten.atan2.default: _atan2,
}


def write(program: torch.export.ExportedProgram, fixed: dict[int, torch.Tensor], path: Path) -> None:
    """The inputs at the `fixed` places become initializers, which a runtime can lay out ahead of time."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # its notes on packages that are not needed
    signature = program.graph_signature
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        converted = torch.onnx.export(
            program,
            input_names=[f"input_{place}" for place in range(len(signature.user_inputs))],
            output_names=[f"output_{place}" for place in range(len(signature.user_outputs))],
            opset_version=op.version,
            custom_translation_table=_TRANSLATIONS,  # type: ignore[arg-type]
            optimize=False,
            verbose=False,
        )
    assert converted is not None
    graph = converted.model.graph
    for place, value in enumerate(list(graph.inputs)):
        if place in fixed:
            value.const_value = ir.tensor(fixed[place], name=value.name)
            graph.inputs.remove(value)
            graph.register_initializer(value)
    optimizer.fold_constants(converted.model)
    optimizer.remove_unused_nodes(converted.model)
    for node in graph:
        node.metadata_props.clear()
    ir.save(converted.model, path)
