"""Functions that a config names as `module:function`."""

import pkgutil
from collections.abc import Callable

from common.errors import InputError


def resolve(name: str, field: str) -> Callable:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{field} is {name!r}, but must be an importable 'module:function' ({error}).") from error
