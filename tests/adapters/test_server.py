import contextlib
import http.client
import pickle
import socket

import numpy as np
import pytest

from common.adapters import server
from common.adapters.clients.drivejax_client import ServerError, ask, pack
from common.errors import InputError
from common.scene import View
from common.sim import cameras
from tests.adapters.planners import Chasing, Counting

VIEW = cameras.with_images(View(history=5), Chasing)
TICK = {
    "motion": np.zeros(4),
    "command": 4,
    "images": np.zeros((1, 8, 8, 4), np.uint8),
    "intrinsics": np.eye(3)[None],
    "cam2ego": np.eye(4)[None],
}


def post(address, body, length=None):
    with contextlib.closing(http.client.HTTPConnection(address, timeout=20)) as connection:
        connection.request("POST", "/bench2drive", body, {"Content-Length": str(length or len(body))})
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_the_server_survives_bad_requests_and_a_client_that_disappears(serve):
    address, good = serve(Chasing(), VIEW)[0], {"episode": "a", "step": 0} | TICK
    malformed = b"", b"[]\n", b"{}\n", pack(good)[:-1], pack(good) + b"x", pickle.dumps(good)
    for body in (*malformed, b'{"values": {}, "arrays": [["a", "|O", [1]]]}\n12345678'):
        status, text = post(address, body)
        assert status == 400 and "The request is malformed" in text
    assert post(address, b"", server.LARGEST_REQUEST + 1)[0] == 413
    for fields, message in [
        ({"episode": 3}, "The type of episode is 'int'"),
        ({"step": 2}, "is 2, but must be 0"),
        ({"motion": np.zeros(3)}, r"The shape of motion is \(3,\)"),
        ({"motion": np.full(4, np.nan)}, "motion holds a NaN"),
        ({"images": np.zeros((1, 8, 8, 4))}, "The dtype of images"),
        ({"command": 9}, "command is 9"),
    ]:
        with pytest.raises(ServerError, match=message):
            ask(address, "bench2drive", **good | fields)
    body = pack(good | {"episode": "gone"})
    for sent in body[:50], body:
        with socket.create_connection(address.split(":")) as leaving:
            leaving.sendall(
                b"POST /bench2drive HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s" % (len(body), sent)
            )
    assert ask(address, "bench2drive", **good)["throttle"] == 0.75


def test_episodes_are_forgotten_when_they_end_or_are_the_oldest_of_too_many(serve, monkeypatch):
    monkeypatch.setattr(server, "_MOST_EPISODES", 2)
    address = serve(Chasing(), VIEW)[0]
    for name, step in ("a", 0), ("b", 0), ("a", 1), ("c", 0):
        ask(address, "bench2drive", episode=name, step=step, **TICK)
    assert [ask(address, "end", episode=name)["ended"] for name in "abca"] == [True, False, True, False]


def test_a_planner_that_needs_a_map_is_not_given_cameras_instead(serve):
    class Privileged(Chasing):
        def sense(self, observation):
            return observation

    for planner, view in (Counting(), View()), (Privileged(), VIEW):
        with pytest.raises(ServerError, match="reads boxes and a map"):
            ask(serve(planner, view)[0], "bench2drive", episode="a", step=0, **TICK)


def test_a_port_that_is_taken_or_has_no_server_is_explained():
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        port = taken.getsockname()[1]
        with pytest.raises(ServerError, match=r"No answer from .*experiments\.serve"):
            ask(f"127.0.0.1:{port}", "about")
        with pytest.raises(InputError, match="accepted: a free --port"):
            server.listen("127.0.0.1", port)
