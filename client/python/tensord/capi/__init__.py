"""What programs look for under `onnxruntime.capi`, for `import tensord as ort`."""

from . import onnxruntime_pybind11_state as onnxruntime_pybind11_state
