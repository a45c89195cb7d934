"""Reading a model's files, by the rules of proto/model_files.h, and sending them to the daemon."""

import hashlib
import os
import re
import socket
import stat
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from ._connection import Connection
from ._errors import InvalidArgument
from ._memory import Use
from ._request import BIG_BYTES, Call, Request
from ._tensors import Array
from ._transport import Transport

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview

# The bytes of the ONNX file, under GRAPH, and of its external data, under their locations.
Files = dict[str, Array]
GRAPH = ""

_MAX_PLACE_BYTES = 200  # of a source's 255
_SOURCE = re.compile(r"(.*?)(?:#([0-9a-f]{32})(?: evictable)?)?", re.DOTALL)
_version_of = attrgetter("st_dev", "st_ino", "st_size", "st_ctime_ns")


def path_of(model: ModelSource) -> str | None:
    """None for a model that is given as bytes."""
    if isinstance(model, (bytes, bytearray, memoryview)):
        return None
    return str(Path(model).absolute())  # the program may change its folder


def digest_of(files: Files) -> str:
    digest = hashlib.sha256()
    for contents in files.values():
        digest.update(contents.size.to_bytes(8, "little"))
        digest.update(contents.data)
    return digest.hexdigest()[:32]


def _data_path(model_path: str | None, location: str) -> str:
    """A model from a stranger must not be able to send any other file of this user's."""
    if model_path is None:
        raise InvalidArgument(f"the model has external data, {location!r}, so load it by its path")
    if not (location.startswith("/") or ".." in location or "\0" in location):
        model = Path(model_path)
        target = Path(os.path.realpath(model.parent / location))
        if {model.parent.resolve(), model.resolve().parent} & set(target.parents):
            return str(model.parent / location)
    raise InvalidArgument(
        f"the model's external data, {location!r}, is not within the model's folder"
    )


async def read_files(transport: Transport, model: ModelSource) -> Files:
    """All are of one version. Big ones are read straight into shared memory."""
    versions = {}

    def read(path: str) -> Array:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a FIFO would block
        try:
            if not stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                raise InvalidArgument(f"cannot read {path!r}: it is not a regular file")
            versions[path], size, done = _version_of(status), status.st_size, 0
            is_shared = size >= BIG_BYTES and (transport.address or "").startswith("unix:")
            room = transport.memory.allocate(size, Use.EXPLICIT) if is_shared else None
            contents = room.array if room else np.empty(size, np.uint8)
            while part := os.readv(descriptor, [contents[done:].data]):
                done += part
            return contents
        finally:
            os.close(descriptor)

    offload, path = transport.runtime.offload, path_of(model)
    graph = await offload(read, path) if path else np.frombuffer(model, np.uint8)  # type: ignore[arg-type]
    files = {GRAPH: graph}
    if re.search(b"location", graph.data):  # a key that all external data has
        described = await send_load(transport, files, {}, {"dry_run": True}, repeatable=True)
        for location in described["files"]:
            files[location] = await offload(read, _data_path(path, location))
    for file, version in versions.items():
        if _version_of(os.stat(file)) != version:
            raise InvalidArgument(f"{file!r} changed while the model was being read")
    return files


def source_text(text: str) -> str:
    """As much of its end as fits in a model's `source`, beside a digest."""
    return text.encode(errors="replace")[-_MAX_PLACE_BYTES:].decode(errors="ignore")


async def send_load(
    transport: Transport,
    files: Files,
    args: dict[str, Any],
    options: dict[str, Any],
    *,
    repeatable: bool = False,
) -> dict[str, Any]:
    data = {location: contents for location, contents in files.items() if location != GRAPH}
    call = Call("load", args | {"model": files[GRAPH], "files": data}, list(files.values()))
    call.stores = not repeatable
    try:
        return await Request(transport, call, options).result(Connection.read_map)
    except InvalidArgument as error:
        if not re.search('"(source|precision)"', str(error)) or args.get("precision") != 32:
            raise
    del call.args["source"], call.args["precision"]  # the daemon is older than this client
    return await Request(transport, call, options).result(Connection.read_map)


async def load(
    transport: Transport, model: ModelSource, args: dict[str, Any], options: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    """Returns the model's name and description. `name` and `replace` may be None.

    Many files are called model.onnx. So a default name is taken over only from an earlier version
    of the same file, which `source` tells: it is HOST:PATH#DIGEST. The word "evictable" may follow,
    since a model's description does not say that.
    """
    path, name, replace = path_of(model), args["name"], args["replace"]
    if name is None:
        if path is None:
            raise InvalidArgument("name: a model that is given as bytes needs one")
        args["name"] = Path(path).stem
    files = await read_files(transport, model)
    place = args["source"] = path and source_text(f"{socket.gethostname()}:{os.path.abspath(path)}")
    if name is not None or replace:
        return args["name"], await send_load(transport, files, args, options)
    digest = await transport.runtime.offload(digest_of, files)
    version = f"#{digest} evictable" if args["evictable"] else f"#{digest}"
    args["source"] += version
    found = await send_load(transport, files, args | {"replace": False}, options)
    other: str = found.get("source", place or "")
    if not (match := _SOURCE.fullmatch(other)) or (match[1] != place and match[2] != digest):
        raise InvalidArgument(
            f"the daemon has another model named {args['name']!r}, from {other or 'elsewhere'}: "
            "give this one a name=, or pass replace=True"
        )
    is_loaded = other.endswith(version) and all(
        found.get(k) == args[k] for k in ("max_batch", "precision")
    )
    if replace is None and not is_loaded:
        found = await send_load(transport, files, args, options)
    return args["name"], found
