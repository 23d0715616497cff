"""Maps that many logs share. Each is converted once, by one process at a time, and kept in the cache."""

import dataclasses
import functools
import hashlib
import pathlib
import pickle
from collections.abc import Callable, Mapping
from typing import Any

from common import locks
from common.data.source import stamp, writable
from common.errors import InputError
from common.files import replacing


@dataclasses.dataclass(frozen=True)
class Atlas:
    """Its `repr` says what the maps are, and not where."""

    read: Callable[[pathlib.Path], Any] = dataclasses.field(repr=False)
    files: Mapping[str, pathlib.Path] = dataclasses.field(repr=False)
    cache: pathlib.Path = dataclasses.field(repr=False)
    accepted: str = dataclasses.field(repr=False)  # where the map `{name}` should be
    digests: Mapping[str, str]

    @classmethod
    def of(
        cls, read: Callable, version: int, files: Mapping[str, pathlib.Path], cache: pathlib.Path, accepted: str
    ) -> "Atlas":
        keys = {name: ascii((read.__module__, version, name, stamp(file))) for name, file in sorted(files.items())}
        digests = {name: hashlib.sha256(key.encode()).hexdigest()[:16] for name, key in keys.items()}
        return cls(read, files, cache / "maps", accepted, digests)

    def __getitem__(self, name: str) -> Any:
        if name not in self.files:
            raise InputError(f"The map {name} is missing; accepted: {self.accepted.format(name=name)}.")
        loaded = _load(self.read, self.files[name], self.cache / self.digests[name])
        if isinstance(loaded, str):
            raise InputError(loaded)
        return loaded


@functools.lru_cache(16)
def _load(read: Callable, file: pathlib.Path, kept: pathlib.Path) -> Any:
    """The map, or why it is unusable. One lock serves all maps, since converting one can take gigabytes."""
    if not kept.exists():
        with locks.holding(writable(kept.parent), wait=True):
            if not kept.exists():
                try:
                    converted = read(file)
                except InputError as error:
                    return str(error)
                with replacing(kept) as partial:
                    partial.write_bytes(pickle.dumps(converted))
    return pickle.loads(kept.read_bytes())
