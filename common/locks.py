"""One process at a time in a folder. A lock never outlives a killed holder."""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator

import filelock

from common.errors import InputError
from common.files import AnyPath, is_remote, writing

NAME = "lock"
_BEAT = 5.0  # seconds between two renewals of a lease
_PATIENCE = 4  # beats without a renewal, after which its holder counts as dead


@contextlib.contextmanager
def holding(folder: AnyPath, *, wait: bool = False) -> Iterator[None]:
    """Refuses a folder that a live process holds, unless told to `wait` for it."""
    with contextlib.ExitStack() as stack:
        with writing(file := folder / NAME):
            try:
                stack.enter_context(_lease(file, wait) if is_remote(file) else filelock.FileLock(file, blocking=wait))
            except TimeoutError as error:
                raise InputError(
                    f"{folder} is in use by another process. Let it end, or use another folder."
                ) from error
        yield


@contextlib.contextmanager
def _lease(file: AnyPath, wait: bool) -> Iterator[None]:
    """A bucket has no locks, so the holder keeps rewriting a file. Nobody's clock has to be right."""
    name, ended = uuid.uuid4().hex, threading.Event()
    while not _acquire(file, name):
        if not wait:
            raise TimeoutError

    def renew() -> None:
        while not ended.wait(_BEAT):
            with contextlib.suppress(OSError):
                file.write_text(f"{name} {time.time()}")

    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield
    finally:
        ended.set()
        renewing.join()
        file.unlink(missing_ok=True)


def _acquire(file: AnyPath, name: str) -> bool:
    def content() -> str:
        try:
            return file.read_text()
        except FileNotFoundError:
            return ""

    first = content()
    for _ in range(_PATIENCE if first else 0):
        time.sleep(_BEAT)
        if content() not in (first, ""):
            return False
    file.write_text(name)
    time.sleep(_BEAT / 2)  # of two that start together, the later writer wins
    return content() == name
