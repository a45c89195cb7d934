"""Models in the daemon, and reading their files."""

import os
import stat
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ._errors import InvalidArgument, ProtocolError
from ._operators import add_tensor
from ._request import BIG_BYTES, Call, Request
from ._tensors import DTYPES, Array
from ._transport import Transport

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview

OPTIONS = frozenset({"out", "store", "stream", "dry_run", "timeout_ms", "profile"})


@dataclass(frozen=True)
class Port:
    """An input or output as the file declares it. An axis is a length, a name, or None."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...] | None


class Model:
    """A model in the daemon. Calls go by its name, so they reach whatever replaces it.

    Give the inputs in the model's order, by keyword, or as one dict. The result is a dict of the
    outputs, which an AsyncClient's model gives when awaited. The other arguments are `infer`'s.
    """

    def __init__(self, name: str, description: Any, infer: Callable[..., Any]) -> None:
        self.name, self._infer = name, infer
        self.inputs, self.outputs = read_ports(description)
        self.metadata: dict[str, str] = description.get("metadata", {})
        self.max_batch: int = description.get("max_batch", 1)
        self.nbytes: int = description.get("bytes", 0)

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        options = {key: named.pop(key) for key in (*OPTIONS, "outputs") if key in named}
        if len(values) == 1 and isinstance(values[0], Mapping):
            inputs = dict(values[0])
        elif len(values) <= len(self.inputs):
            inputs = {port.name: value for port, value in zip(self.inputs, values, strict=False)}
        else:
            raise TypeError(f"{self.name} takes {len(self.inputs)} inputs, got {len(values)}")
        if twice := inputs.keys() & named.keys():
            raise TypeError(f"{self.name} got two values for {min(twice)!r}")
        return self._infer(self, inputs | named, **options)

    def __repr__(self) -> str:
        return f"Model({self.name!r}, inputs={self.inputs}, outputs={self.outputs})"


def read_ports(description: Any) -> tuple[list[Port], list[Port]]:
    """The inputs and the outputs."""

    def read(port: Any) -> Port:
        shape = port["shape"]
        return Port(port["name"], DTYPES[port["dtype"]], None if shape is None else tuple(shape))

    try:
        return list(map(read, description["inputs"])), list(map(read, description["outputs"]))
    except (KeyError, TypeError) as cause:
        raise ProtocolError("the daemon sent a malformed description of a model") from cause


def infer_call(
    model: Model | str,
    inputs: Mapping[str, Any],
    outputs: Iterable[str] | None,
    pipeline: object = None,
) -> Call:
    if not isinstance(inputs, Mapping):
        raise InvalidArgument("inputs: expected a dict from the inputs' names to tensors")
    call = Call("infer", {"model": model.name if isinstance(model, Model) else model})
    call.gives_map = True
    call.args["inputs"] = {key: add_tensor(call, key, x, pipeline) for key, x in inputs.items()}
    if outputs is not None:
        call.args["outputs"] = [outputs] if isinstance(outputs, str) else list(outputs)
    return call


def open_file(path: str) -> int:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a FIFO would block
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise InvalidArgument(f"cannot read {path!r}: it is not a regular file")
    return descriptor


def path_beside(model_path: str | None, location: str) -> str:
    """A model from a stranger must not be able to send any other file of this user's."""
    if model_path is None:
        raise InvalidArgument(f"the model has external data, {location!r}, so load it by its path")
    if location.startswith("/") or ".." in location or "\0" in location:
        raise InvalidArgument(
            f"the model's external data, {location!r}, is not within the model's folder"
        )
    return os.path.join(os.path.dirname(model_path), location)


def read_open_file(transport: Transport, descriptor: int, path: str) -> Array:
    """Reads it straight into shared memory, where that helps."""
    size = os.fstat(descriptor).st_size
    is_shared = size >= BIG_BYTES and transport.is_local
    if is_shared and (copy := transport.memory.copy_file(descriptor, size)):
        return copy.array
    contents = np.empty(size, np.uint8)
    done = 0
    while done < size:
        if not (part := os.preadv(descriptor, [contents[done:].data], done)):
            raise InvalidArgument(f"cannot read {path!r}: it has just shrunk")
        done += part
    return contents


def read_path(transport: Transport, path: str) -> Array:
    descriptor = open_file(path)
    try:
        return read_open_file(transport, descriptor, path)
    finally:
        os.close(descriptor)


async def read_file(transport: Transport, path: str) -> Array:
    return await transport.runtime.offload(partial(read_path, transport, path))


async def send_load(
    transport: Transport,
    model: Array,
    files: dict[str, Array],
    args: dict[str, Any],
    options: dict[str, Any],
    *,
    repeatable: bool = False,
) -> dict[str, Any]:
    call = Call("load", args | {"model": model, "files": files}, [model, *files.values()])
    call.stores = not repeatable
    return await Request(transport, call, options).map()


async def external_locations(transport: Transport, model: Array) -> list[str]:
    description = await send_load(transport, model, {}, {}, {"dry_run": True}, repeatable=True)
    return [str(location) for location in description.get("files", ())]
