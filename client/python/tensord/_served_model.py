"""The model behind a session: one that the daemon has by name, or one that the session brings."""

import os
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ._blocking import BlockingConnection, BlockingRuntime, block
from ._errors import (
    Disconnected,
    InvalidArgument,
    NotFound,
    Overloaded,
    ShuttingDown,
    TooLarge,
    Unsupported,
)
from ._loading import (
    GRAPH,
    Files,
    ModelSource,
    digest_of,
    path_of,
    read_files,
    send_load,
    source_text,
)
from ._model_copy import copy_of
from ._models import read_ports
from ._onnx_header import ModelMetadata, input_names, output_names, read_metadata
from ._request import BIG_BYTES, Call, Request, read_inline
from ._tensors import WIRE_NAMES, Array
from ._transport import Settings, Transport

_MAX_RELOADS = 8  # in one call; the daemon may evict the model again before it has been used

Results = tuple[dict[str, Array], list[dict[str, Any]]]  # the outputs, and the profile


class ServedModel:
    """Each caller at a time has a connection of its own, so that their requests can merge."""

    path: str | None = None

    def __init__(self, name: str, settings: Settings, wait: bool) -> None:
        self.name = name
        transport = self._connect(settings, wait)
        if not (description := block(transport.query("models")).get(name)):
            raise NotFound(f"the daemon has no model {name!r}; `tensorctl models` lists them")
        self.inputs, self.outputs = read_ports(description)
        self.metadata: ModelMetadata = read_metadata(memoryview(b""), description["metadata"])

    def __reduce__(self) -> tuple[Any, ...]:
        return ServedModel, (self.name, self._first.settings, False)

    def _connect(self, settings: Settings, wait: bool) -> Transport:
        """With `wait`, the retries also cover a daemon that is not there yet."""
        transport = Transport(settings if wait else replace(settings, retries=0), BlockingRuntime())
        block(transport.call("ping", stateless=True))
        transport.settings = settings
        self._first = transport
        self._idle = [transport]  # appending and popping need no lock, even across a fork
        self._had_small_results = False
        return transport

    def infer(self, inputs: dict[str, Array], outputs: list[str] | None, profile: bool) -> Results:
        try:
            transport = self._idle.pop()
        except IndexError:
            transport = self._first.sibling()
        try:
            is_quick = self._had_small_results and not profile
            results = self._infer_small(transport, inputs, outputs) if is_quick else None
            steps: list[dict[str, Any]] = []
            if results is None:
                args = {"model": self.name, "inputs": inputs, "outputs": outputs}
                call = Call("infer", args, list(inputs.values()), gives_map=True)
                results, steps = self._infer(transport, call, {"profile": True} if profile else {})
            size = 0
            for result in results.values():
                size += result.nbytes
            self._had_small_results = size < BIG_BYTES
            return results, steps
        finally:
            # Without retries, a transport would never leave a connection that is closed.
            if transport.settings.retries or transport.first_connection:
                self._idle.append(transport)

    def _infer_small(
        self, transport: Transport, inputs: dict[str, Array], outputs: list[str] | None
    ) -> dict[str, Array] | None:
        """One inline request. None leaves whatever needs more, such as a retry, to `_infer`."""
        connection = transport.first_connection
        tensors, size = {}, 0
        for name, x in inputs.items():
            size += x.nbytes
            if size >= BIG_BYTES or not (dtype := WIRE_NAMES.get(x.dtype)):
                return None
            tensors[name] = {"dtype": dtype, "shape": x.shape, "data": x.tobytes()}
        if not isinstance(connection, BlockingConnection):
            return None
        args = {"model": self.name, "inputs": tensors, "outputs": outputs}
        try:
            return read_inline(
                connection, connection.read_map(connection.call_alone("infer", args))
            )
        except (Disconnected, ShuttingDown, Overloaded, NotFound, TooLarge, InvalidArgument):
            return None

    def _infer(self, transport: Transport, call: Call, options: dict[str, Any]) -> Results:
        request = Request(transport, call, options)
        return block(request.arrays()), request.profile


class UploadedModel(ServedModel):
    """It is named by its content, and is loaded again whenever the daemon lacks it."""

    def __init__(
        self,
        source: ModelSource,
        options: dict[str, int],
        settings: Settings,
        wait: bool,
        name: str = "",
    ) -> None:
        """`options` are arguments of `load`. `name` is the content's, if that is known."""
        self.path = path_of(source)
        self._options = options
        self._loads = 0
        self._load_locks: dict[int, threading.Lock] = {}  # by process: a child may find one locked
        transport = self._connect(settings, wait)
        try:
            self._load_first(transport, source, options, name)
        finally:
            block(transport.tidy(now=True))

    def __reduce__(self) -> tuple[Any, ...]:
        source = self.path or self._files[GRAPH].tobytes()
        return UploadedModel, (
            source,
            self._options,
            self._first.settings,
            False,
            self.name,
        )

    def write_files(self, folder: str) -> str:
        """Writes them as they were when it was made. Returns the model's path."""
        model = Path(folder, self.name.replace("/", "-") + ".onnx")
        for location, contents in self._files.items():
            path = model if location == GRAPH else Path(folder, location)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents.data)
        return str(model)

    def _infer(self, transport: Transport, call: Call, options: dict[str, Any]) -> Results:
        if len(call.args["inputs"]) > len(self.inputs):
            self._refuse_initializers(call.args["inputs"].keys() - {x.name for x in self.inputs})
        for _ in range(_MAX_RELOADS):
            loads = self._loads
            with suppress(NotFound):
                return super()._infer(transport, call, options)
            with self._load_locks.setdefault(os.getpid(), threading.Lock()):
                if loads == self._loads:  # otherwise another thread has just done it
                    self._load(transport, self._files)
                    self._loads += 1
            block(transport.tidy(now=True))
        return super()._infer(transport, call, options)

    def _refuse_initializers(self, unknown_inputs: set[str]) -> None:
        if names := unknown_inputs.intersection(input_names(self._files[GRAPH].data)):
            raise Unsupported(f"{min(names)!r} has an initializer, which no input can override")

    def _load_first(
        self, transport: Transport, source: ModelSource, options: dict[str, int], name: str
    ) -> None:
        files = block(read_files(transport, source))
        digest = digest_of(files)
        self.name = f"session/{digest}/{options['max_batch']}/{options['precision']}"
        if name not in ("", self.name):
            raise InvalidArgument(f"{self.path!r} has changed since the pickled session read it")
        self._args: dict[str, Any] = {
            "name": self.name,
            "replace": False,
            "evictable": True,
            **options,
        }
        self._args["source"] = self.path and source_text(self.path)
        description = self._load(transport, files)
        self.inputs, self.outputs = read_ports(description)
        if len(listed := output_names(files[GRAPH].data)) > len(self.outputs):
            ports = {port.name: port for port in self.outputs}
            self.outputs = [ports[output] for output in listed]
        self.metadata = read_metadata(files[GRAPH].data, description["metadata"])
        self._files = copy_of(files, digest)

    def _load(self, transport: Transport, files: Files) -> dict[str, Any]:
        return block(send_load(transport, files, self._args, {}, repeatable=True))
