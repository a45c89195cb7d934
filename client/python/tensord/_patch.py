"""Puts the daemon behind onnxruntime.InferenceSession.

That class is changed in place, so subclasses, `isinstance` and names that were imported earlier all
go on working. Each of its sessions either has a _Delegate, or is ONNX Runtime's as before.
"""

import inspect
import os
import sys
import tempfile
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable
from functools import cache, wraps
from importlib import import_module
from typing import Any, cast

from ._errors import InvalidArgument, TooLarge, Unsupported
from ._served_model import UploadedModel
from ._session import InferenceSession
from ._session_types import PROVIDER, IOBinding, admit_to_onnxruntime

_DELEGATE = "_tensord"

# Programs read these, as well as the methods that give them.
_ATTRIBUTES = ("_model_path", "_providers", "_provider_options", "_inputs_meta", "_outputs_meta")

# Azure's provider runs only its own operators, and is in every build.
_PLAIN_PROVIDERS = {PROVIDER, "AzureExecutionProvider"}

# These methods of SessionOptions change what a model computes, and cannot be asked about later.
_MODEL_CHANGES = {
    "register_custom_ops_library": "custom operators",
    "add_initializer": "initializers of its own",
    "add_external_initializers": "initializers of its own",
    "add_external_initializers_from_files_in_memory": "initializers of its own",
    "add_provider": "another provider",
    "add_provider_for_devices": "another provider",
    "set_provider_selection_policy": "another provider",
    "set_provider_selection_policy_delegate": "another provider",
}
_changes: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()


def patch_onnxruntime() -> None:
    """From now on, ONNX Runtime's new sessions run in the daemon, in child processes too.

    One that the daemon cannot run stays with ONNX Runtime, with a warning that says why.
    """
    _patch(import_module("onnxruntime"))
    patch_child_processes()


def patch_child_processes() -> None:
    folder = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_startup")
    others = os.environ.get("PYTHONPATH", "")
    if folder not in others.split(os.pathsep):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (folder, others)))


@cache
def _patch(ort: Any) -> None:
    for name, change in _MODEL_CHANGES.items():
        if hasattr(ort.SessionOptions, name):
            setattr(ort.SessionOptions, name, _noting(getattr(ort.SessionOptions, name), change))
    admit_to_onnxruntime(InferenceSession)
    kind = ort.InferenceSession
    for name, method in inspect.getmembers(kind, inspect.isfunction):
        if not name.startswith("_"):
            setattr(kind, name, _dispatching(name, method))
    kind.__init__ = _constructing(kind.__init__)


def _noting(method: Callable[..., Any], change: str) -> Callable[..., Any]:
    @wraps(method)
    def note(options: Any, *arguments: Any, **keywords: Any) -> Any:
        _changes[options] = change
        return method(options, *arguments, **keywords)

    return note


def _check_providers(providers: Iterable[Any] | None) -> None:
    names = {provider if isinstance(provider, str) else provider[0] for provider in providers or ()}
    available = sys.modules["onnxruntime"].get_available_providers()
    if others := names.intersection(available) - _PLAIN_PROVIDERS:
        raise Unsupported(f"the session asks for {min(others)}")


def _check_options(options: Any) -> None:
    if options is not None and options in _changes:
        raise Unsupported(f"the session has {_changes[options]}")
    if getattr(options, "optimized_model_filepath", ""):
        raise Unsupported("the session is to write an optimised model")


def _warn(model: Any, reason: Exception | str, stacklevel: int) -> None:
    name = os.fspath(model) if isinstance(model, (str, os.PathLike)) else "a model"
    warnings.warn(f"tensord leaves {name} with ONNX Runtime: {reason}", stacklevel=stacklevel)


def _constructing(construct: Callable[..., None]) -> Callable[..., None]:
    @wraps(construct)
    def construct_either(
        session: Any,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **keywords: Any,
    ) -> None:
        arguments = (sess_options, providers, provider_options)
        vars(session).pop(_DELEGATE, None)
        try:
            _check_providers(providers)
            _check_options(sess_options)
            ours = InferenceSession(path_or_bytes, sess_options)
        except (Unsupported, TooLarge, InvalidArgument) as error:  # the last, for its own format
            reason = str(error)
        else:
            _Delegate(session, ours, arguments, keywords)
            return
        construct(session, path_or_bytes, *arguments, **keywords)
        _warn(path_or_bytes, reason, stacklevel=3)

    return construct_either


def _dispatching(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def dispatch(session: Any, *arguments: Any, **keywords: Any) -> Any:
        if name == "run_with_iobinding":
            binding = arguments[0] if arguments else keywords.get("iobinding")
            if isinstance(binding, IOBinding):  # it may be from before the session was handed back
                return InferenceSession.run_with_iobinding(session, *arguments, **keywords)
        if delegate := vars(session).get(_DELEGATE):
            if name == "run_async":  # it goes through this session's `run`
                return InferenceSession.run_async(session, *arguments, **keywords)
            try:
                return getattr(delegate, name)(*arguments, **keywords)
            except (Unsupported, TooLarge) as error:
                delegate.hand_back(session, error)
        return method(session, *arguments, **keywords)

    return dispatch


class _Delegate:
    """Does the work of one of ONNX Runtime's sessions, until it meets what the daemon cannot do."""

    def __init__(
        self, session: Any, ours: InferenceSession, arguments: tuple[Any, ...], keywords: Any
    ) -> None:
        self._ours, self._arguments, self._keywords = ours, arguments, keywords
        self._lock = threading.Lock()
        vars(session).update(
            {name: getattr(ours, name) for name in _ATTRIBUTES}, **{_DELEGATE: self}
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or hasattr(self._ours, name):
            return getattr(vars(self).get("_ours"), name)
        raise Unsupported(f"the program calls {name}")

    def __getstate__(self) -> tuple[Any, ...]:
        return self._ours, (None, *self._arguments[1:]), self._keywords  # options do not pickle

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _patch(import_module("onnxruntime"))
        self._ours, self._arguments, self._keywords = state
        self._lock = threading.Lock()

    def get_session_options(self) -> Any:
        return self._arguments[0] or sys.modules["onnxruntime"].SessionOptions()

    def io_binding(self) -> Any:
        return sys.modules["onnxruntime"].IOBinding(self._ours)

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        _check_providers(providers)

    def run_with_ort_values(self, *arguments: Any, **keywords: Any) -> list[Any]:
        wrap = sys.modules["onnxruntime"].OrtValue.ortvalue_from_numpy
        return [wrap(y.numpy()) for y in self._ours.run_with_ort_values(*arguments, **keywords)]

    def hand_back(self, session: Any, reason: Exception) -> None:
        """The session becomes ONNX Runtime's, on the files as they were when it was made."""
        construct = inspect.unwrap(sys.modules["onnxruntime"].InferenceSession.__init__)
        with self._lock, tempfile.TemporaryDirectory() as folder:
            if _DELEGATE not in vars(session):  # another thread was faster
                return
            path = cast(UploadedModel, self._ours._model).write_files(folder)
            construct(session, path, *self._arguments, **self._keywords)
            session._model_path = self._ours._model_path
            if session._model_path is None:
                with open(path, "rb") as file:
                    session._model_bytes = file.read()
            del vars(session)[_DELEGATE]
        _warn(session._model_path, reason, stacklevel=4)
