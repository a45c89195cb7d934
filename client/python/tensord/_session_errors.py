"""A session's errors, made so that a handler for ONNX Runtime's exceptions catches them too."""

import sys
from functools import cache
from typing import Any

from ._errors import Error, InvalidArgument, Unsupported
from .capi import onnxruntime_pybind11_state as own_exceptions

_THEIR_EXCEPTIONS = "onnxruntime.capi.onnxruntime_pybind11_state"


def for_handlers(error: Error | OSError, *, at_load: bool) -> Exception:
    """A copy, of the same class and of ONNX Runtime's classes for that meaning."""
    names = ["Fail"]
    if isinstance(error, FileNotFoundError):
        names = ["NoSuchFile"]
    elif isinstance(error, Unsupported):
        names += ["NotImplemented"]
    elif isinstance(error, InvalidArgument):
        names += ["InvalidProtobuf", "InvalidGraph"] if at_load else ["InvalidArgument"]
    modules = filter(None, (own_exceptions, sys.modules.get(_THEIR_EXCEPTIONS)))
    others = dict.fromkeys(getattr(module, name) for module in modules for name in names)
    own: Any = type(error)
    copy: Exception = _combine(own, *others)(*error.__reduce__()[1])
    vars(copy).update(vars(error))
    return copy.with_traceback(error.__traceback__)


@cache
def _combine(own: type[Exception], *others: type[Exception]) -> Any:
    def reduce(error: Exception) -> tuple[Any, ...]:
        """Pickle finds a class by its name, so a worker's error arrives as the plain one."""
        return (own, *own.__reduce__(error)[1:])

    return type(own.__name__, (own, *others), {"__module__": own.__module__, "__reduce__": reduce})
