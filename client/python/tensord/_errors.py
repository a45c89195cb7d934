"""One exception class for each error code."""


class Error(Exception):
    """What the daemon refused, or what went wrong with the connection."""

    code = "unknown"


class InvalidArgument(Error, ValueError):
    """Wrong arguments, options or tensors."""

    code = "invalid_argument"


class UnknownMethod(Error, AttributeError):
    """The daemon has no such operator."""

    code = "unknown_method"


class NotFound(Error, LookupError):
    """No stored tensor or model has that name, or a model's external data is missing."""

    code = "not_found"


class Unsupported(Error):
    """The model needs something that the daemon lacks. The message lists it."""

    code = "unsupported"


class TooLarge(Error):
    """Over a limit, however idle the daemon is."""

    code = "too_large"


class Overloaded(Error):
    """No room now. Nothing was done, and a retry may work."""

    code = "overloaded"


class Cancelled(Error):
    """The request ended early, and nothing was stored."""

    code = "cancelled"


class DeadlineExceeded(Error):
    """The daemon gave up after `timeout_ms`, and nothing was stored."""

    code = "deadline_exceeded"


class Unauthenticated(Error):
    """The token is missing or wrong."""

    code = "unauthenticated"


class ShuttingDown(Error):
    """The daemon is draining. Nothing was done."""

    code = "shutting_down"


class ProtocolError(Error):
    """One side did not understand the other."""

    code = "protocol"


class Disconnected(Error, ConnectionError):
    """There is no connection, or it broke."""

    code = "disconnected"


class TimedOut(Error, TimeoutError):
    """The client gave up waiting, and closed the connection."""

    code = "timed_out"


_CLASSES = {kind.code: kind for kind in Error.__subclasses__()}


def from_wire(code: str, message: str) -> Error:
    """A code from a later daemon gives a plain Error."""
    error = _CLASSES.get(code, Error)(message)
    error.code = code
    return error
