import asyncio
import contextlib
import importlib
import socket
import sys
import threading
import types

import pytest
from aiohttp import web

from common.adapters import clients, server
from common.adapters.pilot import Pilot
from common.eval.protocols import Driver


class Watched(Pilot):
    def plan(self, state, observation, clock):
        self.seen, self.state = observation, state
        return super().plan(state, observation, clock)


@pytest.fixture
def serve():
    """Serves a planner on loopback. It gives the address, and the pilot, which keeps what it was last shown."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    def start(planner, view, find_maps=dict):
        pilot, listener = Watched(Driver("planner", planner, {}), view), socket.create_server(("127.0.0.1", 0))
        run((runner := web.AppRunner(server.application(server.Service(pilot, find_maps)))).setup())
        run(web.SockSite(runner, listener).start())
        stack.callback(lambda: run(runner.cleanup()))
        return f"127.0.0.1:{listener.getsockname()[1]}", pilot

    with contextlib.ExitStack() as stack:
        stack.callback(thread.join)
        stack.callback(loop.call_soon_threadsafe, loop.stop)
        yield start


@pytest.fixture
def client(monkeypatch):
    """Imports a client as its harness does, with stand-ins for the harness's modules."""
    monkeypatch.syspath_prepend(clients.__path__[0])

    def load(harness, modules):
        for name, members in modules.items():
            monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(**members))
        monkeypatch.delitem(sys.modules, f"drivejax_{harness}", raising=False)
        return importlib.import_module(f"drivejax_{harness}")

    return load
