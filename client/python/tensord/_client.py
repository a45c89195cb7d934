"""The client that blocks."""

import os
from typing import Any

from . import _methods as methods
from ._blocking import BlockingRuntime, block, blocking
from ._compute import Arrangement, compute
from ._request import Call
from ._stream import AsyncStream, Stream
from ._transport import Settings, Transport


def connect(
    address: str | None = None,
    *,
    token: str | None = None,
    token_file: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
    connect_timeout: float = Settings.connect_timeout,
    host_timeout: float = Settings.host_timeout,
    retries: int = 0,
    backoff: float = Settings.backoff,
    retry_shared: bool = False,
    start: bool = True,
) -> "Client":
    """Connects to "unix:PATH" or "tcp:HOST:PORT". All times are in seconds.

    The default is $TENSORD_ADDRESS, else the user's own daemon, else the system's. If neither
    is there, the user's own is started, unless `start` is False. On TCP, the token is
    `token`, the first line of `token_file`, $TENSORD_TOKEN, or that of the file
    $TENSORD_TOKEN_FILE. A wait of over `timeout` raises TimedOut and closes the connection, which
    is also lost when a TCP host acknowledges nothing for `host_timeout`.

    With `retries`, the client reconnects. It repeats a request that stores nothing and uses no
    private name up to so many times, after a wait that starts at `backoff` and doubles. One that
    uses arrays from `empty` is repeated only with `retry_shared`.
    """
    transport = Transport(Settings(**locals()), BlockingRuntime())
    return Client(transport, block(methods.start(transport)))


class Client(methods.BaseClient):
    """A connection, with a method for each of the daemon's operators. Threads may share it.

    A tensor is anything that NumPy can view, or a stored tensor's name. Operators, `infer`, `get`
    and `Pipeline.run` return an array, or a dict of several, and take these options:

    out=array       writes the result there, and returns that; a list or a dict for several
    store="name"    keeps it in the daemon, and returns a Stored
    stream=True     returns a Stream of its chunks
    dry_run=True    only checks the call, and returns a Head
    timeout_ms=N    has the daemon give up with DeadlineExceeded
    profile=True    returns the result and a list of the steps, with their times
    """

    empty = blocking(methods.empty)
    load = blocking(methods.load)
    model = blocking(methods.model)
    models = blocking(methods.models)
    unload = blocking(methods.unload)
    put = blocking(methods.put)
    drop = blocking(methods.drop)
    list = blocking(methods.list_stored)
    ping = blocking(methods.ping)
    info = blocking(methods.info)
    ops = blocking(methods.ops)
    stats = blocking(methods.stats)

    def close(self) -> None:
        """Arrays stay valid. The daemon drops this connection's stored tensors, but for public/."""
        self._transport.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _compute(self, call: Call, arrangement: Arrangement, **options: Any) -> Any:
        result = block(compute(self._transport, call, arrangement, **options))
        return Stream(result) if isinstance(result, AsyncStream) else result
