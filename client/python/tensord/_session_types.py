"""The names that programs use around an InferenceSession, for `import tensord as ort`.

A session takes ONNX Runtime's own objects in their place too.
"""

import ctypes
import enum
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ._errors import InvalidArgument, Unsupported
from ._tensors import Array, address_of

# Programs compare with this name to learn where their tensors are, and the daemon's are on the CPU.
PROVIDER = "CPUExecutionProvider"

# By their numbers in onnx.TensorProto.
_ONNX_TYPES = {
    1: "f4",
    2: "u1",
    3: "i1",
    4: "u2",
    5: "i2",
    6: "i4",
    7: "i8",
    9: "?",
    10: "f2",
    11: "f8",
}


def get_available_providers() -> list[str]:
    return [PROVIDER]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def no_effect(*arguments: Any, **keywords: Any) -> None:
    """Stands for a setting of ONNX Runtime's that is the daemon's business, or nobody's."""


disable_telemetry_events = set_default_logger_severity = no_effect
set_default_logger_verbosity = preload_dlls = no_effect


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(kw_only=True)
class _Entries:
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def _add(self, key: str, value: str) -> None:
        self._entries[key] = value

    def _get(self, key: str) -> str:
        return self._entries[key]


@dataclass
class SessionOptions(_Entries):
    """Any attribute may be set, but only the two for profiling have an effect."""

    enable_profiling: bool = False
    profile_file_prefix: str = "tensord_profile"
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: int = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: int = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""

    add_session_config_entry, get_session_config_entry = _Entries._add, _Entries._get
    add_free_dimension_override_by_name = add_free_dimension_override_by_denotation = no_effect


@dataclass
class RunOptions(_Entries):
    """Any attribute may be set. A run that starts while `terminate` is set raises Cancelled."""

    terminate: bool = False

    add_run_config_entry, get_run_config_entry = _Entries._add, _Entries._get


def _dtype_of(element_type: DTypeLike | int) -> np.dtype[Any]:
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if element_type not in _ONNX_TYPES:
        raise Unsupported(f"the daemon has no dtype for the ONNX element type {element_type}")
    return np.dtype(_ONNX_TYPES[element_type])


def _check_device(device_type: str) -> None:
    if device_type != "cpu":
        raise Unsupported(f"expected the device 'cpu', got {device_type!r}")


class OrtValue:
    """An array."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        _check_device(device_type)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.empty(shape, _dtype_of(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, tensor: Any) -> "OrtValue":
        return cls(np.from_dlpack(tensor))

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_ptr(self) -> int:
        return address_of(self._array)

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def update_inplace(self, np_arr: Array) -> None:
        self._array[...] = np_arr


def _array_at(address: int, element_type: DTypeLike | int, shape: Sequence[int]) -> Array:
    dtype = _dtype_of(element_type)
    size = math.prod(shape) * dtype.itemsize
    return np.ndarray(shape, dtype, memoryview((ctypes.c_char * size).from_address(address)))


class IOBinding:
    """The inputs and outputs of `run_with_iobinding`."""

    def __init__(self, session: object = None) -> None:
        self._wrap: Callable[[Array], Any] = OrtValue
        self._inputs: dict[str, Any] = {}
        self._targets: dict[str, Array | None] = {}
        self._results: list[Array] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self._inputs[name] = ortvalue.numpy() if isinstance(ortvalue, OrtValue) else ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _check_device(device_type)
        self._inputs[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _check_device(device_type)
        if buffer_ptr is None:
            self._targets[name] = None
        elif element_type is None or shape is None:
            raise InvalidArgument(f"{name}: a buffer needs an element_type and a shape")
        else:
            self._targets[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        self._targets[name] = ortvalue.numpy()

    def clear_binding_inputs(self) -> None:
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        self._targets, self._results = {}, []

    def get_outputs(self) -> list[Any]:
        return [self._wrap(result) for result in self._results]

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [result.copy() for result in self._results]

    synchronize_inputs = synchronize_outputs = no_effect

    def _run(self, run: Callable[[list[str], dict[str, Any]], list[Array]]) -> None:
        if not self._targets:
            raise InvalidArgument("no output is bound")
        self._results = run(list(self._targets), self._inputs)
        for i, (name, target) in enumerate(self._targets.items()):
            if target is None:
                continue
            result = self._results[i]
            if (target.dtype, target.shape) != (result.dtype, result.shape):
                raise InvalidArgument(
                    f"{name}: the output is {result.dtype} {result.shape}, "
                    f"but {target.dtype} {target.shape} is bound"
                )
            target[...] = result
            self._results[i] = target  # a program may keep this value, and read it after later runs


def admit_to_onnxruntime(session_type: type) -> None:
    """If ONNX Runtime has been imported, lets its `IOBinding(session)` take tensord's sessions."""
    ort = sys.modules.get("onnxruntime")
    if getattr(ort, "IOBinding", IOBinding) is not IOBinding:
        _admit(ort, session_type)


@cache
def _admit(ort: Any, session_type: type) -> None:
    def new(kind: type, session: object = None) -> Any:
        if not isinstance(session, session_type) and not hasattr(session, "_tensord"):
            return object.__new__(kind)
        binding = IOBinding(session)
        binding._wrap = ort.OrtValue.ortvalue_from_numpy
        return binding

    ort.IOBinding.__new__ = staticmethod(new)
