"""The error that commands print as one message, without a traceback."""


class InputError(Exception):
    """A mistake in a flag, a config or an input file. The text says where, what was found and what is accepted."""


def require(holds: bool, field: str, found: object, accepted: str) -> None:
    """Refuses a field's value unless `holds`."""
    if not holds:
        raise InputError(f"{field} is {found!r}, but must be {accepted}.")


class Stopped(Exception):
    """Training was asked to end, and has saved its work."""
