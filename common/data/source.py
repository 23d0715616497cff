"""What a source hands to the store.

A source is a module with a `VERSION`, raised whenever its output changes, and `jobs(config) -> list[Job]`. If it
sets `HOLDS_OUT_MAPS`, the held-out fractions count maps instead of logs, and the logs on one map stay in one split. It
sets `HAS_IMAGES` if its logs have real images. A function `narrow(jobs) -> jobs` may do the part of planning that has
to open files: it is called only when the data is prepared.
"""

import os
import pathlib
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from common.arrays import Bool, Int
from common.data.log import Log
from common.data.routes import LaneFinder
from common.errors import InputError
from common.files import is_remote
from common.roadmap import RoadMap

SPLITS = ("train", "validation", "test")
NO_ROUTE, NO_IMAGE = "scenes without a route", "scenes without all their images, for planners with cameras"
DROPPED, NOT_FINITE = "frames that are missing or damaged", "poses or boxes that are not finite"


class Recording(NamedTuple):
    name: str
    map_name: str  # recordings that give the same name share one stored map
    map: RoadMap
    log: Log
    clean: Bool[np.ndarray, "row"]  # the rows at which a track is fit to be the ego
    group: str = ""  # the drive that it is a clip of, if there are several: they stay in one split
    presents: Int[np.ndarray, "scene"] | None = None  # the frames to index, on half seconds; by default all of those
    finder: LaneFinder | None = None  # for its map, if the source has one at hand


class Omitted(NamedTuple):
    """Parts of a usable log that are left out. They are added up by `what`, and reported."""

    what: str
    number: int


class Job(NamedTuple):
    """`read(*arguments)` runs in a worker process. If it raises `InputError`, the job is reported and skipped."""

    name: str
    read: Callable[..., Iterable[Recording | Omitted]]
    arguments: tuple[Any, ...]  # apart from paths, their `repr` is part of the cache key
    files: tuple[pathlib.Path, ...] = ()  # every input, below `data.path`
    split: str | None = None  # None leaves it to the held-out fractions
    context: Any = None  # for `narrow`; its `repr` is part of the cache key


def refusal(name: str, reason: str) -> Job:
    """A job that is only reported."""
    return Job(name, _refuse, (reason,))


def _refuse(reason: str) -> list[Recording]:
    raise InputError(reason)


def stamp(file: pathlib.Path) -> tuple[str, int, int]:
    """What tells that a file has changed, or that a folder has gained or lost one."""
    about = file.stat(follow_symlinks=file.exists())  # a broken link is left for its reader to report
    return file.name, 0 if stat.S_ISDIR(about.st_mode) else about.st_size, about.st_mtime_ns


def cache_folder(cache_dir: str) -> pathlib.Path:
    """Always a local one: a cache in a bucket is used through the default."""
    default = pathlib.Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "drivejax"
    return pathlib.Path(default if not cache_dir or is_remote(cache_dir) else cache_dir).expanduser().resolve()


def writable(folder: pathlib.Path) -> pathlib.Path:
    """A folder in the cache, made if it is missing."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = f"data.cache_dir: cannot write in {folder.parent} ({error.strerror}); accepted: a writable folder."
        raise InputError(message) from error
    return folder


def walk(root: pathlib.Path) -> Iterator[tuple[pathlib.Path, list[str], list[str]]]:
    """Like `Path.walk`, but with every folder once, in a fixed order, through links and out of their cycles."""
    seen = set()
    for folder, children, names in root.walk(follow_symlinks=True):
        if folder.resolve() in seen:
            children.clear()
            continue
        seen.add(folder.resolve())
        children.sort()
        yield folder, children, sorted(names)


def printable(path: pathlib.Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
