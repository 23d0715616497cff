"""The plan server. The official harnesses run on Pythons that JAX has left behind, so they reach a planner by HTTP."""

import asyncio
import collections
import functools
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from aiohttp import web

from common.adapters import harnesses
from common.adapters.clients.drivejax_client import pack
from common.adapters.pilot import Pilot
from common.adapters.request import Request
from common.data.atlas import Atlas
from common.errors import InputError, require

LARGEST_REQUEST = 256 << 20  # bytes
_MOST_EPISODES, _IDLE_SECONDS = 1024, 3600.0
_LONGEST_EPISODE = 100_000  # steps


class _Running(NamedTuple):
    harness: str
    episode: harnesses.NuPlanEpisode | harnesses.Bench2DriveEpisode
    next_step: int
    seen: float


class Service:
    """Answers one request at a time. The episode of a client that has gone is forgotten after an hour."""

    def __init__(self, pilot: Pilot, find_maps: Callable[[], Atlas]) -> None:
        self._pilot, maps = pilot, functools.cache(find_maps)
        self._running = collections.OrderedDict[str, _Running]()
        self._starters: dict[str, Callable[[], Any]] = {
            "nuplan": lambda: harnesses.NuPlanEpisode(pilot, maps().__getitem__),
            "bench2drive": lambda: harnesses.Bench2DriveEpisode(pilot),
        }
        self.routes: dict[str, Callable[[Request], dict[str, Any]]] = {
            "about": lambda _: {"sight": pilot.view.sight and pilot.view.sight._asdict()},
            "navsim": functools.partial(harnesses.navsim_plan, pilot),
            **{name: functools.partial(self._step, name) for name in self._starters},
            "end": lambda request: {"ended": bool(self._running.pop(request.text("episode"), None))},
        }

    def answer(self, route: str, data: bytes) -> bytes:
        return pack(self.routes[route](Request(data)))

    def _step(self, harness: str, request: Request) -> dict[str, Any]:
        name, step, running = request.text("episode"), request.whole("step", 0, _LONGEST_EPISODE), self._running
        known = running.get(name)
        expected = known.next_step if known and known.harness == harness else 0
        require(step == expected, f"The step of episode {name}", step, f"{expected}, the next that this server expects")
        episode = known.episode if known and step else self._starters[harness]()
        answer = episode.step(request, step)
        running[name] = _Running(harness, episode, step + 1, time.monotonic())
        running.move_to_end(name)
        while len(running) > _MOST_EPISODES or next(iter(running.values())).seen < time.monotonic() - _IDLE_SECONDS:
            running.popitem(last=False)
        return answer


def application(service: Service) -> web.Application:
    planning = ThreadPoolExecutor(1)

    async def handle(route: str, request: web.Request) -> web.Response:
        if (request.content_length or 0) > LARGEST_REQUEST:
            text = f"The request has {request.content_length:,} bytes; accepted: up to {LARGEST_REQUEST >> 20} MB."
            return web.Response(status=413, text=text)
        try:
            data = await request.read()
            return web.Response(body=await asyncio.wrap_future(planning.submit(service.answer, route, data)))
        except (InputError, ConnectionError) as error:
            return web.Response(status=400, text=str(error))

    app = web.Application(client_max_size=LARGEST_REQUEST)
    app.add_routes(web.post(f"/{route}", functools.partial(handle, route)) for route in service.routes)
    return app


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port))
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port} ({error.strerror}); accepted: a free --port.") from error


def serve(service: Service, listener: socket.socket) -> None:
    """Runs until it is interrupted."""
    web.run_app(application(service), sock=listener, print=None, access_log=None)
