"""The error that commands print as one message, without a traceback."""


class InputError(Exception):
    """A mistake in a flag, a config or an input file. The text says where, what was found and what is accepted."""
