"""What the commands share: flags, one-line errors, and JAX's set-up. It imports little, so that --help is quick."""

import ctypes
import os
import platform
import sys
from collections.abc import Callable
from pathlib import Path

from absl import app, flags

from common.errors import InputError

PACKAGED = Path(__file__).parent if (Path(__file__).parent / "configs").exists() else Path(__file__).parent.parent
_OVERRIDE = "--config."
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
overrides: dict[str, str] = {}
words: list[str] = []


def run(main: Callable[[], None], *, takes_overrides: bool = False, takes_words: bool = False) -> None:
    """Calls `main`. `--config.FIELD=VALUE` flags are left in `overrides`, and arguments in `words`."""

    def parse(argv: list[str]) -> list[str]:
        rest, given = [], iter(argv)
        for word in given:
            if takes_overrides and word.startswith(_OVERRIDE):
                field, equals, value = word.removeprefix(_OVERRIDE).partition("=")
                overrides[field] = value if equals else next(given, "")
            else:
                rest.append(word)
        try:
            left = flags.FLAGS(rest)
        except flags.Error as error:
            sys.exit(f"Error: {error}. --help lists the flags.")
        words.extend(left[1:])
        if words and not takes_words:
            sys.exit(f"Error: found {words[0]!r}, but only flags such as --name=value are accepted. --help lists them.")
        return left

    def guarded(_: list[str]) -> None:
        flags.FLAGS.verbosity = flags.FLAGS.verbosity if flags.FLAGS["verbosity"].present else -1
        try:
            main()
        except InputError as error:
            sys.exit(f"Error: {error}")
        except KeyboardInterrupt:
            sys.exit("Interrupted. Finished work is kept.")

    sys.path.append(str(Path.cwd()))  # where a config's own modules are
    app.run(guarded, flags_parser=parse)


def start_jax(cache_dir: str | None) -> None:
    """Keeps compiled programs beside the data, and on a CPU makes each core a device, which suits small networks."""
    _keep_freed_memory()

    import jax

    from common.data.store import cache_folder

    if cache_dir is not None and not jax.config.jax_compilation_cache_dir:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder(cache_dir) / "compiled"))
    if jax.config.jax_num_cpu_devices < 0 and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
        jax.config.update("jax_num_cpu_devices", cores)


def _keep_freed_memory() -> None:
    """XLA allocates a CPU program's scratch space anew on every call. By default glibc hands blocks that large back
    to the kernel, and faulting their pages in again can take as long as the arithmetic."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(option, value)
