"""What the commands share: flags, one-line errors, and JAX's set-up. It imports little, so that --help is quick."""

import io
import os
import platform
import re
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

from absl import app, flags, logging

from common.errors import InputError, Stopped, require

PACKAGED = Path(__file__).parent if (Path(__file__).parent / "configs").exists() else Path(__file__).parent.parent
_OVERRIDE = "--config."
# Huge pages, and freed memory is kept. Each arena keeps its own, so there is one for each core rather than eight.
_ALLOCATOR = {
    "hugetlb": 1,
    "mmap_max": 0,
    "top_pad": 2**26,
    "trim_threshold": 2**32,
    "arena_max": os.process_cpu_count(),
}
_HOST_FLAGS = "distributed", "coordinator", "host"
_FAREWELL = 2.0  # seconds in which the other hosts can print the same message, before this one takes them down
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
        except SystemExit:  # absl has printed the help, and would call that a failure
            sys.exit(0)
        words.extend(left[1:])
        if words and not takes_words:
            sys.exit(f"Error: found {words[0]!r}, but only flags such as --name=value are accepted. --help lists them.")
        return left

    def guarded(_: list[str]) -> None:
        if not flags.FLAGS["verbosity"].present:
            logging.set_verbosity(logging.ERROR)  # the libraries' notes are not for users
        try:
            main()
        except InputError as error:
            _fail(f"Error: {error}")
        except KeyboardInterrupt:
            _fail("Interrupted. Finished work is kept.")
        except Stopped as reason:
            _fail(f"Stopped by SIGTERM. {reason}", 128 + signal.SIGTERM)

    _restart_with_tuned_allocator()
    sys.path.append(str(Path.cwd()))  # where a config's own modules are
    app.run(guarded, flags_parser=parse)


def _fail(message: str, status: int = 1) -> None:
    print(message, file=sys.stderr, flush=True)
    if _among_hosts():  # an orderly exit would wait minutes for hosts that are still working
        sys.stdout.flush()
        time.sleep(_FAREWELL)
        os._exit(status)
    sys.exit(status)


def define_host_flags() -> None:
    flags.DEFINE_bool("distributed", False, "Joins the other hosts of a TPU pod, or of a Slurm or Open MPI job.")
    flags.DEFINE_string("coordinator", "", "Joins hosts by hand instead: ADDRESS:PORT of host 0.")
    flags.DEFINE_string("host", "", "With --coordinator: I/N makes this host number I of N, from 0.")


def part(flag: str, text: str) -> tuple[int, int]:
    """From I/N."""
    number, count = map(int, found.groups() if (found := re.fullmatch(r"(\d+)/(\d+)", text.strip())) else "00")
    require(number < count, flag, text, "I/N with I from 0 to N - 1, such as 0/4")
    return number, count


def _among_hosts() -> bool:
    return "coordinator" in flags.FLAGS and any(flags.FLAGS[name].value for name in _HOST_FLAGS)


def _join_hosts() -> None:
    import jax

    address, host = flags.FLAGS.coordinator, flags.FLAGS.host
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM outside training too
    if address or host:
        require(bool(re.fullmatch(r".+:\d+", address)), "--coordinator", address, "ADDRESS:PORT of host 0")
        number, count = part("--host", host)
        jax.distributed.initialize(address, count, number, None, "deactivate", coordinator_bind_address=address)
    else:
        try:
            jax.distributed.initialize()
        except ValueError as error:
            raise InputError("--distributed found no cluster. Give --coordinator and --host instead.") from error
    if jax.process_index():
        sys.stdout = io.StringIO()


def start_jax(cache_dir: str | None, *, quick_compile: bool = False) -> None:
    """Keeps compiled programs beside the data, and on a CPU makes each core a device, which suits small networks."""
    import jax

    from common.data.source import cache_folder

    if quick_compile:
        jax.config.update("jax_disable_most_optimizations", True)
    if cache_dir is not None and not jax.config.jax_compilation_cache_dir:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder(cache_dir) / "compiled"))
    if jax.config.jax_num_cpu_devices < 0 and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        jax.config.update("jax_num_cpu_devices", os.process_cpu_count())
    if _among_hosts():
        _join_hosts()
    elif jax.process_count() > 1:
        raise InputError(f"This host is one of {jax.process_count()}. Start the command on each, with --distributed.")


def _restart_with_tuned_allocator() -> None:
    """XLA allocates a CPU program's scratch space anew on every call, and with glibc's defaults, faulting those pages
    in can take as long as the arithmetic. glibc reads its settings only at start-up."""
    launched_as_command = any(word.startswith(f"{__package__}.") for word in sys.orig_argv)
    if launched_as_command and platform.libc_ver()[0] == "glibc" and "GLIBC_TUNABLES" not in os.environ:
        settings = ":".join(f"glibc.malloc.{name}={value}" for name, value in _ALLOCATOR.items())
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"GLIBC_TUNABLES": settings})
