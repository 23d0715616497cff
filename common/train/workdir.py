"""A run's folder: which config it belongs to, and its checkpoints."""

import copy
import hashlib
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from ml_collections import ConfigDict

from common.data import store
from common.errors import InputError
from common.files import write_atomically
from common.method import Params
from common.train.config import flatten, from_dict

FORMAT_VERSION = 1
_MANIFEST = "run.json"
_PLACES = ("data.path", "data.maps", "data.split_file", "data.filters.")
# These do not change the training, or do so only through the data's fingerprint.
_FREE = ("eval.", "serving.", "checkpoints", "quick_compile", "data.cache_dir", "data.only_split", *_PLACES)


def _identity(config: ConfigDict) -> dict[str, Any]:
    return {field: value for field, value in flatten(config).items() if not field.startswith(_FREE)}


def digest(config: ConfigDict) -> str:
    """A short name for a config, for a default folder."""
    others = [value for field, value in flatten(config).items() if field.startswith(_PLACES[1:]) and value]
    named = json.dumps([_identity(config), config.data.path, *others], sort_keys=True)
    return hashlib.sha256(named.encode()).hexdigest()[:8]


def params_sha256(params: Params) -> str:
    hasher = hashlib.sha256()
    for path, leaf in jax.tree.leaves_with_path(params):
        hasher.update(jax.tree_util.keystr(path).encode() + np.asarray(leaf).tobytes())
    return hasher.hexdigest()


class Workdir:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser().resolve()

    def _manifest(self) -> dict[str, Any]:
        try:
            manifest = json.loads((self.path / _MANIFEST).read_text())
        except (OSError, ValueError) as error:
            message = f"--workdir {self.path} has no readable {_MANIFEST}, but must be a folder that `train` wrote."
            raise InputError(message) from error
        if manifest.get("format") != FORMAT_VERSION:
            raise InputError(f"{self.path} has run format {manifest.get('format')}, but must have {FORMAT_VERSION}.")
        return manifest

    def config(self) -> ConfigDict:
        """Fields of `data` that it lacks get their defaults."""
        saved = self._manifest()["config"]
        return from_dict(saved | {"data": store.default_config().to_dict() | saved["data"]})

    def check(self, config: ConfigDict, fingerprint: str | None = None) -> None:
        """Refuses a folder that holds anything but a run of this config, on this data."""
        if not self.path.exists() or (self.path.is_dir() and not any(self.path.iterdir())):
            return
        if not (self.path / _MANIFEST).exists():
            raise InputError(f"--workdir {self.path} holds other files, but must be new, empty or an earlier run.")
        remedy = "Pass the same config to resume it, or another --workdir."
        theirs, ours = _identity(self.config()), _identity(config)
        changed = [
            f"{field} is {theirs.get(field)!r} there and {ours.get(field)!r} here"
            for field in sorted(theirs | ours)
            if theirs.get(field) != ours.get(field)
        ]
        if changed:
            listed = "; ".join(changed[:4]) + (f"; and {len(changed) - 4} more" if len(changed) > 4 else "")
            raise InputError(f"--workdir {self.path} holds a run of another config: {listed}. {remedy}")
        if fingerprint not in (None, self._manifest()["data"]):
            raise InputError(f"--workdir {self.path} was trained on other files than data.path now holds. {remedy}")

    def claim(self, config: ConfigDict, fingerprint: str) -> None:
        self.check(config, fingerprint)
        saved = copy.deepcopy(config)
        for field, value in flatten(config).items():  # so that the run can be evaluated from any folder
            if field.startswith(_PLACES) and value and (path := Path(value).expanduser()).exists():
                saved.update_from_flattened_dict({field: str(path.absolute())})
        manifest = {"format": FORMAT_VERSION, "data": fingerprint, "config": json.loads(saved.to_json())}
        write_atomically(self.path / _MANIFEST, json.dumps(manifest, indent=1))

    def checkpoints(self, stage: str) -> ocp.CheckpointManager:
        """Each has the items "params", "optimiser", "data" (the loader's position) and "progress"."""
        options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
        return ocp.CheckpointManager(self.path / "checkpoints" / stage, options=options)

    def finished(self, stage: str) -> tuple[Params, dict[str, Any]] | None:
        """The final parameters and progress record of a stage, if it has ended. They load on any devices."""
        folder = epath.Path(self.path) / "checkpoints" / stage
        step = max(ocp.utils.checkpoint_steps(folder), default=None) if folder.exists() else None
        if step is None:
            return None
        progress = ocp.JsonCheckpointHandler().restore(folder / str(step) / "progress")
        if step < progress["steps"]:
            return None
        handler, saved = ocp.PyTreeCheckpointHandler(), folder / str(step) / "params"
        on_host = jax.tree.map(lambda _: ocp.RestoreArgs(np.ndarray), handler.metadata(saved).tree)
        return handler.restore(saved, args=ocp.args.PyTreeRestore(restore_args=on_host)), progress
