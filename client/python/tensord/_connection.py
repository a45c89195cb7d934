"""Requests and the messages that answer them, over one socket.

All of the client's logic is written once, as coroutines. They wait only through a Connection and a
Runtime, of which there are two kinds: `_blocking` blocks the thread, so that a coroutine ends
without ever suspending, and `_nonblocking` suspends it in an asyncio loop.
"""

import itertools
import os
import socket
import struct
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Protocol, TypeVar

import msgpack

from ._errors import (
    Cancelled,
    Disconnected,
    Error,
    InvalidArgument,
    ProtocolError,
    TimedOut,
    TooLarge,
    from_wire,
)
from ._tensors import Head, parse_head

T = TypeVar("T")

_READ_BYTES = 256 << 10
_MAX_MESSAGE_BYTES = 5 << 30  # the longest bin, and its envelope
_MAX_ITEMS = 1 << 20
_MAX_IDLE_BUFFER_BYTES = 16 << 20
_MAX_BACKLOG_BYTES = 128 << 20


def pack(value: Any, encode: Callable[[Any], Any] | None) -> memoryview:
    """`encode` is asked for whatever msgpack does not know."""
    packer = msgpack.Packer(default=encode, autoreset=False)
    try:
        packer.pack(value)
    except (OverflowError, ValueError) as cause:
        raise InvalidArgument(str(cause)) from cause
    return packer.getbuffer()


def _new_unpacker() -> msgpack.Unpacker:
    return msgpack.Unpacker(
        max_buffer_size=_MAX_MESSAGE_BYTES, max_array_len=_MAX_ITEMS, max_map_len=_MAX_ITEMS
    )


class Exchange:
    """A request that has been sent."""

    def __init__(
        self, request_id: int, holds: object, on_result: Callable[[Any], None] | None = None
    ) -> None:
        self.id = request_id
        self.holds = holds  # the shared memory that the daemon may use until its response
        self.on_result = on_result  # is called even if nobody waits for the result any more
        self.inbox: deque[tuple[str, Any]] = deque()  # "begin", "chunk", "result" or "error"
        self.wakers: list[Callable[[], object]] = []
        self.profile: list[dict[str, Any]] = []
        self.ended = self.abandoned = False
        # For a stream that the caller reads at its own pace. The counts are in bytes.
        self.reader: weakref.ref[Any] | None = None
        self.size = self.received = self.consumed = 0

    @property
    def is_ready(self) -> bool:
        return self.ended or (bool(self.inbox) and not self.abandoned)


class Connection(ABC):
    """Any number of requests may be in flight. A failure of the socket ends them all."""

    def __init__(self, sock: socket.socket, timeout: float | None) -> None:
        sock.setblocking(False)
        self.is_local = sock.family == socket.AF_UNIX
        self.timeout = timeout
        self.closed: str | None = None  # the reason
        self.closed_by_daemon = False  # otherwise it may still be writing to shared memory
        self.draining = False
        self._socket = sock
        self._buffer = memoryview(bytearray(_READ_BYTES))
        self._unpacker, self._fed_bytes = _new_unpacker(), 0
        self._exchanges: dict[int, Exchange] = {}
        self._streams: list[Exchange] = []
        self._deferred: deque[tuple[str, dict[str, Any]]] = deque()
        self._ids = itertools.count(1)
        self._process = os.getpid()

    @abstractmethod
    async def _write(self, data: memoryview, descriptor: int | None) -> None:
        """Sends a whole message. A failure closes the connection."""

    @abstractmethod
    async def _wait(self, exchange: Exchange) -> None:
        """Returns once the exchange is ready."""

    @abstractmethod
    def _release_socket(self) -> None: ...

    async def await_cancellation(self, exchange: Exchange) -> None:  # noqa: B027
        """Gives the daemon a moment to end the request of a task that was cancelled."""

    @property
    def is_usable(self) -> bool:
        return not self.closed and not self.draining and self._process == os.getpid()

    def check(self) -> None:
        if self._process != os.getpid():
            raise Disconnected(
                "a client without retries does not survive a fork: connect in the child"
            )
        if self.closed:
            raise Disconnected(f"the connection is closed: {self.closed}")

    def close(self, error: Error | None = None, *, by_daemon: bool = False) -> None:
        """Requests in flight end with the error."""
        if self.closed:
            return
        error = error or Disconnected("the client was closed")
        self.closed_by_daemon, self.closed = by_daemon, str(error) or error.code
        if self._process != os.getpid():  # the socket is still the parent's
            self._socket.close()
            return
        for exchange in list(self._exchanges.values()):
            self._deliver(exchange, "error", from_wire(error.code, str(error)))
        with suppress(OSError):  # wakes a thread that is waiting
            self._socket.shutdown(socket.SHUT_RDWR)
        self._release_socket()

    def drain(self) -> None:
        """Takes no more requests, and closes after the last response."""
        self.draining = True
        if all(exchange.abandoned for exchange in list(self._exchanges.values())):
            self.close(Disconnected("the daemon is shutting down"))

    async def send(
        self,
        method: str,
        params: list[Any],
        *,
        encode: Callable[[Any], Any] | None = None,
        holds: object = None,
        on_result: Callable[[Any], None] | None = None,
        descriptor: int | None = None,
    ) -> Exchange:
        self.check()
        if self._deferred or self._streams:
            await self.flush()
        exchange = Exchange(self._new_id(), holds, on_result)
        await self._start(exchange, pack([0, exchange.id, method, params], encode), descriptor)
        return exchange

    async def receive(self, exchange: Exchange) -> tuple[str, Any]:
        """The request's next message. An error response is raised."""
        if not exchange.inbox:
            if self._process != os.getpid():
                self.check()
            await self._wait(exchange)
        if not exchange.inbox:
            raise Cancelled("the request was given up")
        kind, body = exchange.inbox.popleft()
        if kind != "error":
            return kind, body
        try:
            raise body
        finally:
            del body  # a cycle through the traceback would keep the callers' arrays

    async def result(self, exchange: Exchange) -> Any:
        kind, body = await self.receive(exchange)
        if kind != "result":
            raise self.nonsense("a stream that was not asked for")
        return body

    async def call(self, method: str, **args: Any) -> Any:
        return await self.result(await self.send(method, [args]))

    def defer(self, method: str, **args: Any) -> None:
        """Queues a request whose response does not matter, for the next `send` or `flush`."""
        self._deferred.append((method, args))

    def abandon(self, exchange: Exchange) -> None:
        """Drops a request's later messages, and defers its cancellation."""
        if not exchange.abandoned and not exchange.ended:
            self.defer("cancel", id=exchange.id)
        exchange.abandoned = True

    async def flush(self) -> None:
        """Sends what was deferred, and cancels the streams that were dropped."""
        for exchange in list(self._streams):
            if exchange.ended:
                with suppress(ValueError):  # another thread was faster
                    self._streams.remove(exchange)
            elif exchange.reader and exchange.reader() is None:
                exchange.inbox.clear()
                self.abandon(exchange)
        while self._deferred:
            try:
                method, args = self._deferred.popleft()
            except IndexError:  # another thread was faster
                return
            exchange = Exchange(self._new_id(), None)
            exchange.abandoned = True
            await self._start(exchange, pack([0, exchange.id, method, [args]], None), None)

    async def settle(self) -> None:
        """Reads abandoned streams to their end: the daemon drops a client that leaves output."""
        if not self.closed and self._process == os.getpid():
            await self.flush()
            for exchange in list(self._streams):
                if exchange.abandoned:
                    await self.flush()  # another thread may have only just deferred its `cancel`
                    await self._wait(exchange)

    def watch(self, exchange: Exchange, reader: object, size: int) -> None:
        """Bounds what a stream buffers, and cancels it once its reader is gone."""
        exchange.reader, exchange.size = weakref.ref(reader), size
        self._streams.append(exchange)

    @property
    def has_stream(self) -> bool:
        return any(not exchange.ended for exchange in list(self._streams))

    @property
    def has_long_stream(self) -> bool:
        """Whether waiting for another response here could overfill a stream's backlog."""
        return bool(self._streams) and any(
            exchange.size - exchange.consumed > _MAX_BACKLOG_BYTES
            and not (exchange.ended or exchange.abandoned)
            and exchange.reader
            and exchange.reader() is not None
            for exchange in list(self._streams)
        )

    def read_head(self, value: Any) -> Head:
        if head := parse_head(value):
            return head
        raise self.nonsense("no tensor where one was due")

    def read_map(self, value: Any) -> dict[str, Any]:
        if isinstance(value, dict):
            return value
        raise self.nonsense("no map where one was due")

    def nonsense(self, what: str) -> ProtocolError:
        error = ProtocolError(f"the daemon sent {what}")
        self.close(error)
        return error

    def _time_out(self) -> TimedOut:
        """The daemon may yet use the late request's memory, so the connection is closed."""
        message = f"no reply within {self.timeout} s"
        self.close(Disconnected(f"a request had {message}"))
        return TimedOut(message)

    def _new_id(self) -> int:
        while (request_id := next(self._ids) % (1 << 32)) in self._exchanges:
            pass
        return request_id

    async def _start(self, exchange: Exchange, data: memoryview, descriptor: int | None) -> None:
        self._exchanges[exchange.id] = exchange
        if self.closed:  # another thread may have closed it without seeing this exchange
            self._exchanges.pop(exchange.id, None)
            self.check()
        await self._write(data, descriptor)

    def _write_some(self, data: memoryview, descriptor: int | None) -> int:
        """How many bytes are done with, which is 0 if the socket is full."""
        try:
            if descriptor is None:
                return self._socket.send(data, socket.MSG_NOSIGNAL)
            # socket.send_fds ignores its flags, so it could raise SIGPIPE.
            rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", descriptor))
            return self._socket.sendmsg([data], [rights], socket.MSG_NOSIGNAL)
        except BlockingIOError:
            return 0
        except (BrokenPipeError, ConnectionResetError):
            pass  # reading then finds the daemon's reason, or the end of its output
        except OSError as cause:
            self.close(Disconnected(f"lost the connection: {cause}"))
        return len(data)

    def _read_some(self) -> None:
        """Delivers what has come. Only one thread at a time may call it."""
        try:
            size = self._socket.recv_into(self._buffer)
        except BlockingIOError:
            return
        except OSError as cause:
            self.close(Disconnected(f"lost the connection: {cause}"), by_daemon=True)
            return
        if not size:
            self.close(Disconnected("the daemon closed the connection"), by_daemon=True)
            return
        self._fed_bytes += size
        try:
            self._unpacker.feed(self._buffer[:size])
            messages = [(message, self._unpacker.tell()) for message in self._unpacker]
        except (ValueError, TypeError, msgpack.UnpackException) as cause:
            self.nonsense(f"malformed MessagePack: {cause!r}")
            return
        for message, end in messages:
            if not self.closed:
                self._route(message)
            if end == self._fed_bytes > _MAX_IDLE_BUFFER_BYTES:  # its buffer never shrinks
                self._unpacker, self._fed_bytes = _new_unpacker(), 0
        if self.draining:
            self.drain()

    def _route(self, message: Any) -> None:
        kind: str
        body: Any
        match message:
            case [1, int(request_id), None, body]:
                kind = "result"
            case [1, int(request_id), [str(code), str(text), *_], _]:
                kind, body = "error", from_wire(code, text)
            case [2, "begin" | "chunk" | "profile" as kind, [int(request_id), *body]]:
                pass
            case [2, "fatal", [str(code), str(text), *_]]:
                self.close(from_wire(code, text))
                return
            case [2, str(name), _] if name not in ("begin", "chunk", "profile", "fatal"):
                return
            case _:
                self.nonsense("something other than MessagePack-RPC")
                return
        if not (exchange := self._exchanges.get(request_id)):
            self.nonsense(f"an answer to the request {request_id}, which is not in flight")
        elif kind == "profile":
            exchange.profile = body[0] if body else []
        elif kind != "chunk" or self._has_room(exchange, body):
            self._deliver(exchange, kind, body)

    def _has_room(self, exchange: Exchange, chunk: list[Any]) -> bool:
        exchange.received += sum(len(item) for item in chunk if isinstance(item, bytes))
        backlog = exchange.received - exchange.consumed
        if exchange.reader and backlog > _MAX_BACKLOG_BYTES and not exchange.abandoned:
            error = TooLarge(
                f"other calls left more than {_MAX_BACKLOG_BYTES >> 20} MiB of this stream unread: "
                "make those that store or use private names on another client"
            )
            self._deliver(exchange, "overflow", error)
            self.abandon(exchange)
        return not exchange.abandoned

    def _deliver(self, exchange: Exchange, kind: str, body: Any) -> None:
        if exchange.on_result and kind == "result":
            exchange.on_result(body)
        if not exchange.abandoned:
            exchange.inbox.append((kind, body))
        if kind in ("result", "error"):
            self._exchanges.pop(exchange.id, None)
            exchange.holds, exchange.ended = None, True
        for wake in tuple(exchange.wakers):
            wake()


class Runtime(Protocol):
    """How a client waits."""

    def connection(self, sock: socket.socket, timeout: float | None) -> Connection: ...

    async def sleep(self, seconds: float) -> None: ...

    async def offload(self, function: Callable[..., T], *args: Any) -> T:
        """Calls a function that blocks."""

    def spawn(self, task: Coroutine[Any, Any, None]) -> None:
        """Runs a coroutine in the background."""
