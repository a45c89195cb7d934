"""A model that is named by its content, and is loaded again whenever the daemon lacks it."""

import hashlib
import os
import threading
import weakref
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ._blocking import BlockingRuntime, block
from ._errors import InvalidArgument, NotFound
from ._models import (
    ModelSource,
    external_locations,
    open_file,
    path_beside,
    read_open_file,
    read_path,
    read_ports,
    send_load,
)
from ._onnx_header import read_metadata
from ._request import Call, Request
from ._tensors import Array
from ._transport import Settings, Transport

_MAX_OPEN_FILES = 16
_MAX_RELOADS = 8  # in one call; the daemon may evict the model again before it has been used


class ServedModel:
    """Each caller at a time has a connection of its own, so that their requests can merge.

    The files stay open rather than in memory. So they may be deleted or replaced by others, and a
    worker holds no copy of the weights.
    """

    def __init__(self, source: ModelSource, max_batch: int, settings: Settings, wait: bool) -> None:
        """With `wait`, the retries also cover a daemon that is not there yet."""
        self._max_batch = max_batch
        self._loads = 0
        self._load_locks: dict[int, threading.Lock] = {}  # by process: a child may find one locked
        self._descriptors: dict[str, int] = {}
        weakref.finalize(self, _close_all, self._descriptors)
        self.path: str | None = None
        self._bytes = b""
        if isinstance(source, (str, os.PathLike)):
            self.path = os.path.join(os.getcwd(), source)  # the program may change its folder
        elif isinstance(source, (bytes, bytearray, memoryview)):
            self._bytes = bytes(source)
        else:
            raise TypeError(f"expected a model's path or bytes, got {type(source).__name__}")

        transport = Transport(settings if wait else replace(settings, retries=0), BlockingRuntime())
        block(transport.call("ping", stateless=True))
        self._settings = transport.settings = replace(settings, address=transport.address)
        self._idle = [transport]  # appending and popping need no lock, even across a fork
        self._load_first(transport)
        block(transport.tidy(idle_seconds=0, keep=0))

    def infer(self, call: Call, options: dict[str, Any]) -> tuple[dict[str, Array], Any]:
        """The outputs, and the profile."""
        try:
            transport = self._idle.pop()
        except IndexError:
            transport = Transport(self._settings, BlockingRuntime())
        try:
            request = Request(transport, call, options)
            for _ in range(_MAX_RELOADS):
                loads = self._loads
                with suppress(NotFound):
                    return block(request.arrays()), request.profile
                with self._load_locks.setdefault(os.getpid(), threading.Lock()):
                    if loads == self._loads:  # otherwise another thread has just done it
                        self._load_again(transport)
                        self._loads += 1
                block(transport.tidy(idle_seconds=0, keep=0))
            return block(request.arrays()), request.profile
        finally:
            # Without retries, a transport would never leave a connection that is closed.
            if self._settings.retries or transport.is_connected:
                self._idle.append(transport)

    def _load_first(self, transport: Transport) -> None:
        self._locations: list[str] = []
        model = self._read_model(transport)
        self.name = self._name_of(model, {})
        try:
            description = self._load(transport, model, {})
        except NotFound:  # it has external data, which is part of its content
            self._locations = block(external_locations(transport, model))
            files = self._read_files(transport)
            self.name = self._name_of(model, files)
            description = self._load(transport, model, files)
        self.inputs, self.outputs = read_ports(description)
        self.metadata = read_metadata(model.data, description.get("metadata", {}))

    def _load_again(self, transport: Transport) -> None:
        model, files = self._read_model(transport), self._read_files(transport)
        if self._name_of(model, files) != self.name:
            raise InvalidArgument(
                f"the daemon has lost the model, and {self.path!r} or its external data has been "
                "overwritten since this session read it: make a new session"
            )
        self._load(transport, model, files)

    def _load(self, transport: Transport, model: Array, files: dict[str, Array]) -> dict[str, Any]:
        args = {
            "name": self.name,
            "max_batch": self._max_batch,
            "replace": False,
            "evictable": True,
        }
        return block(send_load(transport, model, files, args, {}, repeatable=True))

    def _name_of(self, model: Array, files: dict[str, Array]) -> str:
        digest = hashlib.sha256()
        for contents in (model, *files.values()):
            digest.update(contents.size.to_bytes(8, "little"))
            digest.update(contents.data)
        return f"session/{digest.hexdigest()[:32]}/{self._max_batch}"

    def _read_model(self, transport: Transport) -> Array:
        if self.path is None:
            return np.frombuffer(self._bytes, np.uint8)
        return self._read(transport, self.path)

    def _read_files(self, transport: Transport) -> dict[str, Array]:
        paths = {location: path_beside(self.path, location) for location in self._locations}
        return {location: self._read(transport, path) for location, path in paths.items()}

    def _read(self, transport: Transport, path: str) -> Array:
        if path not in self._descriptors and len(self._descriptors) < _MAX_OPEN_FILES:
            self._descriptors[path] = open_file(path)
        if path in self._descriptors:
            return read_open_file(transport, self._descriptors[path], path)
        return read_path(transport, path)


def _close_all(descriptors: dict[str, int]) -> None:
    for descriptor in descriptors.values():
        os.close(descriptor)
