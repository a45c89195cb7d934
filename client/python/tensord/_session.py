"""InferenceSession, with the interface of ONNX Runtime's."""

import json
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from operator import index
from typing import Any

import numpy as np

from ._errors import Cancelled, Error, InvalidArgument
from ._loading import ModelSource
from ._models import Port
from ._onnx_header import ModelMetadata
from ._served_model import ServedModel, UploadedModel
from ._session_errors import for_handlers
from ._session_types import (
    PROVIDER,
    IOBinding,
    OrtValue,
    SessionOptions,
    admit_to_onnxruntime,
    no_effect,
)
from ._tensors import Array, as_array
from ._transport import Settings

_RETRIES = 15  # about 18 s in all
_SETTINGS = frozenset(setting.name for setting in fields(Settings))
_TYPE_NAMES = {"float32": "float", "float64": "double"}


@dataclass
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


def _settings_of(keywords: dict[str, Any]) -> tuple[Settings, bool]:
    """Those of `connect` among the keywords, and whether to wait for a daemon at the start."""
    given = {key: value for key, value in keywords.items() if key in _SETTINGS}
    return replace(Settings(retries=_RETRIES, retry_shared=True), **given), "retries" in given


def _precision_of(given: int | None) -> int:
    if given is not None:
        return index(given)
    text = os.environ.get("TENSORD_PRECISION", "").strip() or "32"
    if text not in ("32", "16", "8"):
        raise InvalidArgument(f"$TENSORD_PRECISION: expected 32, 16 or 8, got {text!r}")
    return int(text)


def _node_arg(port: Port) -> NodeArg:
    name = _TYPE_NAMES.get(port.dtype.name, port.dtype.name)
    return NodeArg(port.name, f"tensor({name})", list(port.shape or ()))


class InferenceSession:
    """Runs an ONNX model in the daemon, in place of onnxruntime.InferenceSession.

    Threads may share it, it works in a forked child, and it outlasts a restart of the daemon. All
    sessions of one model share one copy there. `max_batch` and `precision` are those of
    `Client.load`; the default precision is $TENSORD_PRECISION, or else 32. The keywords of
    `connect` work too. Providers and other keywords are ignored, as is all of `sess_options` but
    profiling: threads and optimisations are the daemon's business.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        *,
        max_batch: int = 1,
        precision: int | None = None,
        **keywords: Any,
    ) -> None:
        try:
            options = {"max_batch": index(max_batch), "precision": _precision_of(precision)}
            model = UploadedModel(path_or_bytes, options, *_settings_of(keywords))
        except (Error, OSError) as error:
            raise for_handlers(error, at_load=True) from error.__cause__
        self._set_up(model, sess_options)

    @classmethod
    def served(cls, name: str, sess_options: Any = None, **keywords: Any) -> "InferenceSession":
        """A session on a model that the daemon has under this name, such as one of its folder.

        Its calls count in that model's metrics, and reach whatever replaces it.
        """
        session = cls.__new__(cls)
        session._set_up(ServedModel(name, *_settings_of(keywords)), sess_options)
        return session

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has the model's path, or its bytes. ONNX Runtime's options do not pickle."""
        is_ours = isinstance(self._sess_options, SessionOptions)
        return vars(self) | ({} if is_ours else {"_sess_options": SessionOptions()})

    def _set_up(self, model: ServedModel, sess_options: Any) -> None:
        admit_to_onnxruntime(InferenceSession)
        self._model, self._model_path = model, model.path
        self._sess_options = SessionOptions() if sess_options is None else sess_options
        self._providers = [PROVIDER]
        self._provider_options: dict[str, dict[str, str]] = {PROVIDER: {}}
        self._dtypes = {port.name: port.dtype for port in self._model.inputs}
        self._scalars = [port.name for port in model.inputs if port.shape == ()]
        self._inputs_meta = [_node_arg(port) for port in self._model.inputs]
        self._outputs_meta = [_node_arg(port) for port in self._model.outputs]
        names = [port.name for port in model.outputs]
        self._repeating_outputs = names if len(set(names)) < len(names) else None
        self._is_profiling = bool(getattr(sess_options, "enable_profiling", False))
        self._events: list[dict[str, Any]] = []
        self._started_ns = time.time_ns()

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Array]:
        """Gives the outputs that are named, or all. A list takes the dtype of its input."""
        if isinstance(output_names, str):
            raise TypeError("output_names: expected a list of names or None, got a str")
        output_names = output_names or self._repeating_outputs  # the daemon gives each only once
        outputs = list(dict.fromkeys(output_names)) if output_names else None
        try:
            if run_options is not None and run_options.terminate:
                raise Cancelled("run_options.terminate is set")
            start_ns = time.time_ns() if self._is_profiling else 0
            results, steps = self._model.infer(
                self._inputs_of(input_feed), outputs, self._is_profiling
            )
        except (Error, OSError) as error:
            raise for_handlers(error, at_load=False) from error.__cause__
        if steps:
            self._record(start_ns, steps)
        return [results[name] for name in output_names] if output_names else list(results.values())

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Calls `callback(outputs, user_data, error)` on another thread; no error is ""."""

        def work() -> None:
            try:
                outputs, message = self.run(output_names, input_feed, run_options), ""
            except Exception as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[OrtValue]:
        return [OrtValue(y) for y in self.run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        iobinding._run(lambda names, feed: self.run(names, feed, run_options))

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        """There are none: the daemon folds every initializer into the model."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return self._model.metadata

    def get_session_options(self) -> Any:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    set_providers = disable_fallback = enable_fallback = no_effect

    def get_profiling_start_time_ns(self) -> int:
        return self._started_ns

    def end_profiling(self) -> str:
        """Writes the steps of all runs as a Chrome trace. Returns the file's name, or ""."""
        if not self._is_profiling:
            return ""
        self._is_profiling = False
        path = f"{self._sess_options.profile_file_prefix}_{time.strftime('%F_%H-%M-%S')}.json"
        with open(path, "w") as file:
            json.dump(self._events, file)
        self._events = []
        return path

    def _inputs_of(self, feed: Mapping[str, Any]) -> dict[str, Array]:
        inputs = dict(feed)
        for name, value in inputs.items():
            if type(value) is not np.ndarray or value.dtype is not self._dtypes.get(name):
                inputs[name] = self._as_input(name, value)
        for name in self._scalars:  # as in ONNX Runtime, one element of any rank will do
            if name in inputs and inputs[name].ndim and inputs[name].size == 1:
                inputs[name] = inputs[name].reshape(())
        return inputs

    def _as_input(self, name: str, value: Any) -> Array:
        try:
            if isinstance(value, (list, tuple, int, float)):
                return as_array(np.asarray(value, self._dtypes.get(name)))
            return as_array(value.numpy() if hasattr(value, "is_tensor") else value)  # an OrtValue
        except (ValueError, TypeError, OverflowError) as cause:
            raise InvalidArgument(f"{name}: {cause}") from None

    def _record(self, start_ns: int, profile: list[dict[str, Any]]) -> None:
        self._events += [
            {
                "cat": "Node",
                "name": step["label"] or step["op"],
                "ph": "X",
                "pid": os.getpid(),
                "tid": threading.get_native_id(),
                "ts": (start_ns - self._started_ns + step["start_ns"]) / 1000,
                "dur": step["time_ns"] / 1000,
                "args": {"op_name": step["op"]},
            }
            for step in profile
        ]
