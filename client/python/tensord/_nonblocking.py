"""Waiting in an asyncio loop."""

import asyncio
import socket
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from ._connection import Connection, Exchange, T
from ._errors import Error

_CANCELLATION_SECONDS = 1


class LoopConnection(Connection):
    """Messages are queued whole, so a task that is cancelled costs only its own request."""

    def __init__(self, sock: socket.socket, timeout: float | None, runtime: "LoopRuntime") -> None:
        super().__init__(sock, timeout)
        self._runtime, self._loop = runtime, asyncio.get_running_loop()
        self._unsent: deque[tuple[memoryview, int | None]] = deque()
        self._waiting = 0
        self._is_reading = self._is_writing = False

    async def _write(self, data: memoryview, descriptor: int | None) -> None:
        if asyncio.get_running_loop() is not self._loop:
            raise RuntimeError("an AsyncClient works only in the event loop that connected it")
        self._unsent.append((data, descriptor))
        if not self._is_writing:
            self._on_writable()

    async def _wait(self, exchange: Exchange) -> None:
        if exchange.is_ready:
            return
        in_time: asyncio.Future[bool] = self._loop.create_future()

        def wake(timed_out: bool = False) -> None:
            if not in_time.done() and (exchange.is_ready or timed_out):
                in_time.set_result(exchange.is_ready)

        timer = None if self.timeout is None else self._loop.call_later(self.timeout, wake, True)
        exchange.wakers.append(wake)
        self._waiting += 1
        self._start_reading()
        try:
            if not await in_time:
                raise self._time_out()
        except asyncio.CancelledError:
            if not exchange.abandoned:
                self.abandon(exchange)
                self._runtime.spawn(self.settle())
            raise
        finally:
            self._waiting -= 1
            exchange.wakers.remove(wake)
            if timer:
                timer.cancel()

    async def await_cancellation(self, exchange: Exchange) -> None:
        """Some frameworks cancel a task again at each `await`, which must not end this wait."""
        deadline = self._loop.time() + _CANCELLATION_SECONDS
        while exchange.abandoned and not exchange.ended and self._loop.time() < deadline:
            with suppress(asyncio.CancelledError, asyncio.TimeoutError, Error):
                await self.flush()
                await asyncio.wait_for(self._wait(exchange), deadline - self._loop.time())

    def _start_reading(self) -> None:
        if not self._is_reading and not self.closed:
            self._loop.add_reader(self._socket.fileno(), self._on_readable)
            self._is_reading = True

    def _on_readable(self) -> None:
        # Reading ahead of a stream's consumer would only fill its backlog.
        if not self._waiting and any(
            not stream.ended and not stream.abandoned for stream in self._streams
        ):
            self._loop.remove_reader(self._socket.fileno())
            self._is_reading = False
        else:
            self._read_some()

    def _on_writable(self) -> None:
        while self._unsent and (sent := self._write_some(*self._unsent[0])) and not self.closed:
            if rest := self._unsent.popleft()[0][sent:]:
                self._unsent.appendleft((rest, None))
        if self.closed or self._is_writing == bool(self._unsent):
            return
        self._is_writing = bool(self._unsent)
        if self._is_writing:
            self._loop.add_writer(self._socket.fileno(), self._on_writable)
        else:
            self._loop.remove_writer(self._socket.fileno())

    def _release_socket(self) -> None:
        self._unsent.clear()
        if not self._loop.is_closed():
            self._loop.remove_reader(self._socket.fileno())
            self._loop.remove_writer(self._socket.fileno())
        self._socket.close()


class LoopRuntime:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()  # the loop holds them only weakly

    def connection(self, sock: socket.socket, timeout: float | None) -> Connection:
        return LoopConnection(sock, timeout, self)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def offload(self, function: Callable[..., T], *args: Any) -> T:
        return await asyncio.to_thread(function, *args)

    def spawn(self, task: Coroutine[Any, Any, None]) -> None:
        running = asyncio.create_task(task)
        self._tasks.add(running)
        running.add_done_callback(self._tasks.discard)

    def cancel_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()
