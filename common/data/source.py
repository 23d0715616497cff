"""What a source hands to the store.

A source is a module with a `VERSION`, raised whenever its output changes, and `jobs(config) -> list[Job]`.
"""

import pathlib
from collections.abc import Callable, Iterable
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
