"""Talking to `experiments.serve`. A message is a line of JSON, then the bytes of the arrays that it describes."""

from __future__ import annotations

import contextlib
import http.client
import json
from typing import Any

import numpy as np

ADDRESS = "127.0.0.1:8642"
_DTYPES = ("|u1", "<i4", "<i8", "<f4", "<f8")
_LONGEST_HEADER = 1 << 16  # bytes
_PATIENCE = 1800  # seconds; a first plan waits for compilation


class ServerError(RuntimeError):
    """The server cannot be reached, or has refused a request."""


def pack(message: dict[str, Any]) -> bytes:
    arrays = {name: value for name, value in message.items() if isinstance(value, np.ndarray)}
    header = {
        "values": {name: value for name, value in message.items() if name not in arrays},
        "arrays": [(name, array.dtype.str, array.shape) for name, array in arrays.items()],
    }
    return b"".join([json.dumps(header).encode(), b"\n", *(array.tobytes() for array in arrays.values())])


def unpack(data: bytes) -> dict[str, Any]:
    """Raises `ValueError` for anything but a whole message."""
    try:
        offset = data.index(b"\n", 0, _LONGEST_HEADER) + 1
        header = json.loads(data[:offset])
        message = dict(header["values"])
        for name, dtype, shape in header["arrays"]:
            if dtype not in _DTYPES or min(shape, default=0) < 0:
                raise ValueError(f"{name} has dtype {dtype} and shape {shape}")
            message[name] = np.ndarray(shape, dtype, data, offset)
            offset += message[name].nbytes
    except (TypeError, KeyError, OverflowError, RecursionError) as error:
        raise ValueError(repr(error)) from error
    if offset != len(data):
        raise ValueError(f"{len(data) - offset} bytes are left over")
    return message


def ask(address: str, path: str, **message: Any) -> dict[str, Any]:
    """One request on a connection of its own, so a harness may copy an agent into other processes."""
    try:
        with contextlib.closing(http.client.HTTPConnection(address, timeout=_PATIENCE)) as connection:
            connection.request("POST", f"/{path}", pack(message))
            response = connection.getresponse()
            body = response.read()
    except (OSError, http.client.HTTPException) as error:
        remedy = "Start `python -m experiments.serve`, and give the HOST:PORT that it prints."
        raise ServerError(f"No answer from {address} ({error}). {remedy}") from error
    if response.status != 200:
        raise ServerError(f"{address} refused the request: {body.decode(errors='replace')}")
    return unpack(body)
