"""Tensors as the daemon describes them, and arrays as it takes them."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from ._errors import InvalidArgument

Array = NDArray[Any]

_CODES = ("<f4", "<f8", "<f2", "i1", "<i2", "<i4", "<i8", "u1", "<u2", "?")
DTYPES = {dtype.name: dtype for dtype in map(np.dtype, _CODES)}
_NAMES = {each: name for name, dtype in DTYPES.items() for each in (dtype, dtype.newbyteorder())}
WIRE_NAMES = {dtype: name for name, dtype in DTYPES.items()}  # little-endian only
_MAX_RANK, _MAX_COUNT = 8, 1 << 40
_MIN_SPAN_BYTES = 16 << 10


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

    @cached_property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Stored(Head):
    """A tensor in the daemon. As an argument, it means the same as its name."""

    name: str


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


def is_native(array: Array) -> bool:
    """Whether the daemon can read its elements where they lie, given their strides."""
    return array.flags.aligned and array.dtype in WIRE_NAMES


def is_dense(array: Array) -> bool:
    return array.flags.c_contiguous and is_native(array)


def element_strides(array: Array) -> list[int]:
    return [stride // array.itemsize for stride in array.strides]


def span_of(array: Array) -> tuple[Array, int] | None:
    """A view's memory from its lowest to its highest element, and its first element's byte offset.

    Copying that is far faster than gathering a transposed or mirrored view. None where gathering
    is better, or is the only way.
    """
    if array.flags.c_contiguous or array.nbytes < _MIN_SPAN_BYTES or not is_native(array):
        return None
    extents = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    size = sum(map(abs, extents)) + array.itemsize
    if size > 2 * array.nbytes:
        return None
    rising = array[tuple(slice(None, None, -1 if extent < 0 else 1) for extent in extents)]
    span = as_strided(rising, (size // array.itemsize,), (array.itemsize,))
    return span, -sum(extent for extent in extents if extent < 0)


def bytes_of(array: Array) -> memoryview:
    """The elements in row-major order: the array's own memory, if it is dense."""
    dense = np.asarray(array, DTYPES[dtype_name(array.dtype)], order="C")
    return dense.data.cast("B") if dense.size else memoryview(b"")


def address_of(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def align(offset: int) -> int:
    """Tensors that share a buffer start at multiples of 64 bytes."""
    return (offset + 63) & -64
