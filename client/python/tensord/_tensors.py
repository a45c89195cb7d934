"""Tensors as the daemon describes them, and arrays as it takes them."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InvalidArgument

Array = NDArray[Any]

DTYPES = {dtype.name: dtype for dtype in map(np.dtype, ("<f4", "<f8", "u1", "<i8"))}
_NAMES = {each: name for name, dtype in DTYPES.items() for each in (dtype, dtype.newbyteorder())}
_WIRE_DTYPES = frozenset(DTYPES.values())
_MAX_RANK, _MAX_COUNT = 8, 1 << 40


def dtype_name(dtype: np.dtype[Any]) -> str:
    """The name on the wire, whatever the byte order."""
    if name := _NAMES.get(dtype):
        return name
    raise InvalidArgument(f"expected one of the dtypes {', '.join(DTYPES)}, got {dtype}")


@dataclass(frozen=True)
class Head:
    """A tensor without its elements: the result of a dry run, for which it may be an input too."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Stored(Head):
    """A tensor in the daemon. As an argument, it means the same as its name."""

    name: str


@dataclass(frozen=True)
class Step:
    """The result of a pipeline's step, for its later steps."""

    name: str
    pipeline: object = field(repr=False)


@lru_cache(maxsize=1024, typed=True)
def _head(dtype: str, *axes: Any) -> Head | None:
    whole = len(axes) <= _MAX_RANK and all(type(axis) is int and axis >= 0 for axis in axes)
    fits = whole and math.prod(filter(None, axes)) <= _MAX_COUNT
    return Head(DTYPES[dtype], axes) if fits else None


def parse_head(value: Any) -> Head | None:
    try:
        return _head(value["dtype"], *value["shape"]) if type(value["shape"]) is list else None
    except (KeyError, TypeError):
        return None


def describe(tensor: Array | Head) -> dict[str, Any]:
    return {"dtype": dtype_name(np.dtype(tensor.dtype)), "shape": tensor.shape}


def as_array(value: Any) -> Array:
    """A view where NumPy can make one."""
    only_dlpack = not hasattr(value, "__array__") and hasattr(value, "__dlpack__")
    array: Array = np.from_dlpack(value) if only_dlpack else np.asarray(value)
    dtype_name(array.dtype)
    return array


def is_packed(array: Array) -> bool:
    """Whether its memory is as the protocol lays elements out."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned and array.dtype in _WIRE_DTYPES


def bytes_of(array: Array) -> memoryview:
    """The elements as they travel: the array's own memory, if it is packed."""
    packed = np.asarray(array, DTYPES[dtype_name(array.dtype)], order="C")
    return packed.data.cast("B") if packed.size else memoryview(b"")


def address_of(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address
