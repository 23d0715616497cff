"""The files of a Hugging Face model, from a folder or the hub. Only JSON and safetensors are ever read."""

import functools
import json
import pathlib
from typing import Any

import numpy as np

from common.arrays import Array, Float
from common.errors import InputError, require

_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_FLOATS = ("F64", "F32", "F16", "BF16")


class ModelFiles:
    """Downloads each file when it is first needed. The hub's libraries are imported no sooner."""

    def __init__(self, name: str) -> None:
        self.name = name
        folder = pathlib.Path(name).expanduser()
        self._folder = folder if name and folder.is_dir() else None
        on_hub = name[:1].isalnum() and name.count("/") <= 1 and not folder.exists()
        require(bool(self._folder) or on_hub, "The model", name, "an existing folder or a hub name such as owner/model")
        self._hub_said = ""

    def fault(self, problem: str) -> InputError:
        return InputError(f"Model {self.name!r}: {problem}.")

    def require(self, holds: bool, field: str, found: object, accepted: str) -> None:
        require(holds, f"Model {self.name!r}: {field}", found, accepted)

    def find(self, file: str) -> pathlib.Path | None:
        if self._folder:
            return self._folder / file if (self._folder / file).is_file() else None
        import huggingface_hub
        from huggingface_hub import constants

        # It comes from the environment, and over 24 days overflows the HTTP client's `poll`.
        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 86_400)
        try:
            return pathlib.Path(huggingface_hub.hf_hub_download(self.name, file))
        except Exception as error:  # the errors of the hub, of its HTTP client and of the disk share no base class
            self._hub_said = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
            return None

    def path(self, file: str) -> pathlib.Path:
        if found := self.find(file):
            return found
        if self._folder:
            raise self.fault(f"the folder must hold {file}, but does not")
        raise self.fault(
            f"it must be a folder, or a hub model with {file}. There is no such folder, and the hub said: "
            + self._hub_said
        )

    def json(self, file: str) -> dict[str, Any]:
        try:
            content = json.loads(self.path(file).read_bytes())
        except (OSError, ValueError) as error:
            raise self.fault(f"{file} must be whole, valid JSON, but reading it gave: {error}") from error
        self.require(isinstance(content, dict), f"the content of {file}", content, "a JSON object")
        return content

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        """config.json, without its null entries."""
        return {field: value for field, value in self.json("config.json").items() if value is not None}

    def size(self, field: str, default: int | None = None) -> int:
        value: Any = self.config.get(field, default)
        self.require(type(value) is int and value > 0, field, value, "a positive integer")
        return value

    def number(self, field: str, value: Any) -> float:
        self.require(type(value) in (int, float) and value > 0, field, value, "a positive number")
        return float(value)

    def expect(self, **accepted: object) -> None:
        """Refuses a config in which one of these fields has any other value."""
        for field, value in accepted.items():
            self.require(self.config.get(field, value) == value, field, self.config.get(field), repr(value))

    def tensor(self, name: str, *shape: int) -> Float[Array, "..."]:
        """In float32. `name` leaves out the prefix that a model with a task head adds."""
        stored = next(
            (prefix + name for prefix in ("", "model.", "vit.", "dinov2.") if prefix + name in self._where), None
        )
        if stored is None:
            raise self.fault(f"config.json calls for a tensor {name}, but the weights have none")
        view = self._where[stored].get_slice(stored)
        self.require(view.get_dtype() in _FLOATS, f"the type of {name}", view.get_dtype(), " or ".join(_FLOATS))
        found = tuple(view.get_shape())
        self.require(found == shape, f"the shape of {name}", found, f"{shape}, as config.json implies")
        return self._where[stored].get_tensor(stored).astype(np.float32)

    @functools.cached_property
    def _where(self) -> dict[str, Any]:
        """The open file that holds each tensor."""
        import safetensors

        files = [_SINGLE]
        if not self.find(_SINGLE) and self.find(_INDEX):
            shards = self.json(_INDEX).get("weight_map")
            named = isinstance(shards, dict) and all(isinstance(file, str) for file in shards.values())
            self.require(named, f"weight_map in {_INDEX}", shards, "a map from tensors to files")
            files = sorted(set((shards or {}).values()))
        where: dict[str, Any] = {}
        for file in files:
            try:
                opened = safetensors.safe_open(self.path(file), "numpy")
            except (OSError, safetensors.SafetensorError) as error:
                raise self.fault(f"{file} must be a whole safetensors file, but reading it gave: {error}") from error
            where |= dict.fromkeys(opened.keys(), opened)
        return where
