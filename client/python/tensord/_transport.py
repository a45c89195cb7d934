"""A client's connections and shared memory, and the rules for repeating a request."""

import itertools
import os
import random
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ._address import default_address, dial, find_token
from ._connection import Connection, Runtime, T
from ._daemon import ensure_daemon
from ._errors import (
    Disconnected,
    Error,
    InvalidArgument,
    Overloaded,
    ShuttingDown,
    TimedOut,
    Unauthenticated,
)
from ._memory import IDLE_SPARE_BYTES, SharedMemory

_MAX_BACKOFF_SECONDS = 2
_MAX_DOUBLINGS = 16
_MAX_STARTS = 3  # for one connection
_UPKEEP_SECONDS = 0.5

_jitter = random.SystemRandom()  # neither shared with forked workers, nor the program's seeded one


@dataclass(frozen=True)
class Settings:
    """The arguments of `connect`."""

    address: str | None = None
    token: str | None = None
    token_file: str | os.PathLike[str] | None = None
    timeout: float | None = None
    connect_timeout: float = 10
    host_timeout: float = 30
    retries: int = 0
    backoff: float = 0.02
    retry_shared: bool = False
    start: bool = True

    def __post_init__(self) -> None:
        for key in ("host_timeout", "retries", "backoff"):
            if not getattr(self, key) >= 0:
                raise InvalidArgument(f"{key}: expected 0 or more, got {getattr(self, key)}")
        if self.timeout is not None and not self.timeout > 0:
            raise InvalidArgument(f"timeout: expected more than 0, or None, got {self.timeout}")
        if not (self.connect_timeout or 0) > 0:
            raise InvalidArgument(
                f"connect_timeout: expected more than 0, got {self.connect_timeout}"
            )


class Transport:
    """What a client's requests share. Its threads or tasks may use it at once."""

    def __init__(
        self, settings: Settings, runtime: Runtime, idle_bytes: int = IDLE_SPARE_BYTES
    ) -> None:
        self.settings, self.runtime = settings, runtime
        self.address, self._starts_daemon = settings.address, False
        self.memory = SharedMemory(idle_bytes)
        # The bytes of earlier results, by the hash of their call without its elements. They save
        # a dry run, but are only a guess, since a stored input or a model may have been replaced.
        self.sizes: dict[int, int] = {}
        # For each model, the bytes of the inputs and of the results in its last two calls.
        self.last_sizes: dict[str, tuple[tuple[int, int], ...]] = {}
        # Private names belong to the first that is usable. Later ones avoid long streams.
        self._connections: list[Connection] = []
        self._upkeep_process: int | None = None
        self._finalizer = weakref.finalize(self, _close, self._connections, self.memory)
        self._finalizer.atexit = False

    @property
    def first_connection(self) -> Connection | None:
        """None unless it is usable."""
        connections = self._connections
        return connections[0] if connections and connections[0].is_usable else None

    def sibling(self) -> "Transport":
        """Another to the same daemon, which holds no spare memory while it is idle."""
        other = Transport(self.settings, self.runtime, idle_bytes=0)
        other.address, other._starts_daemon = self.address, self._starts_daemon
        return other

    def close(self) -> None:
        self._finalizer()

    async def perform(
        self,
        action: Callable[[Connection], Awaitable[T]],
        *,
        stateless: bool,
        may_repeat: Callable[[Connection], bool] | None = None,
    ) -> T:
        """Gives the action a connection, and repeats it by the settings.

        A stateless action changes nothing in the daemon and uses no private name, so any
        connection will do. Only such an action is repeated, and `may_repeat` can forbid even that.
        """
        for retries in itertools.count():
            connection = None
            try:
                connection = self._find(stateless) or await self._open(stateless)
                return await action(connection)
            except (Disconnected, TimedOut, Overloaded, ShuttingDown) as error:
                is_last = connection and may_repeat and not may_repeat(connection)
                if connection and self.settings.retries and isinstance(error, ShuttingDown):
                    connection.drain()
                if retries >= self.settings.retries or not stateless or not self._finalizer.alive:
                    raise
                if is_last or (connection and isinstance(error, TimedOut)):
                    raise
            await self.runtime.sleep(self._backoff(retries))
        raise AssertionError("the count has no end")

    async def call(self, method: str, stateless: bool, **args: Any) -> Any:
        return await self.perform(lambda to: to.call(method, **args), stateless=stateless)

    async def query(self, method: str) -> dict[str, Any]:
        async def ask(connection: Connection) -> dict[str, Any]:
            return connection.read_map(await connection.call(method))

        return await self.perform(ask, stateless=True)

    def start_upkeep(self) -> None:
        """While there are streams or much memory, frees what the caller drops between calls."""
        if self._upkeep_process != os.getpid() and self._needs_upkeep():
            self._upkeep_process = os.getpid()
            self.runtime.spawn(_keep_up(weakref.ref(self), self.runtime))

    def _needs_upkeep(self) -> bool:
        return self.memory.may_shrink or any(
            connection.is_usable and connection.has_stream for connection in self._connections[:]
        )

    async def tidy(self, now: bool = False) -> None:
        """Gives back spare memory, as `trim` does, and ends dropped streams."""
        self.memory.trim(now)
        for connection in self._connections[:]:
            with suppress(Error):  # the next request finds the connection closed
                await connection.settle()

    def _backoff(self, retries: int) -> float:
        first = self.settings.backoff
        seconds = min(first * (1 << min(retries, _MAX_DOUBLINGS)), max(first, _MAX_BACKOFF_SECONDS))
        return seconds * _jitter.uniform(0.75, 1.25)

    def _find(self, stateless: bool) -> Connection | None:
        connections = self._connections[:]
        if connections and not self.settings.retries:
            connections[0].check()
        for connection in connections:
            if connection.is_usable and not (stateless and connection.has_long_stream):
                return connection
        return None

    async def _open(self, stateless: bool) -> Connection:
        if not self._finalizer.alive:
            raise Disconnected("the connection is closed: the client was closed")
        connection = await self._dial()
        if not self._finalizer.alive:
            connection.close()
            connection.check()
        # Without retries the first stays, to report why it was closed.
        for old in self._connections[0 if self.settings.retries else 1 :]:
            if not old.is_usable and (old.closed or not old.draining):
                old.close()
                with suppress(ValueError):  # another thread was faster
                    self._connections.remove(old)
        self._connections.append(connection)
        chosen = self._find(stateless) or connection
        if chosen is not connection:  # another caller connected meanwhile
            connection.drain()
        return chosen

    async def _dial(self) -> Connection:
        # The default is looked up once, so that a restart cannot lead to another daemon.
        if self.address is None:
            self.address, self._starts_daemon = default_address(self.settings.start)
        for attempts_left in reversed(range(_MAX_STARTS if self._starts_daemon else 0)):
            path = self.address.removeprefix("unix:")
            await self.runtime.offload(ensure_daemon, path, self.settings.connect_timeout)
            if attempts_left:
                with suppress(Disconnected, ShuttingDown):  # that daemon was just leaving
                    return await self._connect(self.address)
        return await self._connect(self.address)

    async def _connect(self, address: str) -> Connection:
        settings = self.settings
        sock = await self.runtime.offload(
            dial, address, settings.connect_timeout, settings.host_timeout
        )
        connection = self.runtime.connection(sock, settings.connect_timeout)
        token = None
        try:
            if not connection.is_local:
                token = find_token(settings.token, settings.token_file)
            if token:
                await connection.call("auth", token=token)
            elif self._starts_daemon or not connection.is_local:
                # It shows that a daemon has taken the connection, and not just a queue or balancer.
                await connection.call("ping")
        except BaseException as cause:
            connection.close()
            if isinstance(cause, Unauthenticated) and not token:
                raise Unauthenticated(
                    f"{address} needs a token: give token_file=, or set TENSORD_TOKEN_FILE or "
                    "TENSORD_TOKEN"
                ) from None
            raise
        connection.timeout = settings.timeout
        return connection


def _close(connections: list[Connection], memory: SharedMemory) -> None:
    for connection in connections[:]:
        connection.close()
    memory.close()


async def _keep_up(reference: weakref.ref[Transport], runtime: Runtime) -> None:
    """Holds the transport weakly, so that a client that is dropped still closes."""
    while True:
        await runtime.sleep(_UPKEEP_SECONDS)
        if not (transport := reference()):
            return
        await transport.tidy()
        if not transport._needs_upkeep():
            transport._upkeep_process = None
            transport.start_upkeep()  # for what another thread began meanwhile
            return
        del transport
