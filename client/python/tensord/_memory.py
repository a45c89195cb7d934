"""Memory that the daemon maps too.

An array keeps its block alive, and the block its mapping, so an array outlasts its client. A region
whose arrays are all gone is kept for a while as a spare, since fresh pages cost more than most
operators. No Python code runs when an array is freed: a Ctrl-C there would be swallowed.
"""

import ctypes
import enum
import fcntl
import mmap
import os
import threading
import time
import weakref
from collections import deque
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ._connection import Connection
from ._errors import Overloaded, TooLarge
from ._tensors import Array, address_of, align, is_native

# Some builds of Python lack these names, and os.memfd_create.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING, _F_ADD_SEALS, _F_SEAL_SHRINK = 1, 2, 1033, 2
_MAP_FIXED, _MAP_POPULATE = 0x10, 0x8000
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]

_MAX_REGION_BYTES = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2
_MIN_PACKED_BYTES = 4 << 20
_MAX_HEADROOM_BYTES = 64 << 20  # for a run of growing tensors, such as a decoder's cache
_MAX_SPARE_BYTES = 512 << 20
IDLE_SPARE_BYTES = 32 << 20  # what stays of the spares that have not been used for a while
_IDLE_SECONDS = 2

_lock = threading.RLock()  # for all clients' regions, so that a fork finds them consistent
_memories: set["SharedMemory"] = set()


class Use(enum.Enum):
    EXPLICIT = enum.auto()  # the caller asked for shared memory
    RESULT = enum.auto()  # the caller takes it for an ordinary array
    STAGING = enum.auto()  # it lasts for one request


# Of a connection's 64 regions, staging always finds some. Explicit arrays are packed into the rest.
_MAX_REGIONS = {Use.EXPLICIT: 48, Use.RESULT: 48, Use.STAGING: 56}


class Region:
    """A memfd and its mapping. Only the first `size` bytes have pages, and it can `grow`."""

    def __init__(self, size: int, capacity: int) -> None:
        self.size, self.capacity, self.use = size, capacity, Use.STAGING
        self.numbers: dict[Connection, int] = {}  # where it is attached
        self.borrowers: set[object] = set()  # the requests that write to it, or store from it
        self.used = 0  # up to the end of the last block
        self.blocks = 0
        self.taken_at = self.freed_at = 0.0
        self.is_packed = False
        self.is_inherited = False  # a forked child may still read its arrays
        self.is_private = False  # the daemon no longer sees what this process writes
        self.is_being_written = False  # no response has said that the daemon is done with it
        # mmap.mmap of the memfd would hold a descriptor for as long as an array lives. So it only
        # reserves the addresses, and unmaps them in the end.
        self.mapping = mmap.mmap(-1, capacity, mmap.MAP_PRIVATE)
        self.address = address_of(np.frombuffer(self.mapping, np.uint8))
        self.descriptor = _libc.memfd_create(b"tensord", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
        if self.descriptor < 0:
            raise _last_error()
        try:
            os.ftruncate(self.descriptor, capacity)
            fcntl.fcntl(self.descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK)
            # Whoever touches a page first pays for it, and that should not be the daemon's cgroup.
            self._map(mmap.MAP_SHARED | _MAP_POPULATE)
        except BaseException:
            os.close(self.descriptor)
            raise

    def grow(self, size: int) -> None:
        """Adds pages, and keeps those that it has."""
        start, self.size = self.size // mmap.PAGESIZE * mmap.PAGESIZE, size
        self._map(mmap.MAP_SHARED | _MAP_POPULATE, start)

    def shrink(self) -> None:
        """Frees the pages behind its last block, if they are most of it."""
        end = -(-self.used // mmap.PAGESIZE) * mmap.PAGESIZE
        if self.size > 2 * end and not self.is_private:
            self.mapping.madvise(mmap.MADV_REMOVE, end, self.size - end)
            self.size = end

    def note_attached(self, connection: Connection, result: Any) -> None:
        if not isinstance(result, dict) or not isinstance(number := result.get("region"), int):
            connection.nonsense("no region for an `attach`")
            return
        with _lock:
            self.numbers = {other: n for other, n in self.numbers.items() if not other.closed}
            if self.descriptor < 0 or self.numbers.setdefault(connection, number) != number:
                connection.defer("detach", region=number)  # another caller was faster

    def unshare_result(self) -> None:
        """Makes a result's pages copy-on-write, so that a fork treats it like any other array."""
        if self.blocks and self.use is Use.RESULT and not self.is_private:
            self._map(mmap.MAP_PRIVATE)
            self.is_private = True

    def release(self) -> None:
        """Ends the sharing. Its arrays stay valid, and out of reach of a request in flight."""
        if self.borrowers:  # MAP_POPULATE copies each page now, and not at its next write
            self._map(mmap.MAP_PRIVATE | _MAP_POPULATE)
            self.is_private = True
        self.unshare_result()
        descriptor, self.descriptor = self.descriptor, -1
        os.close(descriptor)
        for connection, number in self.numbers.items():
            connection.defer("detach", region=number)
        self.numbers = {}

    def _map(self, flags: int, start: int = 0) -> None:
        access, address = mmap.PROT_READ | mmap.PROT_WRITE, self.address + start
        length, flags = self.size - start, flags | _MAP_FIXED
        if _libc.mmap(address, length, access, flags, self.descriptor, start) != address:
            raise _last_error()


def _last_error() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class _Block:
    """The base of one array and all its views."""

    def __init__(self, region: Region, offset: int, size: int) -> None:
        self.mapping = region.mapping
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (region.address + offset, False),
        }


class Placed(NamedTuple):
    """An array in a region. The offset is that of its first element, in bytes."""

    array: Array
    region: Region
    offset: int

    async def attach(self, connection: Connection) -> int | None:
        """The region's number on a connection. None if the daemon has no room for it."""
        region = self.region
        if connection not in region.numbers and connection.is_local and region.descriptor >= 0:
            note = partial(region.note_attached, connection)
            exchange = await connection.send(
                "attach", [], holds=self, on_result=note, descriptor=region.descriptor
            )
            with suppress(Overloaded, TooLarge):
                await connection.result(exchange)
            connection.check()
        return region.numbers.get(connection)


class SharedMemory:
    """One client's regions. Each is attached to a connection when a request first needs it."""

    def __init__(self, idle_bytes: int) -> None:
        self._idle_bytes = idle_bytes
        self._regions: list[Region] = []  # replaced and never changed, so reading needs no lock
        self._blocks: dict[weakref.ref[_Block], Region] = {}
        self._freed: deque[weakref.ref[_Block]] = deque()

    @property
    def may_shrink(self) -> bool:
        """Whether `trim` could have work to do, now or once arrays are freed."""
        return sum(region.capacity for region in self._regions) > self._idle_bytes

    def allocate(self, size: int, use: Use) -> Placed | None:
        """So many unspecified bytes, or None if no memory can be shared."""
        if not 0 < size <= _MAX_REGION_BYTES:
            return None
        with _lock:
            self._collect()
            if region := self._spare_for(size, use) or self._packed_for(size, use):
                return self._take(region, size, use)
            if not (region_size := self._make_way(size, use)):
                return None
        headroom = 0 if use is Use.EXPLICIT else min(3 * region_size, _MAX_HEADROOM_BYTES)
        try:
            region = Region(region_size, region_size + headroom)  # slow, so others go on meanwhile
        except OSError:  # with no descriptor or memory to spare, the socket still works
            return None
        with _lock:
            region.is_packed = use is Use.EXPLICIT and len(self._regions) >= _MAX_REGIONS[use]
            self._regions = [*self._regions, region]
            _memories.add(self)
            return self._take(region, size, use)

    def locate(self, array: Array) -> Placed | None:
        """Where the daemon finds an array, if it does."""
        if array.base is None or not self._regions or not array.size or not is_native(array):
            return None
        address = address_of(array)
        for region in self._regions:
            if 0 <= (offset := address - region.address) < region.size:
                return None if region.is_private else Placed(array, region, offset)
        return None

    def trim(self, now: bool = False) -> None:
        """Releases the spares that have long been idle, but for a few; or, `now`, all of them.
        A small array that has long been kept in a large region is left with its own pages."""
        with _lock:
            self._collect()
            idle_seconds, staying_bytes = (0, 0) if now else (_IDLE_SECONDS, self._idle_bytes)
            long_ago = time.monotonic() - idle_seconds
            self._release_spares(long_ago, staying_bytes)
            for region in self._regions:
                if region.blocks and region.use is Use.RESULT and region.taken_at <= long_ago:
                    region.shrink()

    def close(self) -> None:
        with _lock:
            _memories.discard(self)
            for region in self._regions:
                self.release(region)
            self._blocks.clear()
            self._freed.clear()

    def _take(self, region: Region, size: int, use: Use) -> Placed:
        offset = align(region.used)
        region.use, region.used, region.taken_at = use, offset + size, time.monotonic()
        region.blocks += 1
        block = _Block(region, offset, size)
        self._blocks[weakref.ref(block, self._freed.append)] = region
        return Placed(np.asarray(block), region, offset)

    def _collect(self) -> None:
        if not self._freed:
            return
        now = time.monotonic()
        while self._freed:
            if not (region := self._blocks.pop(self._freed.popleft(), None)):
                continue
            region.blocks -= 1
            if not region.blocks:
                region.used, region.is_packed, region.freed_at = 0, False, now
                if region.is_inherited or region.is_being_written:
                    self.release(region)
        spare_bytes = sum(region.capacity for region in self._regions if not region.blocks)
        if spare_bytes > _MAX_SPARE_BYTES:
            self._release_spares(now, _MAX_SPARE_BYTES)

    def _spares(self) -> list[Region]:
        """The most recently used comes first."""
        spares = [region for region in self._regions if not region.blocks]
        return sorted(spares, key=lambda region: -region.freed_at)

    def _spare_for(self, size: int, use: Use) -> Region | None:
        if use is not Use.STAGING and len(self._regions) > _MAX_REGIONS[use]:
            return None  # an array that is kept would take the region from staging for good
        largest = max(2 * size, mmap.PAGESIZE)
        spares = [region for region in self._regions if not region.blocks and size <= region.size]
        if close := [region for region in spares if region.size <= largest]:
            return max(close, key=attrgetter("freed_at"))  # likeliest to be in cache
        if use is Use.EXPLICIT:
            return None
        roomy = [region for region in spares if region.size <= size + _MAX_HEADROOM_BYTES]
        return min(roomy, key=attrgetter("size")) if roomy else self._grown_spare(size)

    def _grown_spare(self, size: int) -> Region | None:
        spares = [region for region in self._spares() if region.size < size <= region.capacity]
        if not spares:
            return None
        region = max(spares, key=lambda region: region.size)
        try:
            region.grow(min(size + size // 8, region.capacity))  # it is likely to grow again
        except OSError:
            self.release(region)
            return None
        return region

    def _packed_for(self, size: int, use: Use) -> Region | None:
        for region in self._regions if use is Use.EXPLICIT else ():
            if region.is_packed and align(region.used) + size <= region.size:
                return region
        return None

    def _make_way(self, size: int, use: Use) -> int:
        """The size of a new region for so many bytes, or 0 if there may be none."""
        spares = self._spares()
        while spares and len(self._regions) >= _MAX_REGIONS[use]:
            self.release(spares.pop())
        if len(self._regions) < _MAX_REGIONS[use]:
            return size
        if use is not Use.EXPLICIT:
            return 0
        # Each doubles the total, so that a few hold any number of arrays.
        total = sum(region.size for region in self._regions if region.is_packed)
        return max(size, min(total, _MAX_REGION_BYTES), _MIN_PACKED_BYTES)

    def _release_spares(self, freed_by: float, staying_bytes: int) -> None:
        for region in self._spares():
            if region.capacity <= staying_bytes:
                staying_bytes -= region.capacity
            elif region.freed_at <= freed_by:
                self.release(region)

    def release(self, region: Region) -> None:
        with _lock:
            if region in self._regions:
                self._regions = [other for other in self._regions if other is not region]
                region.release()

    def _prepare_fork(self) -> None:
        self._collect()
        for region in self._regions:
            if region.blocks and region.use is not Use.STAGING:
                region.is_inherited = True
                if not region.is_being_written:
                    region.unshare_result()


def _before_fork() -> None:
    _lock.acquire()
    for memory in list(_memories):
        memory._prepare_fork()


def _after_fork_in_child() -> None:
    _lock.release()
    for memory in list(_memories):
        for region in memory._regions:
            region.borrowers.clear()  # they are the parent's
        memory.close()


os.register_at_fork(
    before=_before_fork, after_in_parent=_lock.release, after_in_child=_after_fork_in_child
)
