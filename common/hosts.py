"""The hosts of a distributed run. Each must make these calls in the same order. With one host they cost nothing."""

from collections.abc import Callable

import jax
import numpy as np
from jax.experimental import multihost_utils

from common.arrays import Int
from common.errors import InputError

_MESSAGE_BYTES = 4096


def leads() -> bool:
    """Whether this is the host that logs and reports."""
    return jax.process_index() == 0


def share(rows: Int[np.ndarray, "row"]) -> Int[np.ndarray, "own"]:
    """This host's part. The last row is repeated until the parts are equal, so cut what is gathered to `len(rows)`."""
    hosts = jax.process_count()
    return np.pad(rows, (0, -len(rows) % hosts), mode="edge").reshape(hosts, -1)[jax.process_index()]


def gather[Tree](parts: Tree) -> Tree:
    """Every host's arrays, joined along their first axis."""
    return multihost_utils.process_allgather(parts, tiled=True) if jax.process_count() > 1 else parts


def together[Result](action: Callable[[], Result]) -> Result:
    """Acts on every host and waits for all. An `InputError` on any is raised on all, so that none is left waiting."""
    if jax.process_count() == 1:
        return action()
    message = b""
    try:
        result = action()
    except InputError as error:
        message = str(error).encode(errors="replace")[:_MESSAGE_BYTES]
    for row in gather(np.frombuffer(message.ljust(_MESSAGE_BYTES, b"\0"), np.uint8)[None]):
        if row.any():
            raise InputError(row.tobytes().rstrip(b"\0").decode(errors="replace"))
    return result


def on_leader(action: Callable[[], object]) -> None:
    """The others wait for it."""
    together(action if leads() else lambda: None)
