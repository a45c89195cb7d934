"""Chooses how each tensor of a request travels, and how its results come back."""

from asyncio import CancelledError
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ._connection import Connection, Exchange, T, pack
from ._errors import Error, InvalidArgument, Overloaded, TooLarge, Unsupported
from ._memory import Placed, Region, Use
from ._stream import AsyncStream, collect, read_begin
from ._tensors import (
    DTYPES,
    Array,
    Head,
    align,
    as_array,
    bytes_of,
    describe,
    dtype_name,
    element_strides,
    is_dense,
    span_of,
)
from ._transport import Transport

# From here on, a copy through shared memory beats the socket.
BIG_BYTES = 128 << 10
_MAX_SIZES = 4096
_UNKNOWN = -1  # the size of results whose shapes only values tell

ONLY = ""  # the key of the result of a call that gives one tensor and no map


@dataclass
class Call:
    """A method with tensors in its arguments or its result."""

    method: str
    args: dict[str, Any]
    arrays: list[Array] = field(default_factory=list)  # those in `args`
    gives_map: bool = False
    stores: bool = False
    uses_private_name: bool = False


class Request:
    """One call with its options. Each public method performs it, with retries, in its own way."""

    def __init__(self, transport: Transport, call: Call, options: dict[str, Any]) -> None:
        self._transport, self._memory = transport, transport.memory
        self._call, self._options = call, options
        self._reads_explicit_memory = self._writes_in_place = False
        self._exchange: Exchange | None = None
        self._borrowed: set[Region] = set()

    @property
    def profile(self) -> list[dict[str, Any]]:
        return self._exchange.profile if self._exchange else []

    async def heads(self) -> dict[str, Head]:
        """Makes a dry run."""
        return await self._perform(self._dry_run)

    async def result(self, read: Callable[[Connection, Any], T]) -> T:
        """For a request that brings back no elements. `read` checks what it does bring."""

        async def action(connection: Connection) -> T:
            return read(connection, await self._result(connection, {}))

        return await self._perform(action)

    async def stream(self) -> AsyncStream:
        async def action(connection: Connection) -> AsyncStream:
            exchange = await self._send(connection, {"stream": True})
            head = await read_begin(connection, exchange)
            return AsyncStream(connection, exchange, head, self._transport)

        stream = await self._perform(action)
        self._transport.start_upkeep()
        return stream

    async def arrays(self) -> dict[str, Array]:
        return await self._perform(self._arrays)

    async def into(self, outs: Mapping[str, Any] | list[Any]) -> dict[str, Any]:
        """Fills arrays that are given by name, or in the results' order. Returns them by name."""
        given = list(outs.values() if isinstance(outs, Mapping) else outs)
        targets = [_writable(out) for out in given]

        def check(results: Mapping[str, Array | Head]) -> list[str]:
            names = list(outs if isinstance(outs, Mapping) else results)
            if len(targets) != len(results) or set(names) != results.keys():
                raise InvalidArgument(f"out: expected an array for each of {list(results)}")
            for name, target in zip(names, targets, strict=True):
                _check_fit(results[name], target)
            return names

        async def action(connection: Connection) -> list[str]:
            if self._call.stores:  # afterwards it would be too late to refuse
                check(await self._dry_run(connection))
            elif len(targets) == 1 and (written := await self._in_place(connection, targets[0])):
                return check({name: connection.read_head(part) for name, part in written.items()})
            results = await self._arrays(connection)
            for name, target in zip(names := check(results), targets, strict=True):
                target[...] = results[name]
            return names

        return dict(zip(await self._perform(action), given, strict=True))

    def _perform(self, action: Callable[[Connection], Awaitable[T]]) -> Awaitable[T]:
        stateless = not self._call.stores and not self._call.uses_private_name
        attempt = partial(self._attempt, action)
        return self._transport.perform(attempt, stateless=stateless, may_repeat=self._may_repeat)

    async def _attempt(self, action: Callable[[Connection], Awaitable[T]], to: Connection) -> T:
        """However it ends, the daemon then neither writes to `out` nor stores from an input."""
        try:
            return await action(to)
        except BaseException as cause:
            if self._borrowed and not await self._has_ended(to, cause):
                for region in self._borrowed:
                    self._memory.release(region)
            raise
        finally:
            while self._borrowed:
                self._borrowed.pop().borrowers.discard(self)

    async def _has_ended(self, connection: Connection, cause: BaseException) -> bool:
        if not self._exchange:  # Ctrl-C may have come just after the last byte was sent
            return isinstance(cause, (Error, CancelledError))
        await connection.await_cancellation(self._exchange)
        return self._exchange.ended and (connection.closed_by_daemon or not connection.closed)

    def _borrow(self, region: Region) -> None:
        self._borrowed.add(region)
        region.borrowers.add(self)

    def _may_repeat(self, connection: Connection) -> bool:
        """Memory that the client chose by itself is no obstacle: each attempt has its own."""
        if self._writes_in_place and connection.closed and not connection.closed_by_daemon:
            return False
        shares = self._reads_explicit_memory or self._writes_in_place
        return self._transport.settings.retry_shared or not shares

    # Results.

    def _parts(self, connection: Connection, result: Any) -> dict[str, Any]:
        return connection.read_map(result) if self._call.gives_map else {ONLY: result}

    async def _dry_run(self, connection: Connection) -> dict[str, Head]:
        options = self._options | {"dry_run": True, "profile": None}
        params = [self._call.args, options]
        exchange = await connection.send(self._call.method, params, encode=_encode_head)
        parts = self._parts(connection, await connection.result(exchange))
        return {name: connection.read_head(part) for name, part in parts.items()}

    async def _measure(self, connection: Connection) -> int:
        try:
            return _total_bytes((await self._dry_run(connection)).values())
        except Unsupported:  # if that has another cause, the call itself will say so
            return _UNKNOWN

    async def _arrays(self, connection: Connection) -> dict[str, Array]:
        call, sizes, last_sizes = self._call, self._transport.sizes, self._transport.last_sizes
        if call.gives_map and not connection.is_local:
            return await self._inline(connection)
        outline = hash(bytes(pack([call.method, call.args], _encode_outline)))
        model = call.args["model"] if call.method == "infer" else ""
        recent, input_bytes = last_sizes.get(model, ()), sum(x.nbytes for x in call.arrays)
        size = sizes.get(outline, _extrapolate(recent, input_bytes))
        if size is None and connection.is_local and self._may_be_big():
            size = await self._measure(connection)
        results = None if size is None else await self._guessing(connection, size)
        if results is None:
            exchange = await self._send(connection, {"stream": True})
            results = {ONLY: await collect(connection, exchange)}
        if len(sizes) >= _MAX_SIZES:
            sizes.clear()
            last_sizes.clear()
        size = sizes[outline] = size if size == _UNKNOWN else _total_bytes(results.values())
        if model and size != _UNKNOWN:
            last_sizes[model] = (*recent[-1:], (input_bytes, size))
        return results

    def _may_be_big(self) -> bool:
        arrays = self._call.arrays
        return self._call.gives_map or not arrays or sum(x.nbytes for x in arrays) >= BIG_BYTES

    async def _guessing(self, connection: Connection, size: int) -> dict[str, Array] | None:
        """The results, whatever their size. None if nothing was done, and a stream must serve."""
        try:
            return await self._sized(connection, size)
        except (InvalidArgument, Overloaded, TooLarge):
            if connection.closed:
                raise
            if not self._call.gives_map:
                return None
            if (true_size := await self._measure(connection)) == size:
                raise
        return await self._sized(connection, true_size)

    async def _sized(self, connection: Connection, size: int) -> dict[str, Array] | None:
        if size == _UNKNOWN and not self._call.gives_map:
            return None
        if size < BIG_BYTES:
            return await self._inline(connection)
        for use in (Use.RESULT, Use.STAGING):  # staging, if the caller keeps too many results
            if room := await allocate(self._transport, connection, size, use):
                return await self._shared(connection, *room)
        return await self._inline(connection) if self._call.gives_map else None

    async def _inline(self, connection: Connection) -> dict[str, Array]:
        return read_inline(connection, self._parts(connection, await self._result(connection, {})))

    async def _shared(self, connection: Connection, room: Placed, number: int) -> dict[str, Array]:
        room.region.is_being_written = True
        try:
            parts = await self._write(connection, room, number)
        except Error:
            room.region.is_being_written = bool(connection.closed)
            raise
        room.region.is_being_written = False
        results, offset = {}, 0
        heads = {name: connection.read_head(part) for name, part in parts.items()}
        counts = Counter(head.nbytes for head in heads.values())
        for name, head in heads.items():
            if offset + head.nbytes > room.array.size and head.nbytes:
                raise connection.nonsense("a result that is longer than its `out`")
            view = np.ndarray(head.shape, head.dtype, room.array, offset if head.nbytes else 0)
            # A small result is copied, so that holding it does not hold the big ones. But many of
            # one size are a decoder's cache, which goes back in with the next call.
            is_view = (
                room.region.use is Use.RESULT and head.nbytes * counts[head.nbytes] >= BIG_BYTES
            )
            results[name] = view if is_view else view.copy()
            offset = align(offset + head.nbytes)
        return results

    async def _in_place(self, connection: Connection, target: Array) -> dict[str, Any] | None:
        """None if the daemon cannot write there."""
        if not is_dense(target) or not (room := self._memory.locate(target)):
            return None
        if any(np.may_share_memory(target, x) for x in self._call.arrays):
            return None
        if (number := await room.attach(connection)) is None:
            return None
        self._writes_in_place = True
        self._borrow(room.region)
        parts = await self._write(connection, room, number)
        return None if room.region.is_private else parts  # then the result is not in `target`

    async def _write(self, connection: Connection, room: Placed, number: int) -> dict[str, Any]:
        out = {"region": number, "offset": room.offset, "size": room.array.nbytes}
        return self._parts(connection, await self._result(connection, {"out": out}, room))

    # Inputs.

    async def _result(
        self, connection: Connection, options: dict[str, Any], room: Placed | None = None
    ) -> Any:
        return await connection.result(await self._send(connection, options, room))

    async def _send(
        self, connection: Connection, options: dict[str, Any], room: Placed | None = None
    ) -> Exchange:
        tensors, staging = await self._tensors(connection)

        def encode(value: Any) -> dict[str, Any]:
            if isinstance(value, Head):
                raise InvalidArgument("a Head has no elements, so it serves only in a dry run")
            return tensors.get(id(value)) or _encode_head(value)

        call = self._call
        params = [call.args, self._options | options]
        holds, self._exchange = (room, staging, call.arrays), None
        self._exchange = await connection.send(call.method, params, encode=encode, holds=holds)
        return self._exchange

    async def _tensors(self, connection: Connection) -> tuple[dict[int, dict[str, Any]], object]:
        """Each array as it travels, by its id, and the memory that copies were made in."""
        tensors: dict[int, dict[str, Any]] = {}
        copies: list[tuple[dict[str, Any], Array]] = []
        for x in self._call.arrays:
            if id(x) in tensors:
                continue
            tensor = tensors[id(x)] = describe(x)
            if place := self._memory.locate(x):
                self._reads_explicit_memory |= place.region.use is Use.EXPLICIT
            if place and (number := await place.attach(connection)) is not None:
                tensor.update(region=number, offset=place.offset)
                if self._call.stores:
                    self._borrow(place.region)
                if not x.flags.c_contiguous:
                    tensor["strides"] = element_strides(x)
            elif span := span_of(x):
                tensor.update(strides=element_strides(x), offset=span[1])
                copies.append((tensor, span[0]))
            else:
                copies.append((tensor, x))
        return tensors, await self._copy(connection, copies)

    async def _copy(
        self, connection: Connection, copies: list[tuple[dict[str, Any], Array]]
    ) -> object:
        """Completes the tensors with their elements: all in one staging block, or all inline."""
        size = _total_bytes(x for _, x in copies)
        staging, offset = None, 0
        if size >= BIG_BYTES:
            staging = await allocate(self._transport, connection, size, Use.STAGING)
        if staging and self._call.stores:
            self._borrow(staging[0].region)
        for tensor, x in copies:
            if staging and x.size:
                room, number = staging
                np.ndarray(x.shape, DTYPES[dtype_name(x.dtype)], room.array, offset)[...] = x
                tensor.update(region=number, offset=room.offset + offset + tensor.get("offset", 0))
                offset = align(offset + x.nbytes)
            else:
                tensor["data"] = bytes_of(x)
        return staging


def read_inline(connection: Connection, parts: dict[str, Any]) -> dict[str, Array]:
    results = {}
    for name, part in parts.items():
        head, data = connection.read_head(part), part.get("data")
        if type(data) is not bytes or len(data) != head.nbytes:
            raise connection.nonsense("a tensor without its elements")
        results[name] = np.ndarray(head.shape, head.dtype, bytearray(data))
    return results


async def allocate(
    transport: Transport, connection: Connection, size: int, use: Use
) -> tuple[Placed, int] | None:
    """Bytes that the daemon has mapped, and their region's number."""
    if not connection.is_local or not (room := transport.memory.allocate(size, use)):
        return None
    transport.start_upkeep()
    number = await room.attach(connection)
    return None if number is None else (room, number)


def _extrapolate(recent: tuple[tuple[int, int], ...], input_bytes: int) -> int | None:
    """Room for a model's results, if the last two were in proportion to their inputs. A good guess
    saves the dry run that each new length would take."""
    if len(recent) < 2:
        return None
    (first_inputs, first), (inputs, last) = recent
    if abs(first * inputs - last * first_inputs) * 16 > last * first_inputs:
        return None
    if not 0 < input_bytes <= 64 * inputs:
        return None
    # Too little room is refused at once, whereas big results would come through the socket.
    return max(last * input_bytes * 17 // (16 * inputs), min(last, BIG_BYTES))


def _total_bytes(tensors: Iterable[Array | Head]) -> int:
    size = 0
    for tensor in tensors:
        size = align(size) + tensor.nbytes
    return size


def _encode_head(value: Any) -> dict[str, Any]:
    if isinstance(value, (np.ndarray, Head)):
        return describe(value)
    raise InvalidArgument(f"cannot send {value!r:.80}")


def _encode_outline(value: Any) -> Any:
    return (value.dtype.num, value.shape) if type(value) is np.ndarray else _encode_head(value)


def _writable(out: Any) -> Array:
    target = as_array(out)
    if not target.flags.writeable or (target.base is None and target is not out):
        raise InvalidArgument("out: expected an array that can be written to")
    return target


def _check_fit(result: Array | Head, out: Array) -> None:
    if describe(result) != describe(out):
        raise InvalidArgument(
            f"out: the result is {result.dtype} {result.shape}, got {out.dtype} {out.shape}"
        )
