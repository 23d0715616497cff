"""The prepared store: each log and each map once, with an index. `prepare` builds it, or finds it in the cache."""

import collections
import hashlib
import importlib
import json
import os
import pathlib
import tempfile
import threading
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from common.data import records, staging
from common.data.index import Index
from common.data.log import Log
from common.data.source import SPLITS, Job
from common.errors import InputError
from common.roadmap import RoadMap

__all__ = ["FORMAT_VERSION", "Index", "Store", "default_config", "prepare"]

FORMAT_VERSION = 1  # raise it when the records, the map building, the tags or the index change
_SOURCES = {"sumo": "common.data.sumo", "argoverse2": "common.data.argoverse"}
_MANIFEST = "store.json"
_TABLES = {"logs": Log, "maps": RoadMap, "index": Index}
_NAMED_IN_ERRORS = 10


def default_config() -> ConfigDict:
    """The `data` section of a config."""
    config = ConfigDict()
    config.source = "sumo"  # "sumo" is simulated; "argoverse2" is read from `path`
    config.path = ""  # a folder with the source's files, at any depth; for "sumo", road networks or nothing
    config.cache_dir = ""  # where prepared data is kept; empty is $XDG_CACHE_HOME/drivejax, or ~/.cache/drivejax
    config.validation_fraction = 0.1  # of the logs or road networks in `path`, rounded
    config.test_fraction = 0.2  # likewise, and at least one
    config.sumo = ConfigDict()
    config.sumo.seed = 0  # decides the networks and their traffic
    config.sumo.train_networks = 24  # each has one log; networks in `path` share the sum of these three
    config.sumo.validation_networks = 6
    config.sumo.test_networks = 12
    config.sumo.seconds = 150  # the length of each log
    config.sumo.traffic = 1.0  # scales the number of vehicles and pedestrians
    config.sumo.hazards = 1.0  # scales how often drivers and pedestrians misbehave and lanes are blocked; 0 to 3
    return config


class Store:
    """Reads a prepared folder. Nothing is cached, and it may be pickled or shared between threads."""

    def __init__(self, directory: pathlib.Path | str) -> None:
        self.directory = pathlib.Path(directory)
        manifest = _read_manifest(self.directory)
        self.fingerprint: str = manifest["fingerprint"]
        self.skipped: dict[str, str] = manifest["skipped"]
        self._names: list[str] = manifest["logs"]
        self._tables: dict[str, records.Table] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[pathlib.Path]]:
        return Store, (self.directory,)

    def index(self, split: str) -> Index:
        if split not in SPLITS:
            raise InputError(f"The split is {split!r}; accepted: {', '.join(SPLITS)}.")
        return self._read("index", SPLITS.index(split))

    def log(self, number: int | np.integer) -> Log:
        return self._read("logs", int(number))

    def map(self, number: int | np.integer) -> RoadMap:
        return self._read("maps", int(number))

    def log_name(self, number: int | np.integer) -> str:
        return self._names[number]

    def _read(self, table: str, number: int) -> Any:
        with self._lock:
            if table not in self._tables:
                self._tables[table] = records.Table(self.directory, table, _TABLES[table])
            return self._tables[table][number]


def find_jobs(config: ConfigDict) -> tuple[ModuleType, list[Job]]:
    """The source of the `data` section of a config, and its work. It opens no file, so it is a quick check."""
    if config.source not in _SOURCES:
        raise InputError(f"data.source is {config.source!r}; accepted: {', '.join(_SOURCES)}.")
    source = importlib.import_module(_SOURCES[config.source])
    return source, source.jobs(config)


def prepare(config: ConfigDict) -> Store:
    """The store for the `data` section of a config, built first if the cache lacks it."""
    source, jobs = find_jobs(config)
    fingerprint = _fingerprint(config, source.VERSION, jobs)
    directory = cache_folder(config.cache_dir) / f"{config.source}-{fingerprint}"
    if not directory.exists():
        with _scratch_beside(directory) as scratch:
            by_map = getattr(source, "HOLDS_OUT_MAPS", False) and any(job.split is None for job in jobs)
            _build(config, jobs, fingerprint, pathlib.Path(scratch), directory, by_map=by_map)
    return Store(directory)


def cache_folder(cache_dir: str) -> pathlib.Path:
    default = pathlib.Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "drivejax"
    return pathlib.Path(cache_dir or default).expanduser().resolve()


def _scratch_beside(directory: pathlib.Path) -> tempfile.TemporaryDirectory:
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix="unfinished-", dir=directory.parent)
    except OSError as error:
        message = f"data.cache_dir: cannot write in {directory.parent} ({error.strerror}); accepted: a writable folder."
        raise InputError(message) from error


def _fingerprint(config: ConfigDict, version: int, jobs: Sequence[Job]) -> str:
    """A digest of all that decides the store's contents. Moving the input folder does not change it."""
    parts: list[Any] = [config.source, FORMAT_VERSION, version]
    if any(job.split is None for job in jobs):
        parts += _held_out_fractions(config)
    for job in jobs:
        parts += [job.name, job.split, *(each for each in job.arguments if not isinstance(each, pathlib.Path))]
        parts += [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in job.files]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _held_out_fractions(config: ConfigDict) -> tuple[float, float]:
    validation, test = config.validation_fraction, config.test_fraction
    if not (validation >= 0 and test > 0 and validation + test < 1):
        raise InputError(
            f"data.validation_fraction is {validation} and data.test_fraction is {test}; "
            "accepted: at least 0 and above 0, with a sum below 1."
        )
    return validation, test


def _build(
    config: ConfigDict, jobs: list[Job], fingerprint: str, scratch: pathlib.Path, target: pathlib.Path, *, by_map: bool
) -> None:
    """Writes the store in `scratch` and gives it its name last, so that a store that exists is whole."""
    staged, skipped = staging.stage(jobs, scratch, f"Preparing {config.source}")
    splits = (_splits_by_map if by_map else _splits)(config, staged, skipped)
    maps = {file: number for number, file in enumerate(dict.fromkeys(each.map_file for each in staged))}
    indices = [_join(staged, maps, [each == split for each in splits]) for split in SPLITS]
    built = scratch / "store"
    records.write(built, "logs", [each.log_file for each in staged], staging.load)
    records.write(built, "maps", list(maps), staging.load)
    records.write(built, "index", indices, lambda index: index)
    names = [each.name for each in staged]
    manifest = {"format": FORMAT_VERSION, "fingerprint": fingerprint, "logs": names, "skipped": skipped}
    (built / _MANIFEST).write_text(json.dumps(manifest, indent=1))
    try:
        built.rename(target)
    except OSError:
        if not (target / _MANIFEST).exists():  # otherwise another run has just prepared the same data
            raise
    logs = collections.Counter(splits)
    counts = [f"{name} {logs[name]} ({len(rows.log):,} windows)" for name, rows in zip(SPLITS, indices, strict=True)]
    print(f"Prepared {len(staged)} logs in {target}: {', '.join(counts)}. Skipped {len(skipped)}.{_listed(skipped)}")
    if by_map:
        print(_held_out(staged, splits))


def _splits(config: ConfigDict, staged: Sequence[staging.Staged], skipped: dict[str, str]) -> list[str]:
    """Each log's split. Where the source names none, logs are dealt out."""
    if staged and all(each.split for each in staged):
        return [str(each.split) for each in staged]
    count = len(staged)
    if count < 2:
        raise InputError(
            f"data.path: {config.path} holds {count} usable log{'' if count == 1 else 's'} and {len(skipped)} "
            f"unusable; accepted: at least 2, one to train on and one to test on.{_listed(skipped, _NAMED_IN_ERRORS)}"
        )
    return _deal(config, [each.name for each in staged])


def _splits_by_map(config: ConfigDict, staged: Sequence[staging.Staged], skipped: dict[str, str]) -> list[str]:
    """Each log's split, which is that of its map. The logs of a lone map are dealt out instead."""
    if not staged:
        raise InputError(f"data.path: {config.path} gives no usable road network.{_listed(skipped, _NAMED_IN_ERRORS)}")
    maps = sorted({each.map_file.name for each in staged})
    if len(maps) == 1:
        return _splits(config, staged, skipped)
    dealt = dict(zip(maps, _deal(config, maps), strict=True))
    return [dealt[each.map_file.name] for each in staged]


def _held_out(staged: Sequence[staging.Staged], splits: Sequence[str]) -> str:
    networks = {
        each.map_file: (each.name.rpartition("-")[0], split) for each, split in zip(staged, splits, strict=True)
    }
    if len(networks) == 1:
        return "There is one road network, so it is not held out: the splits differ only in their traffic."
    held_out = [f"{name} ({split})" for name, split in networks.values() if split != "train"]
    return f"Held out: {', '.join(held_out)}."


def _deal(config: ConfigDict, names: Sequence[str]) -> list[str]:
    """A split for each of two or more names, in the order of their digests."""
    count = len(names)
    validation_fraction, test_fraction = _held_out_fractions(config)
    test = min(max(round(test_fraction * count), 1), count - 1)
    validation = min(round(validation_fraction * count), count - 1 - test)
    dealt = ["test"] * test + ["validation"] * validation + ["train"] * (count - test - validation)
    digests = [hashlib.sha256(ascii(name).encode()).hexdigest() for name in names]
    return [dealt[rank] for rank in np.argsort(np.argsort(digests, kind="stable"))]


def _join(staged: Sequence[staging.Staged], maps: dict[pathlib.Path, int], wanted: Sequence[bool]) -> Index:
    """One index for the wanted logs, with their numbers filled in."""
    parts = [Index(*np.zeros((len(Index._fields), 0), np.int32))]
    for number in np.flatnonzero(wanted).tolist():
        index = staging.load(staged[number].index_file)
        log = np.full_like(index.log, number)
        parts.append(index._replace(log=log, map=np.full_like(log, maps[staged[number].map_file]), group=log))
    return Index(*map(np.concatenate, zip(*parts, strict=True)))


def _listed(skipped: dict[str, str], limit: int | None = None) -> str:
    return "".join(f"\n  {name}: {reason}" for name, reason in list(skipped.items())[:limit])


def _read_manifest(directory: pathlib.Path) -> dict[str, Any]:
    remedy = "Delete the folder, and the data will be prepared again."
    try:
        manifest = json.loads((directory / _MANIFEST).read_text())
    except (OSError, ValueError) as error:
        raise InputError(f"{directory} has no readable {_MANIFEST}; accepted: a prepared store. {remedy}") from error
    if manifest.get("format") != FORMAT_VERSION:
        raise InputError(f"{directory} has store format {manifest.get('format')}; accepted: {FORMAT_VERSION}. {remedy}")
    return manifest
