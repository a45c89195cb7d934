"""The methods of both clients. AsyncClient has these coroutines, and Client blocks on them."""

import math
from collections.abc import Iterable, Mapping
from operator import index
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from . import _loading
from ._compute import Arrangement, deadline_option
from ._connection import Connection
from ._errors import InvalidArgument, NotFound
from ._memory import Use
from ._models import OPTIONS, Model, infer_call
from ._operators import Operator, OperatorMethods, add_tensor, name_of, read_operators
from ._pipeline import Pipeline
from ._request import Call, Request, allocate
from ._tensors import DTYPES, Array, Stored, dtype_name
from ._transport import Transport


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


class BaseClient(OperatorMethods):
    """The methods that give whatever `_compute` does: a result, or a coroutine for it."""

    def __init__(self, transport: Transport, operators: dict[str, Operator]) -> None:
        self._transport, self._operators = transport, operators

    def is_shared(self, array: Any) -> bool:
        """Whether an array travels without a copy."""
        return self._transport.memory.locate(np.asarray(array)) is not None

    def pipeline(self) -> Pipeline:
        return Pipeline(self._operators, self._compute)

    def get(self, name: str | Stored, **options: Any) -> Any:
        call = Call("get", {})
        call.args["name"] = add_tensor(call, "name", name)
        return self._compute(call, None, **options)

    def infer(
        self,
        model: Model | str,
        inputs: Mapping[str, Any],
        outputs: Iterable[str] | None = None,
        **options: Any,
    ) -> Any:
        """Runs a model. Gives a dict of all its outputs, or of those named, computing no others."""
        return self._compute(infer_call(model, inputs, outputs), None, **options)

    def _apply(self, operator: Operator, values: tuple[Any, ...], named: dict[str, Any]) -> Any:
        options = {key: named.pop(key) for key in OPTIONS.intersection(named)}
        return self._compute(operator.bind(values, named, None), None, **options)

    def _compute(self, call: Call, arrangement: Arrangement, **options: Any) -> Any:
        raise NotImplementedError


async def empty(
    self: BaseClient, shape: SupportsIndex | Iterable[SupportsIndex], dtype: DTypeLike = np.float32
) -> Array:
    """Like numpy.empty. On a Unix socket, it and all its views travel without a copy."""
    axes = tuple(map(index, shape if np.iterable(shape) else [shape]))
    if any(axis < 0 for axis in axes):
        raise InvalidArgument(f"the shape {axes} has a negative axis")
    known = DTYPES[dtype_name(np.dtype(dtype))]
    size, transport = math.prod(axes) * known.itemsize, self._transport
    shared = await transport.perform(
        lambda connection: allocate(transport, connection, size, Use.EXPLICIT), stateless=True
    )
    return np.ndarray(axes, known, shared[0].array if shared else None)


async def load(
    self: BaseClient,
    path: _loading.ModelSource,
    name: str | None = None,
    *,
    max_batch: int = 1,
    precision: int = 32,
    replace: bool | None = None,
    evictable: bool = False,
    timeout_ms: float | None = None,
) -> Model:
    """Loads an ONNX file, with any external data from beside it, or a file's bytes.

    It replaces a model of that name, unless `replace` is False. The default name is the file's,
    without its suffix, and is refused while another file's model has it, unless `replace` is True.
    `max_batch` above 1 promises that the samples along axis 0 are independent, so that waiting
    requests may merge. `precision` 16 or 8 lets the operands of its products have so few bits.
    The daemon may unload an idle `evictable` model for its memory.
    """
    args = dict(
        name=name,
        max_batch=index(max_batch),
        precision=index(precision),
        replace=replace,
        evictable=evictable,
    )
    try:
        loaded = await _loading.load(self._transport, path, args, deadline_option(timeout_ms))
    finally:
        await self._transport.tidy(now=True)
    return Model(*loaded, self.infer)


async def models(self: BaseClient) -> dict[str, Model]:
    described = await self._transport.query("models")
    return {name: Model(name, entry, self.infer) for name, entry in described.items()}


async def model(self: BaseClient, name: str) -> Model:
    """A model that the daemon has already."""
    if name not in (known := await models(self)):
        raise NotFound(f"there is no model {name!r}; the daemon has {sorted(known)[:8] or 'none'}")
    return known[name]


async def unload(self: BaseClient, model: Model | str) -> None:
    name = model.name if isinstance(model, Model) else model
    await self._transport.call("unload", stateless=False, name=name)


async def put(self: BaseClient, name: str | Stored, tensor: Any) -> Stored:
    """Stores a copy. A name that starts with public/ is for all, and outlasts the client."""
    call = Call("put", {"name": name_of(name)}, stores=True)
    call.args["tensor"] = add_tensor(call, "tensor", tensor)
    head = await Request(self._transport, call, {}).result(Connection.read_head)
    return Stored(head.dtype, head.shape, name_of(name))


async def drop(self: BaseClient, name: str | Stored) -> None:
    await self._transport.call("drop", stateless=False, name=name_of(name))


async def list_stored(self: BaseClient) -> dict[str, Stored]:
    async def ask(connection: Connection) -> dict[str, Stored]:
        listed = connection.read_map(await connection.call("list"))
        heads = {name: connection.read_head(head) for name, head in listed.items()}
        return {name: Stored(head.dtype, head.shape, name) for name, head in heads.items()}

    return await self._transport.perform(ask, stateless=False)


async def ping(self: BaseClient) -> None:
    await self._transport.call("ping", stateless=True)


async def info(self: BaseClient) -> dict[str, Any]:
    return await self._transport.query("info")


async def ops(self: BaseClient) -> dict[str, Any]:
    return await self._transport.query("ops")


async def stats(self: BaseClient) -> dict[str, Any]:
    return await self._transport.query("stats")
