"""Requests and the messages that answer them, over one socket."""

import math
import os
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgpack

from ._errors import Disconnected, Error, InvalidArgument, ProtocolError, TimedOut, from_wire
from ._tensors import Head, parse_head

_READ_BYTES = 256 << 10
_MAX_MESSAGE_BYTES = 5 << 30  # the longest bin, and its envelope
_MAX_ITEMS = 1 << 20
_MAX_POLL_SECONDS = 3600


def pack(value: Any, encode: Callable[[Any], Any] | None) -> msgpack.Packer:
    """`encode` is asked for whatever msgpack does not know."""
    packer = msgpack.Packer(default=encode, autoreset=False)
    try:
        packer.pack(value)
    except (OverflowError, ValueError) as cause:
        raise InvalidArgument(str(cause)) from cause
    return packer


class Exchange:
    """A request that has been sent."""

    def __init__(self, request_id: int, keep: object) -> None:
        self.id = request_id
        self.keep = keep  # the shared memory that the daemon may use until its response
        self.inbox: deque[tuple[str, Any]] = deque()  # "begin", "chunk", "result" or "error"
        self.abandoned = False


class Connection:
    """Threads take turns. Whatever interrupts a transfer closes it, since a message may be cut."""

    def __init__(self, sock: socket.socket, timeout: float | None) -> None:
        sock.setblocking(False)
        self.is_local = sock.family == socket.AF_UNIX
        self.timeout = timeout
        self.closed: str | None = None  # the reason
        self._socket = sock
        self._poll = select.poll()
        self._buffer = memoryview(bytearray(_READ_BYTES))
        self._unpacker = msgpack.Unpacker(
            max_buffer_size=_MAX_MESSAGE_BYTES, max_array_len=_MAX_ITEMS, max_map_len=_MAX_ITEMS
        )
        self._exchanges: dict[int, Exchange] = {}
        self._to_cancel: deque[Exchange] = deque()
        self._last_id = 0
        self._lock = threading.Lock()
        self._process = os.getpid()

    def close(self, reason: str = "the client was closed") -> None:
        self.closed = self.closed or reason
        if self._process == os.getpid():
            with suppress(OSError):  # wakes a thread that is waiting
                self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def check(self) -> None:
        """Comes before taking a lock, which a forked child may have inherited locked."""
        if self._process != os.getpid():
            raise Disconnected("a client does not survive a fork: connect in the child")
        if self.closed:
            raise Disconnected(f"the connection is closed: {self.closed}")

    def send(
        self,
        method: str,
        params: list[Any],
        *,
        encode: Callable[[Any], Any] | None = None,
        keep: object = None,
        descriptors: Sequence[int] = (),
    ) -> Exchange:
        self.check()
        with self._lock:
            exchange = Exchange(self._new_id(), keep)
            packer = pack([0, exchange.id, method, params], encode)
            self._transfer(self._start, exchange, packer.getbuffer(), descriptors)
        return exchange

    def receive(self, exchange: Exchange) -> tuple[str, Any]:
        """The request's next message. An error response is raised."""
        if not exchange.inbox:
            self.check()
            with self._lock:
                self._transfer(self._await, exchange)
        kind, body = exchange.inbox.popleft()
        if kind == "error":
            raise body
        return kind, body

    def result(self, exchange: Exchange) -> Any:
        kind, body = self.receive(exchange)
        if kind != "result":
            raise self.nonsense("a stream that was not asked for")
        return body

    def call(self, method: str, **args: Any) -> Any:
        return self.result(self.send(method, [args]))

    def abandon(self, exchange: Exchange) -> None:
        """Cancels a request and drops its messages. Safe in the garbage collector."""
        exchange.abandoned = True
        exchange.inbox.clear()
        if exchange.id not in self._exchanges or self.closed or self._process != os.getpid():
            return
        self._to_cancel.append(exchange)
        if self._lock.acquire(blocking=False):  # else the next request does it
            try:
                with suppress(Error):
                    self._transfer(self._cancel_abandoned)
            finally:
                self._lock.release()

    def read_head(self, value: Any) -> Head:
        if head := parse_head(value):
            return head
        raise self.nonsense("no tensor where one was due")

    def nonsense(self, what: str) -> ProtocolError:
        error = ProtocolError(f"the daemon sent {what}")
        self.close(str(error))
        return error

    def _new_id(self) -> int:
        while True:
            self._last_id = (self._last_id + 1) % (1 << 32)
            if self._last_id not in self._exchanges:
                return self._last_id

    def _transfer(self, action: Callable[..., None], *args: Any) -> None:
        """Gives the action its deadline. The lock is held."""
        try:
            action(math.inf if self.timeout is None else time.monotonic() + self.timeout, *args)
        except BaseException as cause:
            # Once another thread has closed the socket, polling it is a ValueError.
            lost = isinstance(cause, OSError) or (self.closed and isinstance(cause, ValueError))
            self.close(str(cause) or type(cause).__name__)
            if lost and not isinstance(cause, Error):
                raise Disconnected(f"lost the connection: {self.closed}") from cause
            raise

    def _start(
        self, deadline: float, exchange: Exchange, data: memoryview, descriptors: Sequence[int]
    ) -> None:
        self._cancel_abandoned(deadline)
        self._exchanges[exchange.id] = exchange
        self._write(data, deadline, descriptors)

    def _await(self, deadline: float, exchange: Exchange) -> None:
        while not exchange.inbox:
            self._wait(select.POLLIN, deadline)

    def _cancel_abandoned(self, deadline: float) -> None:
        """Reads them to their end, since the daemon drops a client that leaves output unread."""
        while self._to_cancel:
            victim, cancel = self._to_cancel.popleft(), Exchange(self._new_id(), None)
            self._exchanges[cancel.id] = cancel
            request = msgpack.packb([0, cancel.id, "cancel", [{"id": victim.id}]])
            self._write(memoryview(request), deadline, ())
            while victim.id in self._exchanges or cancel.id in self._exchanges:
                self._wait(select.POLLIN, deadline)

    def _write(self, data: memoryview, deadline: float, descriptors: Sequence[int]) -> None:
        while data:
            try:
                if descriptors:
                    sent = socket.send_fds(self._socket, [data], descriptors, socket.MSG_NOSIGNAL)
                else:
                    sent = self._socket.send(data, socket.MSG_NOSIGNAL)
                data, descriptors = data[sent:], ()
            except BlockingIOError:
                self._wait(select.POLLIN | select.POLLOUT, deadline)
            except ConnectionError:
                while True:  # to the daemon's reason, or to the end of its input; both raise
                    self._read()

    def _wait(self, events: int, deadline: float) -> None:
        """Reads what has come, also for a caller that waits to write."""
        self._poll.register(self._socket, events)
        if (left := deadline - time.monotonic()) <= 0:
            raise TimedOut(f"no reply within {self.timeout} s")
        for _, happened in self._poll.poll(1000 * min(left, _MAX_POLL_SECONDS)):
            if happened & ~select.POLLOUT:
                self._read()

    def _read(self) -> None:
        if not (size := self._socket.recv_into(self._buffer)):
            raise Disconnected("the daemon closed the connection")
        try:
            self._unpacker.feed(self._buffer[:size])
            messages = list(self._unpacker)
        except (ValueError, TypeError, msgpack.UnpackException) as cause:
            raise self.nonsense(f"malformed MessagePack: {cause!r}") from cause
        for message in messages:
            self._route(message)

    def _route(self, message: Any) -> None:
        match message:
            case [1, int(request_id), None, result]:
                self._deliver(request_id, "result", result)
            case [1, int(request_id), [str(code), str(text), *_], _]:
                self._deliver(request_id, "error", from_wire(code, text))
            case [2, "begin" | "chunk" as kind, [int(request_id), *body]]:
                self._deliver(request_id, kind, body)
            case [2, "fatal", [str(code), str(text), *_]]:
                raise from_wire(code, text)
            case [2, str(name), _] if name not in ("begin", "chunk", "fatal"):
                pass
            case _:
                raise self.nonsense("something other than MessagePack-RPC")

    def _deliver(self, request_id: int, kind: str, body: Any) -> None:
        if not (exchange := self._exchanges.get(request_id)):
            raise self.nonsense(f"an answer to the request {request_id}, which is not in flight")
        if kind in ("result", "error"):
            del self._exchanges[request_id]
            exchange.keep = None
        if not exchange.abandoned:
            exchange.inbox.append((kind, body))
