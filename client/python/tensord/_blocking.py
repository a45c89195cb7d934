"""Waiting by blocking the thread."""

import math
import select
import socket
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial, wraps
from queue import Empty, SimpleQueue
from typing import Any, ParamSpec

import msgpack

from ._connection import Connection, Exchange, T
from ._errors import Disconnected

P = ParamSpec("P")

_MAX_WAIT_SECONDS = 3600
_RECHECK_SECONDS = 0.02


def block(task: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that waits only through this module, and so never suspends."""
    try:
        task.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("a blocking call was suspended")


def blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """The same function or method, with `block` around each call."""
    return wraps(function)(lambda *args, **keywords: block(function(*args, **keywords)))


class BlockingConnection(Connection):
    """Of the threads that wait, one reads for all, and the others sleep until it wakes them.

    An exception in a transfer, such as Ctrl-C, closes the connection, since a message may be cut.
    """

    def __init__(self, sock: socket.socket, timeout: float | None) -> None:
        super().__init__(sock, timeout)
        self._read_lock, self._write_lock = threading.Lock(), threading.Lock()
        self._readable = select.poll()
        self._readable.register(sock, select.POLLIN)
        self._packer = msgpack.Packer()
        self._followers: list[Callable[[], object]] = []

    async def _write(self, data: memoryview, descriptor: int | None) -> None:
        try:
            with self._write_lock:
                deadline = self._deadline()
                while data and not self.closed:
                    if sent := self._write_some(data, descriptor):
                        data, descriptor = data[sent:], None
                    else:
                        self._wait_for_room(deadline)
        except BaseException as cause:
            self._interrupt(cause)
            raise
        finally:
            if self.closed:
                self._release_socket()

    async def _wait(self, exchange: Exchange) -> None:
        try:
            deadline = self._deadline()
            if not self._lead(exchange, deadline):
                self._follow(exchange, deadline)
        except BaseException as cause:
            self._interrupt(cause)
            raise
        finally:
            self._wake_follower()
            if self.closed:
                self._release_socket()

    def call_alone(self, method: str, args: dict[str, Any]) -> Any:
        """A quicker `call`, for when no other thread reads from the connection."""
        exchange = Exchange(self._new_id(), None)
        data = self._packer.pack((0, exchange.id, method, (args,)))
        try:
            self._exchanges[exchange.id] = exchange
            block(self._write(memoryview(data), None))
            if self.timeout is not None:
                block(self._wait(exchange))
            while not exchange.ended:
                self._readable.poll()
                self._read_some()
        except BaseException as cause:
            self._interrupt(cause)
            raise
        kind, body = exchange.inbox[0]
        return body if kind == "result" else block(self.result(exchange))

    def _lead(self, exchange: Exchange, deadline: float) -> bool:
        """False if another thread is reading."""
        if not self._read_lock.acquire(blocking=False):
            return False
        try:
            while not exchange.is_ready:
                if self._readable.poll(1000 * self._seconds_to(deadline)):
                    self._read_some()
        finally:
            self._read_lock.release()
        return True

    def _follow(self, exchange: Exchange, deadline: float) -> None:
        wakeups: SimpleQueue[None] = SimpleQueue()
        wake = partial(wakeups.put, None)
        exchange.wakers.append(wake)
        self._followers.append(wake)
        try:
            while not exchange.is_ready and not self._lead(exchange, deadline):
                seconds = self._seconds_to(deadline)
                with suppress(Empty):
                    wakeups.get(timeout=seconds)
        finally:
            exchange.wakers.remove(wake)
            self._followers.remove(wake)

    def _wake_follower(self) -> None:
        """Has another waiting thread take over the reading."""
        for wake in self._followers[:1]:
            wake()

    def _wait_for_room(self, deadline: float) -> None:
        """Someone must read meanwhile, since the daemon stops reading while its output is full."""
        seconds, poll = self._seconds_to(deadline), select.poll()
        if not self._read_lock.acquire(blocking=False):
            poll.register(self._socket, select.POLLOUT)
            poll.poll(1000 * min(seconds, _RECHECK_SECONDS))  # the reader may finish first
            return
        try:
            poll.register(self._socket, select.POLLIN | select.POLLOUT)
            if any(events & ~select.POLLOUT for _, events in poll.poll(1000 * seconds)):
                self._read_some()
        finally:
            self._read_lock.release()
            self._wake_follower()

    def _deadline(self) -> float:
        return math.inf if self.timeout is None else time.monotonic() + self.timeout

    def _seconds_to(self, deadline: float) -> float:
        if (left := deadline - time.monotonic()) <= 0:
            raise self._time_out()
        return min(left, _MAX_WAIT_SECONDS)

    def _interrupt(self, cause: BaseException) -> None:
        self.close(Disconnected(f"a call was interrupted by {type(cause).__name__}"))

    def _release_socket(self) -> None:
        """Is left to any thread that still uses it, which could else poll a reused descriptor."""
        if self._read_lock.acquire(blocking=False):
            if self._write_lock.acquire(blocking=False):
                self._socket.close()
                self._write_lock.release()
            self._read_lock.release()


class BlockingRuntime:
    def connection(self, sock: socket.socket, timeout: float | None) -> Connection:
        return BlockingConnection(sock, timeout)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def offload(self, function: Callable[..., T], *args: Any) -> T:
        return function(*args)

    def spawn(self, task: Coroutine[Any, Any, None]) -> None:
        threading.Thread(target=block, args=[task], name="tensord", daemon=True).start()
