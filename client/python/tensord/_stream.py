"""A result that arrives in chunks."""

from contextlib import suppress

import numpy as np

from ._blocking import block
from ._connection import Connection, Exchange
from ._errors import Error
from ._tensors import Array, Head, bytes_of, parse_head


async def read_begin(connection: Connection, exchange: Exchange) -> Head:
    match await connection.receive(exchange):
        case "begin", [head, *_]:
            return connection.read_head(head)
    raise connection.nonsense("no `begin` for a stream")


async def _read_chunk(connection: Connection, exchange: Exchange, head: Head) -> bytes | None:
    """None at the end."""
    match await connection.receive(exchange):
        case "chunk", [exchange.consumed, bytes(chunk), *_] if (
            exchange.consumed + len(chunk) <= head.nbytes
        ):
            exchange.consumed += len(chunk)
            return chunk
        case "result", last if exchange.consumed == head.nbytes and parse_head(last) == head:
            return None
        case "overflow", error:
            raise error
    raise connection.nonsense("a stream that is not its result")


async def collect(connection: Connection, exchange: Exchange) -> Array:
    """The whole of a streamed result."""
    head = await read_begin(connection, exchange)
    try:
        result = np.empty(head.shape, head.dtype)
        room = bytes_of(result)
        while (chunk := await _read_chunk(connection, exchange, head)) is not None:
            room[exchange.consumed - len(chunk) : exchange.consumed] = chunk
    except MemoryError:
        connection.watch(exchange, connection, head.nbytes)
        connection.abandon(exchange)
        await connection.settle()
        raise
    return result


class AsyncStream:
    """Iterates over a result's elements in row-major order, as flat read-only arrays.

    Closing it early, or dropping it, cancels the rest.
    """

    def __init__(self, connection: Connection, exchange: Exchange, head: Head, owner: object):
        self.dtype, self.shape = head.dtype, head.shape
        self._connection, self._exchange, self._head = connection, exchange, head
        self._owner = owner  # which closes the connection when it is dropped
        self._split_element, self._ended = b"", False
        connection.watch(exchange, self, head.nbytes)

    def __aiter__(self) -> "AsyncStream":
        return self

    async def __anext__(self) -> Array:
        if self._ended:
            raise StopAsyncIteration
        self._ended = True  # unless a chunk comes
        if (chunk := await _read_chunk(self._connection, self._exchange, self._head)) is None:
            raise StopAsyncIteration
        self._ended = False
        data = self._split_element + chunk
        count = len(data) // self.dtype.itemsize
        self._split_element = data[count * self.dtype.itemsize :]
        return np.frombuffer(data, self.dtype, count)

    async def close(self) -> None:
        self._ended = True
        self._connection.abandon(self._exchange)
        self._exchange.inbox.clear()
        with suppress(Error):
            await self._connection.settle()

    async def __aenter__(self) -> "AsyncStream":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Stream:
    """Iterates as an AsyncStream does, and blocks."""

    def __init__(self, stream: AsyncStream) -> None:
        self.dtype, self.shape = stream.dtype, stream.shape
        self._stream = stream

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> Array:
        try:
            return block(anext(self._stream))
        except StopAsyncIteration:
            raise StopIteration from None

    def close(self) -> None:
        block(self._stream.close())

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
