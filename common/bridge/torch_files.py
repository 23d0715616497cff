"""Reading files that PyTorch saved."""

import pickle
from typing import Any

import jax

from common.errors import InputError


def read_tensors(path: str, field: str) -> dict[str, Any]:
    """A saved dict, with its tensors as NumPy arrays. Only the types on PyTorch's allow-list are unpickled."""
    try:
        import torch
    except ImportError as error:
        raise InputError(f"{field} needs PyTorch: install drivejax with its `export` extra.") from error
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, EOFError, KeyError, IndexError, RuntimeError, pickle.UnpicklingError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is damaged, or holds other kinds of object"
        raise InputError(
            f"{field} is {path!r}, but must be a PyTorch file of tensors and plain values: {reason}."
        ) from error
    if not isinstance(saved, dict):
        raise InputError(f"{field} is {path!r}, which holds a {type(saved).__name__}, but must hold a dict.")

    def as_array(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        return (leaf.float() if leaf.dtype == torch.bfloat16 else leaf).detach().numpy()  # NumPy has no bfloat16

    return jax.tree.map(as_array, saved)
