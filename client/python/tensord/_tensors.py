"""Tensors as the daemon describes them, and arrays as it takes them."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InvalidArgument

Array = NDArray[Any]

DTYPES = {
    name: np.dtype(name).newbyteorder("<") for name in ("float32", "float64", "uint8", "int64")
}
_NAMES = {(dtype.kind, dtype.itemsize): name for name, dtype in DTYPES.items()}
_MAX_RANK, _MAX_COUNT = 8, 1 << 40


def dtype_name(dtype: np.dtype[Any]) -> str:
    """The name on the wire, whatever the byte order."""
    if name := _NAMES.get((dtype.kind, dtype.itemsize)):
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


def _is_shape(axes: list[Any]) -> bool:
    whole = len(axes) <= _MAX_RANK and all(type(axis) is int and axis >= 0 for axis in axes)
    return whole and math.prod(filter(None, axes)) <= _MAX_COUNT


def parse_head(value: Any) -> Head | None:
    match value:
        case {"dtype": str(dtype), "shape": list(shape)} if dtype in DTYPES and _is_shape(shape):
            return Head(DTYPES[dtype], tuple(shape))
    return None


def describe(tensor: Array | Head) -> dict[str, Any]:
    return {"dtype": dtype_name(np.dtype(tensor.dtype)), "shape": tensor.shape}


def as_array(value: Any) -> Array:
    """A view where NumPy can make one."""
    only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
    array: Array = np.from_dlpack(value) if only_dlpack else np.asarray(value)
    dtype_name(array.dtype)
    return array


def is_packed(array: Array) -> bool:
    """Whether its memory is as the protocol lays elements out."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned and array.dtype == DTYPES[dtype_name(array.dtype)]


def bytes_of(array: Array) -> memoryview:
    """The elements as they travel: the array's own memory, if it is packed."""
    packed = np.asarray(array, DTYPES[dtype_name(array.dtype)], order="C")
    return packed.reshape(-1).view(np.uint8).data


def address_of(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address
