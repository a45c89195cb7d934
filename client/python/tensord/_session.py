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
from ._request import Call
from ._served_model import ServedModel
from ._session_types import PROVIDER, IOBinding, OrtValue, SessionOptions, no_effect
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


def _node_arg(port: Port) -> NodeArg:
    name = _TYPE_NAMES.get(port.dtype.name, port.dtype.name)
    return NodeArg(port.name, f"tensor({name})", list(port.shape or ()))


class InferenceSession:
    """Runs an ONNX model in the daemon, in place of onnxruntime.InferenceSession.

    Threads may share it, it works in a forked child, and it outlasts a restart of the daemon. All
    sessions of one model share one copy there. `max_batch` is that of `Client.load`, and the
    keywords of `connect` work too. Providers and other keywords are ignored, as is all of
    `sess_options` but profiling: threads and optimisations are the daemon's business.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        *,
        max_batch: int = 1,
        **keywords: Any,
    ) -> None:
        given = {key: value for key, value in keywords.items() if key in _SETTINGS}
        settings = replace(Settings(retries=_RETRIES, retry_shared=True), **given)
        self._model = ServedModel(path_or_bytes, index(max_batch), settings, "retries" in given)
        self._model_path = self._model.path
        self._sess_options = SessionOptions() if sess_options is None else sess_options
        self._providers = [PROVIDER]
        self._provider_options: dict[str, dict[str, str]] = {PROVIDER: {}}
        self._dtypes = {port.name: port.dtype for port in self._model.inputs}
        self._inputs_meta = [_node_arg(port) for port in self._model.inputs]
        self._outputs_meta = [_node_arg(port) for port in self._model.outputs]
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
        if run_options is not None and run_options.terminate:
            raise Cancelled("run_options.terminate is set")
        if isinstance(output_names, str):
            raise TypeError("output_names: expected a list of names or None, got a str")
        inputs = {name: self._as_input(name, value) for name, value in input_feed.items()}
        args: dict[str, Any] = {"model": self._model.name, "inputs": inputs}
        if output_names:
            args["outputs"] = list(dict.fromkeys(output_names))
        call = Call("infer", args, list(inputs.values()), gives_map=True)
        if self._is_profiling:
            start_ns = time.time_ns()
            results, profile = self._model.infer(call, {"profile": True})
            self._record(start_ns, profile)
        else:
            results, _ = self._model.infer(call, {})
        return [results[name] for name in output_names or results]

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
            except (Error, OSError) as error:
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

    def _as_input(self, name: str, value: Any) -> Array:
        if type(value) is np.ndarray and value.dtype == self._dtypes.get(name):
            return value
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
