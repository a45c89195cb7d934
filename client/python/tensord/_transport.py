"""Chooses how each tensor of a request travels, and how its result comes back."""

from typing import Any

import numpy as np

from ._connection import Connection, Exchange, pack
from ._errors import InvalidArgument, Overloaded, TooLarge
from ._memory import Place, SharedMemory
from ._stream import Stream, collect
from ._tensors import DTYPES, Array, Head, as_array, bytes_of, describe, dtype_name

# From here on, a copy through shared memory beats the socket.
_BIG_BYTES = 128 << 10
_MAX_SIZES = 4096


class Transport:
    """What a client's requests share."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.memory = SharedMemory(connection)
        # The bytes of earlier results, by the hash of their call without its elements. They save
        # a dry run, but are only a guess, since a stored input may have been replaced.
        self.sizes: dict[int, int] = {}


def arrays_in(args: dict[str, Any]) -> list[Array]:
    return [value for value in args.values() if isinstance(value, np.ndarray)]


class Request:
    """One call of an operator, `run`, `get` or `put`. `inputs` are the arrays in `args`."""

    def __init__(
        self,
        transport: Transport,
        method: str,
        args: dict[str, Any],
        inputs: list[Array],
        options: dict[str, Any],
    ) -> None:
        self._connection, self._memory = transport.connection, transport.memory
        self._sizes = transport.sizes
        self._method, self._args, self._inputs, self._options = method, args, inputs, options

    def dry_run(self) -> Head:
        params = [self._args, self._options | {"dry_run": True}]
        exchange = self._connection.send(self._method, params, encode=_encode_head)
        return self._connection.read_head(self._connection.result(exchange))

    def head(self, keep: object = None, **options: Any) -> Head:
        """Runs a request whose elements go elsewhere."""
        return self._connection.read_head(self._connection.result(self._send(options, keep)))

    def stream(self) -> Stream:
        return Stream(self._connection, self._send({"stream": True}, None))

    def array(self) -> Array:
        outline = hash(pack([self._method, self._args], _encode_head).bytes())
        size = self._sizes.get(outline)
        if size is None and self._connection.is_local and self._may_be_big():
            size = self.dry_run().nbytes
        result = None if size is None else self._guessing(size)
        if result is None:
            result = collect(self.stream())
        if len(self._sizes) >= _MAX_SIZES:
            self._sizes.clear()
        self._sizes[outline] = result.nbytes
        return result

    def into(self, out: Any) -> None:
        target = as_array(out)
        if not target.flags.writeable or (target.base is None and target is not out):
            raise InvalidArgument("out: expected an array that can be written to")
        if (place := self._memory.locate(target)) and not self._reads(target):
            _check_fit(self._write(target, place), target)
        else:
            result = self.array()
            _check_fit(result, target)
            target[...] = result

    def _may_be_big(self) -> bool:
        return not self._inputs or sum(x.nbytes for x in self._inputs) >= _BIG_BYTES

    def _guessing(self, size: int) -> Array | None:
        """The result, whatever its size. None if the guess is of no use; nothing was done then."""
        try:
            return self._inline() if size < _BIG_BYTES else self._shared(size)
        except (InvalidArgument, Overloaded, TooLarge):
            if self._connection.closed:
                raise
            return None

    def _shared(self, size: int) -> Array | None:
        if not (shared := self._memory.allocate(size)):
            return None
        room, place = shared
        written = self._write(room, place)
        if written.nbytes > size:
            raise self._connection.nonsense("a result that is longer than its `out`")
        return np.ndarray(written.shape, written.dtype, room)

    def _inline(self) -> Array:
        result = self._connection.result(self._send({}, None))
        head, data = self._connection.read_head(result), result.get("data")
        if not isinstance(data, bytes) or len(data) != head.nbytes:
            raise self._connection.nonsense("a tensor without its elements")
        return np.ndarray(head.shape, head.dtype, data).copy()

    def _write(self, target: Array, place: Place) -> Head:
        return self.head(target, out=place | {"size": target.nbytes})

    def _reads(self, target: Array) -> bool:
        return any(np.may_share_memory(target, x) for x in self._inputs)

    def _send(self, options: dict[str, Any], keep: object) -> Exchange:
        kept = [keep, self._inputs]
        tensors: dict[int, dict[str, Any]] = {}
        for x in self._inputs:
            if id(x) not in tensors:
                tensors[id(x)] = describe(x) | self._elements(x, kept)

        def encode(value: Any) -> dict[str, Any]:
            if isinstance(value, Head):
                raise InvalidArgument("a Head has no elements, so it serves only in a dry run")
            return tensors.get(id(value)) or _encode_head(value)

        params = [self._args, self._options | options]
        return self._connection.send(self._method, params, encode=encode, keep=kept)

    def _elements(self, x: Array, kept: list[object]) -> dict[str, Any]:
        if place := self._memory.locate(x):
            return place
        if x.nbytes >= _BIG_BYTES and (shared := self._memory.allocate(x.nbytes)):
            room, place = shared
            np.ndarray(x.shape, DTYPES[dtype_name(x.dtype)], room)[...] = x
            kept.append(room)
            return place
        return {"data": bytes_of(x)}


def _encode_head(value: Any) -> dict[str, Any]:
    if isinstance(value, (np.ndarray, Head)):
        return describe(value)
    raise InvalidArgument(f"cannot send {value!r:.80}")


def _check_fit(result: Array | Head, out: Array) -> None:
    if describe(result) != describe(out):
        raise InvalidArgument(
            f"out: the result is {result.dtype} {result.shape}, got {out.dtype} {out.shape}"
        )
