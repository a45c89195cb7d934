"""What both clients' methods do, as coroutines over a transport."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from operator import index
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from ._connection import Connection
from ._errors import InvalidArgument, NotFound
from ._memory import Use
from ._models import ModelSource, external_locations, path_beside, read_file, send_load
from ._operators import Operator, add_tensor, name_of, read_operators
from ._request import ONLY, Call, Request, allocate
from ._tensors import DTYPES, Array, Stored, dtype_name
from ._transport import Transport

Shape = SupportsIndex | Iterable[SupportsIndex]

# The names of a map's results, in the list or the dict in which the caller wants them.
Arrangement = list[str] | dict[str, str] | None


async def start(transport: Transport) -> dict[str, Operator]:
    """Connects, and asks for the operators."""

    async def ask(connection: Connection) -> Any:
        connection.timeout = transport.settings.connect_timeout
        ops = await connection.call("ops")
        connection.timeout = transport.settings.timeout
        return ops

    try:
        return read_operators(await transport.perform(ask, stateless=True))
    except BaseException:
        transport.close()
        raise


async def empty(transport: Transport, shape: Shape, dtype: DTypeLike) -> Array:
    axes = tuple(map(index, shape if np.iterable(shape) else [shape]))
    if any(axis < 0 for axis in axes):
        raise InvalidArgument(f"the shape {axes} has a negative axis")
    known = DTYPES[dtype_name(np.dtype(dtype))]
    size = math.prod(axes) * known.itemsize
    shared = await transport.perform(
        lambda connection: allocate(transport, connection, size, Use.EXPLICIT), stateless=True
    )
    return np.ndarray(axes, known, shared[0].array if shared else None)


async def put(transport: Transport, name: str | Stored, tensor: Any) -> Stored:
    call = Call("put", {"name": name_of(name)}, stores=True)
    call.args["tensor"] = add_tensor(call, "tensor", tensor)
    head = await Request(transport, call, {}).head()
    return Stored(head.dtype, head.shape, name_of(name))


def get_call(name: str | Stored) -> Call:
    call = Call("get", {})
    call.args["name"] = add_tensor(call, "name", name)
    return call


async def list_stored(transport: Transport) -> dict[str, Stored]:
    async def ask(connection: Connection) -> dict[str, Stored]:
        listed = connection.read_map(await connection.call("list", all=True))
        heads = {name: connection.read_head(head) for name, head in listed.items()}
        return {name: Stored(head.dtype, head.shape, name) for name, head in heads.items()}

    return await transport.perform(ask, stateless=False)


async def describe_model(transport: Transport, name: str) -> Any:
    models = await transport.query("models")
    if name not in models:
        raise NotFound(f"there is no model {name!r}; the daemon has {sorted(models)[:8] or 'none'}")
    return models[name]


async def load(
    transport: Transport,
    source: ModelSource,
    name: str | None,
    timeout_ms: float | None,
    **args: Any,
) -> tuple[str, Any]:
    """Returns the model's name and description."""
    path = os.fspath(source) if isinstance(source, (str, os.PathLike)) else None
    if name is None and path is None:
        raise InvalidArgument("name: a model that is given as bytes needs one")
    name = Path(path or "").stem if name is None else name
    args |= {"name": name, "max_batch": index(args["max_batch"])}
    try:
        return name, await _load(transport, source, args, _deadline_option(timeout_ms))
    finally:
        await transport.tidy(idle_seconds=0)


async def _load(
    transport: Transport, source: ModelSource, args: dict[str, Any], options: dict[str, Any]
) -> Any:
    if isinstance(source, (str, os.PathLike)):
        model = await read_file(transport, path := os.fspath(source))
    else:
        model, path = np.frombuffer(source, np.uint8), None
    try:
        return await send_load(transport, model, {}, args, options)
    except NotFound:  # most models are one file, and take one request
        pass
    paths = {name: path_beside(path, name) for name in await external_locations(transport, model)}
    files = {name: await read_file(transport, beside) for name, beside in paths.items()}
    return await send_load(transport, model, files, args, options)


async def compute(
    transport: Transport,
    call: Call,
    arrangement: Arrangement = None,
    *,
    out: Any = None,
    store: str | Stored | None = None,
    stream: bool = False,
    dry_run: bool = False,
    timeout_ms: float | None = None,
    profile: bool = False,
) -> Any:
    if (out is not None) + (store is not None) + bool(stream) > 1:
        raise InvalidArgument("out, store and stream exclude one another")
    if profile and (stream or dry_run):
        raise InvalidArgument("profile goes with neither stream nor dry_run")
    options = _deadline_option(timeout_ms)
    if profile:
        options["profile"] = True
    if store is not None and not dry_run:
        call, options["store"] = replace(call, stores=True), name_of(store)
    request = Request(transport, call, options)
    results: Mapping[str, Any]
    if dry_run:
        results = await request.heads()
    elif stream:
        return await request.stream()
    elif store is not None:
        head = await request.head()
        results = {ONLY: Stored(head.dtype, head.shape, name_of(store))}
    elif out is not None:
        results = await request.into(_outs(call, arrangement, out))
    else:
        results = await request.arrays()
    result = _arrange(results, arrangement) if call.gives_map else results[ONLY]
    return (result, request.profile) if profile else result


def _deadline_option(timeout_ms: float | None) -> dict[str, Any]:
    return {} if timeout_ms is None else {"timeout_ms": math.ceil(timeout_ms)}


def _outs(call: Call, arrangement: Arrangement, out: Any) -> Mapping[str, Any] | list[Any]:
    """The arrays of `out`, by the daemon's names for the results or in their order."""
    if call.gives_map and isinstance(out, Mapping):
        names = arrangement if isinstance(arrangement, dict) else {}
        return {names.get(key) or key: array for key, array in out.items()}
    return list(out) if call.gives_map and isinstance(out, (list, tuple)) else [out]


def _arrange(results: Mapping[str, Any], arrangement: Arrangement) -> Any:
    if isinstance(arrangement, dict):
        return {key: results[name] for key, name in arrangement.items()}
    return results if arrangement is None else [results[name] for name in arrangement]
