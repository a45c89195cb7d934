"""Memory that the daemon maps too.

An array keeps its block alive, and the block its region, so an array outlasts its client. A region
whose arrays are all gone is kept for the next, since fresh pages cost more than most operators.
"""

import ctypes
import fcntl
import mmap
import os
import threading
import weakref
from collections import deque
from dataclasses import dataclass

import numpy as np

from ._connection import Connection
from ._errors import Overloaded, TooLarge
from ._tensors import Array, address_of, is_packed

# Some builds of Python lack these names, and os.memfd_create.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING, _F_ADD_SEALS, _F_SEAL_SHRINK = 1, 2, 1033, 2
_libc = ctypes.CDLL(None, use_errno=True)

_ALIGNMENT = 64
_OWN_REGIONS = 48  # of a connection's 64; later arrays are packed into the rest
_LEAST_PACKED_BYTES = 4 << 20
_MAX_SPARE_BYTES = 512 << 20

Place = dict[str, int]  # `region` and `offset`, as they travel

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(before=_count_fork)


@dataclass(eq=False)
class _Region:
    number: int
    memory: Array
    address: int
    used: int = 0  # up to the end of the last block
    blocks: int = 0
    packed: bool = False
    forks: int = 0  # before its first block; a later child may still read its arrays


_Freed = deque[weakref.ref[_Region]]  # weak, or a closed client's last array would keep them all


class _Block:
    """The base of one array and all its views."""

    def __init__(self, region: _Region, offset: int, size: int, freed: _Freed) -> None:
        self.region, self.reference, self.freed = region, weakref.ref(region), freed
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (region.address + offset, False),
        }

    def __del__(self) -> None:
        self.freed.append(self.reference)  # no more than this is safe in the garbage collector


class SharedMemory:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._regions: list[_Region] = []  # least recently used first
        self._freed: _Freed = deque()
        self._lock = threading.Lock()

    def close(self) -> None:
        self._regions = []

    def allocate(self, size: int, *, may_pack: bool = False) -> tuple[Array, Place] | None:
        """So many unspecified bytes, or None if no memory can be shared."""
        self._connection.check()
        if not self._connection.is_local or size == 0:
            return None
        with self._lock:
            self._collect()
            region = self._own_region(size) or (self._packed_region(size) if may_pack else None)
            if not region:
                return None
            if not region.blocks:
                region.forks = _forks
            offset = _align(region.used)
            region.used = offset + size
            region.blocks += 1
            self._regions = [*(other for other in self._regions if other is not region), region]
        room = np.asarray(_Block(region, offset, size, self._freed))
        return room, {"region": region.number, "offset": offset}

    def locate(self, array: Array) -> Place | None:
        """Where the daemon finds an array, if it does."""
        if array.base is None or not self._regions or not is_packed(array):
            return None
        address = address_of(array)
        for region in reversed(self._regions):
            if 0 <= (offset := address - region.address) < region.memory.size:
                return {"region": region.number, "offset": offset}
        return None

    def _spares(self) -> list[_Region]:
        return [region for region in self._regions if not region.blocks]

    def _collect(self) -> None:
        while self._freed:
            if not (region := self._freed.popleft()()):
                continue
            region.blocks -= 1
            if not region.blocks:
                region.used, region.packed = 0, False
                if region.forks != _forks:
                    self._detach(region)
        spares = self._spares()
        while sum(region.memory.size for region in spares) > _MAX_SPARE_BYTES:
            self._detach(spares.pop(0))

    def _own_region(self, size: int) -> _Region | None:
        spares = self._spares()
        for region in reversed(spares):
            if size <= region.memory.size <= max(2 * size, mmap.PAGESIZE):
                return region
        while spares and len(self._regions) >= _OWN_REGIONS:
            self._detach(spares.pop(0))
        return self._attach(size) if len(self._regions) < _OWN_REGIONS else None

    def _packed_region(self, size: int) -> _Region | None:
        for region in self._regions:
            if region.packed and _align(region.used) + size <= region.memory.size:
                return region
        # Each doubles the total, so that a few hold any number of arrays.
        total = sum(region.memory.size for region in self._regions)
        if new := self._attach(max(size, total, _LEAST_PACKED_BYTES)):
            new.packed = True
        return new

    def _attach(self, size: int) -> _Region | None:
        descriptor = _libc.memfd_create(b"tensord", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        try:
            os.ftruncate(descriptor, size)
            fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK)
            memory = np.frombuffer(mmap.mmap(descriptor, size), np.uint8)
            exchange = self._connection.send("attach", [], descriptors=[descriptor])
            attached = self._connection.result(exchange)
        except (Overloaded, TooLarge):
            return None
        finally:
            os.close(descriptor)
        match attached:
            case {"region": int(number)}:
                return _Region(number, memory, address_of(memory))
        raise self._connection.nonsense("no region for an `attach`")

    def _detach(self, region: _Region) -> None:
        self._regions = [other for other in self._regions if other is not region]
        self._connection.call("detach", region=region.number)


def _align(offset: int) -> int:
    return -(-offset // _ALIGNMENT) * _ALIGNMENT
