"""The client for asyncio."""

from typing import Any, cast

from . import _methods as methods
from ._compute import Arrangement, compute
from ._nonblocking import LoopRuntime
from ._request import Call
from ._transport import Settings, Transport


async def connect_async(address: str | None = None, **settings: Any) -> "AsyncClient":
    """Takes what `connect` takes."""
    transport = Transport(Settings(address, **settings), LoopRuntime())
    return AsyncClient(transport, await methods.start(transport))


class AsyncClient(methods.BaseClient):
    """A Client whose methods are awaited, but for `pipeline` and `is_shared`.

    The tasks of one event loop may share it. Cancelling a task cancels its request in the daemon.
    """

    empty = methods.empty
    load = methods.load
    model = methods.model
    models = methods.models
    unload = methods.unload
    put = methods.put
    drop = methods.drop
    list = methods.list_stored
    ping = methods.ping
    info = methods.info
    ops = methods.ops
    stats = methods.stats

    async def close(self) -> None:
        self._transport.close()
        cast(LoopRuntime, self._transport.runtime).cancel_tasks()

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _compute(self, call: Call, arrangement: Arrangement, **options: Any) -> Any:
        return compute(self._transport, call, arrangement, **options)
