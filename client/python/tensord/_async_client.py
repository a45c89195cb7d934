"""The client for asyncio."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _methods as methods
from ._client import BaseClient
from ._models import Model, ModelSource
from ._nonblocking import LoopRuntime
from ._operators import Operator, name_of
from ._request import Call
from ._tensors import Array, Stored
from ._transport import Settings, Transport


async def connect_async(address: str | None = None, **settings: Any) -> "AsyncClient":
    """Takes what `connect` takes."""
    runtime = LoopRuntime()
    transport = Transport(Settings(address, **settings), runtime)
    return AsyncClient(transport, await methods.start(transport), runtime)


class AsyncClient(BaseClient):
    """A Client whose methods are awaited, but for `pipeline` and `is_shared`.

    The tasks of one event loop may share it. Cancelling a task cancels its request in the daemon.
    """

    def __init__(
        self, transport: Transport, operators: dict[str, Operator], runtime: LoopRuntime
    ) -> None:
        super().__init__(transport, operators)
        self._runtime = runtime

    async def close(self) -> None:
        self._transport.close()
        self._runtime.cancel_tasks()

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def empty(self, shape: methods.Shape, dtype: DTypeLike = np.float32) -> Array:
        return await methods.empty(self._transport, shape, dtype)

    async def load(
        self,
        path: ModelSource,
        name: str | None = None,
        *,
        max_batch: int = 1,
        replace: bool = True,
        evictable: bool = False,
        timeout_ms: float | None = None,
    ) -> Model:
        args = {"max_batch": max_batch, "replace": replace, "evictable": evictable}
        loaded = await methods.load(self._transport, path, name, timeout_ms, **args)
        return Model(*loaded, self.infer)

    async def model(self, name: str) -> Model:
        return Model(name, await methods.describe_model(self._transport, name), self.infer)

    async def models(self) -> dict[str, Model]:
        described = await self._transport.query("models")
        return {name: Model(name, entry, self.infer) for name, entry in described.items()}

    async def unload(self, model: Model | str) -> None:
        name = model.name if isinstance(model, Model) else model
        await self._transport.call("unload", stateless=False, name=name)

    async def put(self, name: str | Stored, tensor: Any) -> Stored:
        return await methods.put(self._transport, name, tensor)

    async def drop(self, name: str | Stored) -> None:
        await self._transport.call("drop", stateless=False, name=name_of(name))

    async def list(self) -> dict[str, Stored]:
        return await methods.list_stored(self._transport)

    async def ping(self) -> None:
        await self._transport.call("ping", stateless=True)

    async def info(self) -> dict[str, Any]:
        return await self._transport.query("info")

    async def ops(self) -> dict[str, Any]:
        return await self._transport.query("ops")

    async def stats(self) -> dict[str, Any]:
        return await self._transport.query("stats")

    def _compute(self, call: Call, arrangement: methods.Arrangement, **options: Any) -> Any:
        return methods.compute(self._transport, call, arrangement, **options)
