"""A model that is named by its content, and is loaded again whenever the daemon lacks it."""

import os
import threading
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ._blocking import BlockingRuntime, block
from ._errors import NotFound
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
from ._onnx_header import read_metadata
from ._request import Call, Request
from ._tensors import Array
from ._transport import Settings, Transport

_MAX_RELOADS = 8  # in one call; the daemon may evict the model again before it has been used


class ServedModel:
    """Each caller at a time has a connection of its own, so that their requests can merge."""

    def __init__(self, source: ModelSource, max_batch: int, settings: Settings, wait: bool) -> None:
        """With `wait`, the retries also cover a daemon that is not there yet."""
        self._loads = 0
        self._load_locks: dict[int, threading.Lock] = {}  # by process: a child may find one locked
        self.path = path_of(source)
        transport = Transport(settings if wait else replace(settings, retries=0), BlockingRuntime())
        block(transport.call("ping", stateless=True))
        self._settings = transport.settings = replace(settings, address=transport.address)
        self._idle = [transport]  # appending and popping need no lock, even across a fork
        try:
            self._load_first(transport, source, max_batch)
        finally:
            block(transport.tidy(now=True))

    def infer(self, call: Call, options: dict[str, Any]) -> tuple[dict[str, Array], Any]:
        """The outputs, and the profile."""
        try:
            transport = self._idle.pop()
        except IndexError:  # only the first holds on to spare memory
            transport = Transport(self._settings, BlockingRuntime(), idle_bytes=0)
        try:
            request = Request(transport, call, options)
            for _ in range(_MAX_RELOADS):
                loads = self._loads
                with suppress(NotFound):
                    return block(request.arrays()), request.profile
                with self._load_locks.setdefault(os.getpid(), threading.Lock()):
                    if loads == self._loads:  # otherwise another thread has just done it
                        self._load(transport, self._files)
                        self._loads += 1
                block(transport.tidy(now=True))
            return block(request.arrays()), request.profile
        finally:
            # Without retries, a transport would never leave a connection that is closed.
            if self._settings.retries or transport.is_connected:
                self._idle.append(transport)

    def _load_first(self, transport: Transport, source: ModelSource, max_batch: int) -> None:
        files = block(read_files(transport, source))
        digest = digest_of(files)
        self.name = f"session/{digest}/{max_batch}"
        self._args = {
            "name": self.name,
            "max_batch": max_batch,
            "replace": False,
            "evictable": True,
        }
        self._args["source"] = self.path and source_text(self.path)
        description = self._load(transport, files)
        self.inputs, self.outputs = read_ports(description)
        self.metadata = read_metadata(files[GRAPH].data, description["metadata"])
        self._files = copy_of(files, digest)

    def _load(self, transport: Transport, files: Files) -> dict[str, Any]:
        return block(send_load(transport, files, self._args, {}, repeatable=True))
