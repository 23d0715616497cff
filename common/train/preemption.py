"""SIGTERM, which a scheduler sends shortly before it takes a machine away."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding

from common.errors import Stopped
from common.mesh import WHOLE, from_hosts


@contextlib.contextmanager
def notice(mesh: Mesh, message: str) -> Iterator[Callable[[], bool]]:
    """Holds the signal back until the block ends. Call what it yields after each step: that turns true on all hosts at
    the same step, whichever got the signal."""
    received, agreed = threading.Event(), False
    poll, last = jax.jit(jnp.any, out_shardings=NamedSharding(mesh, WHOLE)), False

    def given() -> bool:
        nonlocal agreed, last
        if jax.process_count() == 1:
            return received.is_set()
        # The poll of the step before is read, so that nobody waits for this one.
        agreed, last = bool(last), poll(from_hosts(np.full(len(mesh.local_devices), received.is_set()), mesh))
        return agreed

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, lambda *_: received.set()))
        yield given
    if agreed or received.is_set():
        raise Stopped(message)
