"""The only code that imports torch."""

import importlib.util

from common.errors import InputError


def require_extra() -> None:
    for name in "torch", "onnx", "onnxscript", "onnxruntime":
        if not importlib.util.find_spec(name):
            raise InputError(f"Export needs {name}: install drivejax with its `export` extra.")
