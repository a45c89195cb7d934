"""Chooses how each tensor of a request travels, and how its result comes back."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ._connection import Connection, Exchange
from ._errors import InvalidArgument
from ._memory import Place, SharedMemory
from ._stream import Stream, collect
from ._tensors import DTYPES, Array, Head, as_array, bytes_of, describe, dtype_name

# From here on, a copy through shared memory beats the socket.
_BIG_BYTES = 128 << 10


def arrays_in(args: dict[str, Any]) -> Iterator[Array]:
    return (value for value in args.values() if isinstance(value, np.ndarray))


class Request:
    """One call of an operator, `run`, `get` or `put`. `inputs` are the arrays in `args`."""

    def __init__(
        self,
        connection: Connection,
        memory: SharedMemory,
        method: str,
        args: dict[str, Any],
        inputs: list[Array],
        options: dict[str, Any],
    ) -> None:
        self._connection, self._memory = connection, memory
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
        may_be_big = not self._inputs or sum(x.nbytes for x in self._inputs) >= _BIG_BYTES
        if may_be_big and self._connection.is_local:
            head = self.dry_run()
            result = self._memory.allocate(head) if head.nbytes >= _BIG_BYTES else None
            # The two differ only if another client has just replaced a public tensor.
            if result is not None and (place := self._memory.locate(result)):
                written = self._write(result, place)
                return (
                    result if written == head else np.ndarray(written.shape, written.dtype, result)
                )
        return collect(self.stream())

    def into(self, out: Any) -> None:
        target = as_array(out)
        if not target.flags.writeable or (target.base is None and target is not out):
            raise InvalidArgument("out: expected an array that can be written to")
        if place := self._place_for(target):
            _check_fit(self._write(target, place), target)
        else:
            result = self.array()
            _check_fit(result, target)
            target[...] = result

    def _write(self, target: Array, place: Place) -> Head:
        return self.head(target, out=place.to_wire() | {"size": target.nbytes})

    def _place_for(self, target: Array) -> Place | None:
        place = self._memory.locate(target)
        return None if any(np.may_share_memory(target, x) for x in self._inputs) else place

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
        place = self._memory.locate(x)
        if not place and x.nbytes >= _BIG_BYTES:
            copy = self._memory.allocate(Head(DTYPES[dtype_name(x.dtype)], x.shape))
            if copy is not None:
                copy[...] = x
                kept.append(copy)
                place = self._memory.locate(copy)
        return place.to_wire() if place else {"data": bytes_of(x)}


def _encode_head(value: Any) -> dict[str, Any]:
    if isinstance(value, np.ndarray | Head):
        return describe(value)
    raise InvalidArgument(f"cannot send {value!r:.80}")


def _check_fit(result: Array | Head, out: Array) -> None:
    if describe(result) != describe(out):
        raise InvalidArgument(
            f"out: the result is {result.dtype} {result.shape}, got {out.dtype} {out.shape}"
        )
