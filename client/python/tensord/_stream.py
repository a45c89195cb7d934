"""A result that arrives in chunks."""

import numpy as np

from ._connection import Connection, Exchange
from ._tensors import Array, bytes_of, parse_head


class Stream:
    """Iterates over a result's elements in row-major order, as flat read-only arrays.

    Closing it early, or dropping it, cancels the rest.
    """

    def __init__(self, connection: Connection, exchange: Exchange) -> None:
        self._connection, self._exchange = connection, exchange
        self._received, self._split_element, self._ended = 0, b"", False
        match connection.receive(exchange):
            case "begin", [head, *_]:
                self._head = connection.read_head(head)
            case _:
                raise connection.nonsense("no `begin` for a stream")
        self.dtype, self.shape = self._head.dtype, self._head.shape
        self._nbytes = self._head.nbytes

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> Array:
        if (chunk := self._next_chunk()) is None:
            raise StopIteration
        data = self._split_element + chunk
        count = len(data) // self.dtype.itemsize
        self._split_element = data[count * self.dtype.itemsize :]
        return np.frombuffer(data, self.dtype, count)

    def close(self) -> None:
        self._ended = True
        self._connection.abandon(self._exchange)

    __del__ = close

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _next_chunk(self) -> bytes | None:
        if self._ended:
            return None
        self._ended = True  # unless a chunk comes
        match self._connection.receive(self._exchange):
            case "chunk", [self._received, bytes(chunk), *_] if (
                len(chunk) <= self._nbytes - self._received
            ):
                self._received += len(chunk)
                self._ended = False
                return chunk
            case "result", head if (
                self._received == self._nbytes and parse_head(head) == self._head
            ):
                return None
        raise self._connection.nonsense("a stream that is not its result")


def collect(stream: Stream) -> Array:
    """The whole of a stream that has not been read from."""
    with stream:
        result = np.empty(stream.shape, stream.dtype)
        room, offset = bytes_of(result), 0
        while (chunk := stream._next_chunk()) is not None:
            room[offset : offset + len(chunk)] = chunk
            offset += len(chunk)
        return result
