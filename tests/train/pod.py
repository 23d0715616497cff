"""Real processes as the hosts of a pod, on loopback alone. Run as a module, it is one host that runs another module."""

import contextlib
import functools
import os
import pathlib
import runpy
import socket
import subprocess
import sys
import tempfile
import time

ROOT = pathlib.Path(__file__).parents[2]
LONG = "DRIVEJAX_TEST_LONG" in os.environ


class Pod:
    def __init__(self, stack, module, flags, hosts, devices):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        settings = {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
        self.processes, self._logs = [], []
        for host in range(hosts):
            self._logs.append(log := stack.enter_context(tempfile.TemporaryFile("a+")))  # noqa: SIM115
            joining = [f"--coordinator=127.0.0.1:{port}", f"--host={host}/{hosts}"] * (hosts > 1)
            command = [sys.executable, "-m", "tests.train.pod", module, *flags, *joining]
            process = subprocess.Popen(command, cwd=ROOT, env=os.environ | settings, stdout=log, stderr=log)
            self.processes.append(stack.enter_context(process))
            stack.callback(process.kill)

    def printed(self, host=0):
        self._logs[host].seek(0)
        return self._logs[host].read()

    def until(self, happened):
        """False if a host ends first."""
        deadline = time.monotonic() + 900
        while not happened():
            assert time.monotonic() < deadline, self.printed()
            if any(process.poll() is not None for process in self.processes):
                return False
            time.sleep(0.002)
        return True

    def ends_with(self, status):
        statuses = [process.wait(3600) for process in self.processes]
        assert set(statuses) == {status}, "\n".join(map(self.printed, range(len(statuses))))


@contextlib.contextmanager
def started(module, *flags, hosts=1, devices=1):
    """The processes are killed when the block ends."""
    with contextlib.ExitStack() as stack:
        yield Pod(stack, module, flags, hosts, devices)


if __name__ == "__main__":
    from jaxlib import _jax

    from common.train import optimiser
    from tests.deep_method import LARGE

    _jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    optimiser._LARGE = LARGE
    runpy.run_module(sys.argv.pop(1), run_name="__main__")
