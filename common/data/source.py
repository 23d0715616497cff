"""What a source hands to the store.

A source is a module with a `VERSION`, raised whenever its output changes, and `jobs(config) -> list[Job]`. If it
sets `HOLDS_OUT_MAPS`, the held-out fractions count maps instead of logs, and the logs on one map stay in one split.
"""

import os
import pathlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from common.arrays import Bool
from common.data.log import Log
from common.roadmap import RoadMap

SPLITS = ("train", "validation", "test")


class Recording(NamedTuple):
    name: str
    map_name: str  # recordings that give the same name share one stored map
    map: RoadMap
    log: Log
    clean: Bool[np.ndarray, "row"]  # the rows at which a track is fit to be the ego


class Job(NamedTuple):
    """`read(*arguments)` runs in a worker process. If it raises `InputError`, the job is reported and skipped."""

    name: str
    read: Callable[..., Iterable[Recording]]
    arguments: tuple[Any, ...]  # apart from paths, their `repr` is part of the cache key
    files: tuple[pathlib.Path, ...] = ()  # every input, below `data.path`
    split: str | None = None  # None leaves it to the held-out fractions


def walk(root: pathlib.Path) -> Iterator[tuple[pathlib.Path, list[str]]]:
    """Every folder below `root` once, with its files, in a fixed order, through links and out of their cycles."""
    seen = set()
    for folder, children, names in root.walk(follow_symlinks=True):
        if folder.resolve() in seen:
            children.clear()
            continue
        seen.add(folder.resolve())
        children.sort()
        yield folder, sorted(names)


def printable(path: pathlib.Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
