"""A client's message, whose fields are checked as they are read."""

from typing import Any

import numpy as np

from common.adapters.clients.drivejax_client import unpack
from common.errors import InputError, require


class Request:
    def __init__(self, data: bytes) -> None:
        try:
            self._fields = unpack(data)
        except ValueError as error:
            raise InputError(f"The request is malformed ({error}); accepted: what drivejax_client packs.") from error

    def _field(self, name: str, kind: type) -> Any:
        value = self._fields.get(name)
        require(isinstance(value, kind), f"The type of {name}", type(value).__name__, kind.__name__)
        return value

    def text(self, name: str) -> str:
        return self._field(name, str)

    def whole(self, name: str, low: int, high: int) -> int:
        value = self._field(name, int)
        require(low <= value <= high, name, value, f"from {low} to {high}")
        return value

    def array(self, name: str, dtype: type, *shape: int | range) -> np.ndarray:
        """A range stands for the lengths that an axis may have. Numbers must be finite."""
        value, lengths = self._field(name, np.ndarray), [[n] if isinstance(n, int) else n for n in shape]
        fits = value.ndim == len(shape) and all(n in allowed for n, allowed in zip(value.shape, lengths, strict=True))
        wanted = ", ".join(f"{each[0]} to {each[-1]}" if len(each) > 1 else str(each[0]) for each in lengths)
        require(fits, f"The shape of {name}", value.shape, f"({wanted})")
        require(value.dtype == dtype, f"The dtype of {name}", value.dtype.name, np.dtype(dtype).name)
        if dtype is float and not np.isfinite(value).all():
            raise InputError(f"{name} holds a NaN or an infinity; accepted: finite numbers.")
        return value
