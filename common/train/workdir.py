"""A run's folder: which config it belongs to, and where its checkpoints and events are."""

import contextlib
import copy
import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from common import hosts, locks
from common.errors import InputError
from common.files import PARTIAL, AnyPath, located, write_atomically
from common.method import Params
from common.train.checkpoints import Checkpoints
from common.train.config import flatten, from_dict

FORMAT_VERSION = 2
_MANIFEST = "run.json"
_PLACES = ("data.path", "data.maps", "data.split_file", "data.filters.")
# These do not change what is learnt, or do so only through the data's fingerprint.
_FREE = ("eval.", "serving.", "mesh.", "checkpoints", "patience", "profile", "quick_compile", *_PLACES)
_FREE_ENDINGS = (".microbatches", ".remat", "data.cache_dir", "data.only_split")


def _identity(config: ConfigDict) -> dict[str, Any]:
    fields = flatten(config).items()
    return {
        field: value for field, value in fields if not field.startswith(_FREE) and not field.endswith(_FREE_ENDINGS)
    }


def digest(config: ConfigDict, *, also: Sequence[str] = (), without: Sequence[str] = ()) -> str:
    """A short name for what a config trains, and where its data is. `also` and `without` add and remove sections."""
    named = (*_PLACES, *(f"{section}." for section in also))
    fields = _identity(config) | {field: value for field, value in flatten(config).items() if field.startswith(named)}
    kept = {field: value for field, value in fields.items() if field.partition(".")[0] not in without}
    return hashlib.sha256(json.dumps(kept, sort_keys=True).encode()).hexdigest()[:8]


def params_sha256(params: Params) -> str:
    hasher = hashlib.sha256()
    for path, leaf in jax.tree.leaves_with_path(params):
        hasher.update(jax.tree_util.keystr(path).encode() + np.asarray(leaf).tobytes())
    return hasher.hexdigest()


class Workdir:
    def __init__(self, path: AnyPath | str) -> None:
        self.path = located(path)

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
        return from_dict(self._manifest()["config"])

    def check(self, config: ConfigDict, fingerprint: str | None = None) -> None:
        """Refuses a folder that holds anything but a run of this config, on this data."""
        if not self.path.exists():
            return
        if self.path.is_dir() and all(f.name == locks.NAME or f.suffix == PARTIAL for f in self.path.iterdir()):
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

    @contextlib.contextmanager
    def locked(self, *, wait: bool = False) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            hosts.on_leader(lambda: stack.enter_context(locks.holding(self.path, wait=wait)))
            yield

    def claim(self, config: ConfigDict, fingerprint: str) -> None:
        """Marks the folder as this run's. Every host must then find it, and have the same config and data."""

        def confirm() -> None:
            if not (self.path / _MANIFEST).exists():
                raise InputError(
                    f"Host {jax.process_index()} cannot see {self.path}, but all must share the --workdir."
                )
            self.check(config, fingerprint)

        hosts.on_leader(lambda: self._write_manifest(config, fingerprint))
        hosts.together(confirm)

    def _write_manifest(self, config: ConfigDict, fingerprint: str) -> None:
        self.check(config, fingerprint)
        saved = copy.deepcopy(config)
        for field, value in flatten(config).items():  # so that the run can be evaluated from any folder
            if field.startswith(_PLACES) and value and (path := Path(value).expanduser()).exists():
                saved.update_from_flattened_dict({field: str(path.absolute())})
        manifest = {"format": FORMAT_VERSION, "data": fingerprint, "config": json.loads(saved.to_json())}
        write_atomically(self.path / _MANIFEST, json.dumps(manifest, indent=1))

    def checkpoints(self, stage: str) -> Checkpoints:
        return Checkpoints(self.path / "checkpoints" / stage)

    def events(self, stage: str) -> AnyPath:
        return self.path / "events" / stage
