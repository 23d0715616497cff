"""The prepared store: each log and each map once, with an index. `prepare` builds it, or finds it in the cache."""

import collections
import hashlib
import importlib
import json
import pathlib
import shutil
import threading
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from common import locks
from common.data import buckets, records, splits, staging
from common.data.index import Index, joined
from common.data.log import Log
from common.data.source import SPLITS, Job, cache_folder, stamp, writable
from common.data.staging import Staged
from common.errors import InputError, require
from common.files import copy_file, copy_folder, is_remote, located, write_atomically
from common.roadmap import RoadMap

FORMAT_VERSION = 2  # raise it when the layout of the files changes; runs stay valid
_RULES_VERSION = 1  # raise it when the map building, the tags or the index change what a run is trained on
_SOURCES = {
    "sumo": "common.data.sumo",
    "argoverse2": "common.data.argoverse",
    "nuplan": "common.data.nuplan",
    "navsim": "common.data.navsim",
    "bench2drive": "common.data.bench2drive",
}
_MANIFEST, _STAGED = "store.json", "unfinished"
_TABLES = {"logs": Log, "maps": RoadMap, "index": Index}
_REASONS_SHOWN = 20


def default_config() -> ConfigDict:
    """The `data` section of a config."""
    config = ConfigDict()
    config.source = "sumo"  # simulated; "argoverse2", "nuplan", "navsim" and "bench2drive" are read from `path`
    config.path = ""  # a folder with the source's files, at any depth; for "sumo", road networks or nothing
    config.cache_dir = ""  # where prepared data is kept; empty is $XDG_CACHE_HOME/drivejax, or ~/.cache/drivejax
    config.validation_fraction = 0.1  # of the logs or road networks in `path`, rounded
    config.test_fraction = 0.2  # likewise, and at least one
    config.maps = ""  # the folder of nuPlan's or Bench2Drive's maps, if it is not below `path`
    config.filters = dict.fromkeys(SPLITS, "")  # nuPlan's or NAVSIM's filter files: paths, or names below `path`
    config.split_file = ""  # likewise, nuPlan's or Bench2Drive's list of the logs in each split
    config.only_split = ""  # leaves out the logs that are known to be in another split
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
    """Reads a prepared folder. Nothing is cached, and it may be shared between threads."""

    def __init__(self, directory: pathlib.Path | str, root: pathlib.Path | None = None) -> None:
        """`root` is the folder from which images are read, for a source that has them."""
        self.directory, self.root = pathlib.Path(directory), root
        manifest = _read_manifest(self.directory)
        self.fingerprint: str = manifest["fingerprint"]
        self.skipped: dict[str, str] = manifest["skipped"]
        self._names: list[str] = manifest["logs"]
        self._tables: dict[str, records.Table] = {}
        self._lock = threading.Lock()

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


def _source(config: ConfigDict) -> ModuleType:
    if config.source not in _SOURCES:
        raise InputError(f"data.source is {config.source!r}; accepted: {', '.join(_SOURCES)}.")
    return importlib.import_module(_SOURCES[config.source])


def has_images(config: ConfigDict) -> bool:
    return getattr(_source(config), "HAS_IMAGES", False)


class Preparation:
    """The work that the `data` section of a config asks for. Finding it opens no log, so it is a quick check."""

    def __init__(self, config: ConfigDict) -> None:
        require(config.only_split in ("", *SPLITS), "data.only_split", config.only_split, f"one of {', '.join(SPLITS)}")
        self._source = _source(config)
        self._bucket = located(config.cache_dir) if is_remote(config.cache_dir) else None
        self._config = config = buckets.local_copies(config)
        self._jobs: list[Job] = self._source.jobs(config)
        self.directory = cache_folder(config.cache_dir) / f"{config.source}-v{FORMAT_VERSION}-{self._fingerprint()}"

    def _fingerprint(self) -> str:
        """A digest of all that decides the contents. Moving the input does not change it."""
        config = self._config
        parts: list[Any] = [config.source, _RULES_VERSION, self._source.VERSION, *filter(None, [config.only_split])]
        if any(job.split is None for job in self._jobs):
            parts += splits.fractions(config)
        for job in self._jobs:
            parts += [job.name, job.split, *(each for each in job.arguments if not isinstance(each, pathlib.Path))]
            parts += [*map(stamp, job.files), *filter(None, [job.context])]
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]

    def _wanted_jobs(self) -> list[Job]:
        jobs, only = getattr(self._source, "narrow", list)(self._jobs), self._config.only_split
        return [job for job in jobs if not only or job.split in (None, only)]

    def finish(self) -> Store:
        """Builds what the cache lacks. A cache in a bucket is read from, and gets what it lacks."""
        directory = self.directory
        remote = self._bucket and self._bucket / directory.name
        shelved = remote and (remote / _MANIFEST).exists()
        if not (directory / _MANIFEST).exists():
            with locks.holding(writable(directory), wait=True):  # a second run waits, and finds the work done
                if remote and shelved and not (directory / _MANIFEST).exists():
                    copy_folder(remote, directory, last=_MANIFEST)
                if not (directory / _MANIFEST).exists():
                    _build(self._config, self._source, self._wanted_jobs(), directory)
        if remote and not shelved:
            copy_folder(directory / records.FOLDER, remote / records.FOLDER)
            copy_file(directory / _MANIFEST, remote / _MANIFEST)
        root = pathlib.Path(self._config.path).expanduser().resolve()
        return Store(directory, root if has_images(self._config) else None)

    def do_shard(self, shard: int, shards: int) -> None:
        """Does every `shards`th job, from number `shard` on. `finish` then has only to join the results."""
        require(not self._bucket, "data.cache_dir", str(self._bucket), "a folder that the shards share, not a bucket")
        if not (self.directory / _MANIFEST).exists():
            own = dict(list(enumerate(self._wanted_jobs()))[shard::shards])
            staged = staging.Folder(writable(self.directory / _STAGED)).stage(own, f"Preparing {self._config.source}")
            entries = [entry for each in staged.values() for entry in each.entries]
            logs, windows = len({each.group for each in entries}), sum(each.windows for each in entries)
            print(f"Prepared {logs} logs ({windows:,} scenes) of shard {shard}/{shards}. {_losses(own, staged)}")


def prepare(config: ConfigDict) -> Store:
    """The store for the `data` section of a config."""
    return Preparation(config).finish()


def _build(config: ConfigDict, source: ModuleType, jobs: list[Job], directory: pathlib.Path) -> None:
    """The manifest is written last, so a store that has one is whole."""
    folder, numbered = staging.Folder(directory / _STAGED), dict(enumerate(jobs))
    staged = folder.stage(numbered, f"Preparing {config.source}")
    usable = {number: each.entries for number, each in staged.items() if each.entries}
    entries = [entry for own in usable.values() for entry in own]
    if not entries:  # the cause may be one that the fingerprint does not see, such as a permission
        shutil.rmtree(folder.path, ignore_errors=True)
    by_map = getattr(source, "HOLDS_OUT_MAPS", False) and any(job.split is None for job in jobs)
    named = [jobs[number].split for number, own in usable.items() for _ in own]
    dealt = _splits(config, entries, named, _losses(numbered, staged), by_map=by_map)
    indices = _publish(directory, folder, usable, dealt)
    skipped = {jobs[number].name: each.reason for number, each in staged.items() if each.reason}
    fingerprint, names = directory.name.rpartition("-")[2], [each.name for each in entries]
    manifest = {"format": FORMAT_VERSION, "fingerprint": fingerprint, "logs": names, "skipped": skipped}
    write_atomically(directory / _MANIFEST, json.dumps(manifest, indent=1))
    shutil.rmtree(folder.path, ignore_errors=True)
    logs = collections.Counter(dict(zip((each.group for each in entries), dealt, strict=True)).values())
    counts = [f"{name} {logs[name]} ({len(rows.log):,} scenes)" for name, rows in zip(SPLITS, indices, strict=True)]
    print(f"Prepared {logs.total()} logs in {directory}: {', '.join(counts)}. {_losses(numbered, staged)}")
    if by_map:
        print(splits.held_out_networks(entries, dealt))


def _splits(
    config: ConfigDict, entries: Sequence[staging.Entry], named: Sequence[str | None], losses: str, *, by_map: bool
) -> list[str]:
    """Each recording's split. Where the source names none, maps are dealt out if it says so, and otherwise logs."""
    if entries and all(named):
        return list(map(str, named))
    if by_map and not entries:
        raise InputError(f"data.path: {config.path} gives no usable road network. {losses}")
    maps = [each.map_file for each in entries]
    names = maps if by_map and len(set(maps)) > 1 else [each.group for each in entries]
    if (count := len(set(names))) < 2:
        raise InputError(
            f"data.path: {config.path} holds {count} usable log{'' if count == 1 else 's'}; "
            f"accepted: at least 2, one to train on and one to test on. {losses}"
        )
    dealt = splits.deal(config, names)
    return [dealt[name] for name in names]


def _publish(
    directory: pathlib.Path, folder: staging.Folder, usable: Mapping[int, list[staging.Entry]], dealt: Sequence[str]
) -> list[Index]:
    """Numbers the recordings, maps and groups, and turns the staged files into the three tables."""
    maps, groups, log = dict[str, int](), dict[str, int](), 0
    parts: dict[str, list[Index]] = {split: [] for split in SPLITS}
    for number, entries in usable.items():
        index, layouts = folder.index(number)
        ends = np.cumsum([each.windows for each in entries])
        for entry, end in zip(entries, ends, strict=True):
            rows = Index(*(column[end - entry.windows : end] for column in index))
            rows.log[:], rows.map[:] = log, maps.setdefault(entry.map_file, len(maps))
            rows.group[:] = groups.setdefault(entry.group, log)
            parts[dealt[log]].append(rows)
            log += 1
    indices = [joined(parts.pop(split)) for split in SPLITS]
    records.write(folder.path / "index", [records.encode(each) for each in indices])
    shards = {
        "logs": [records.Shard(folder.logs(number), len(entries)) for number, entries in usable.items()],
        "maps": [records.Shard(folder.path / name, 1) for name in maps],
        "index": [records.Shard(folder.path / "index", len(indices))],
    }
    for table, layout in (layouts | {"index": records.layout(indices[0])}).items():
        records.publish(directory, table, shards[table], layout)
    return indices


def _losses(jobs: Mapping[int, Job], staged: Mapping[int, Staged]) -> str:
    """The logs that were skipped, and the parts that were left out of others, counted by reason."""
    skipped, holders, totals = collections.defaultdict(list), collections.defaultdict(list), collections.Counter[str]()
    for number, each in staged.items():
        skipped[each.reason].append(jobs[number].name)
        totals.update(each.omitted)
        for what in each.omitted:
            holders[what].append(jobs[number].name)
    skipped.pop("", None)

    def some(names: list[str]) -> str:
        return ", ".join(names[:2]) + f" and {len(names) - 2:,} more" * (len(names) > 2)

    lines = [f"{some(names)}: {reason}" for reason, names in sorted(skipped.items(), key=lambda each: -len(each[1]))]
    lines[_REASONS_SHOWN:] = [f"and {len(lines) - _REASONS_SHOWN} more reasons"] * (len(lines) > _REASONS_SHOWN)
    lines += [f"Left out {totals[what]:,} {what}, in {some(names)}." for what, names in holders.items()]
    return "\n  ".join([f"Skipped {sum(map(len, skipped.values()))}.", *lines])


def _read_manifest(directory: pathlib.Path) -> dict[str, Any]:
    remedy = "Delete the folder, and the data will be prepared again."
    try:
        manifest = json.loads((directory / _MANIFEST).read_text())
    except (OSError, ValueError) as error:
        raise InputError(f"{directory} has no readable {_MANIFEST}; accepted: a prepared store. {remedy}") from error
    if manifest.get("format") != FORMAT_VERSION:
        raise InputError(f"{directory} has store format {manifest.get('format')}; accepted: {FORMAT_VERSION}. {remedy}")
    return manifest
