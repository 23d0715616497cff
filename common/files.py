"""Files on a disk or in a bucket, written so that a kill never leaves half of one."""

import contextlib
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from etils import epath

from common.errors import InputError

type AnyPath = Path | epath.Path  # the second may be in a bucket
PARTIAL = ".partial"


def is_remote(path: AnyPath | str) -> bool:
    return str(path).startswith("gs://")


def located(path: AnyPath | str) -> AnyPath:
    """A `gs://` path, or an absolute local one."""
    return epath.Path(path) if is_remote(path) else Path(path).expanduser().resolve()


@contextlib.contextmanager
def writing(path: AnyPath) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"{path} cannot be written ({reason}); its folder must be writable and have room.") from error


@contextlib.contextmanager
def replacing(path: AnyPath) -> Iterator[Any]:
    """A file to write, which takes the place of `path` once it is whole."""
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    with writing(path):
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_atomically(path: AnyPath, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def files_below(folder: AnyPath) -> list[Path]:
    """Relative to it, at any depth."""
    found: list[Path] = []
    for child in sorted(folder.iterdir()):
        found += [child.name / name for name in files_below(child)] if child.is_dir() else [Path(child.name)]
    return found


def copy_file(source: AnyPath, target: AnyPath) -> None:
    with replacing(target) as partial, source.open("rb") as read, partial.open("wb") as written:
        shutil.copyfileobj(read, written, 2**24)


def copy_folder(source: AnyPath, target: AnyPath, last: str = "") -> None:
    """The file named `last` marks a copy as whole."""
    for name in sorted(files_below(source), key=lambda name: str(name) == last):
        copy_file(source / name, target / name)
