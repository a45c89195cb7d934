"""A NumPy client for tensord.

with tensord.connect() as client:
    model = client.load("resnet50.onnx")
    outputs = model(pixels)
    y = client.pad(x, pads=1, mode="replicate")
"""

from ._async_client import AsyncClient, connect_async
from ._client import Client, connect
from ._errors import (
    Cancelled,
    DeadlineExceeded,
    Disconnected,
    Error,
    InvalidArgument,
    NotFound,
    Overloaded,
    ProtocolError,
    ShuttingDown,
    TimedOut,
    TooLarge,
    Unauthenticated,
    UnknownMethod,
    Unsupported,
)
from ._models import Model, Port
from ._onnx_header import ModelMetadata
from ._operators import Step
from ._pipeline import Pipeline
from ._session import InferenceSession, NodeArg
from ._session_types import (
    ExecutionMode,
    GraphOptimizationLevel,
    IOBinding,
    OrtValue,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from ._stream import AsyncStream, Stream
from ._tensors import Head, Stored

__version__ = "0.1.0"

__all__ = [
    "AsyncClient",
    "AsyncStream",
    "Cancelled",
    "Client",
    "DeadlineExceeded",
    "Disconnected",
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "Head",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "Model",
    "ModelMetadata",
    "NodeArg",
    "NotFound",
    "OrtValue",
    "Overloaded",
    "Pipeline",
    "Port",
    "ProtocolError",
    "RunOptions",
    "SessionOptions",
    "ShuttingDown",
    "Step",
    "Stored",
    "Stream",
    "TimedOut",
    "TooLarge",
    "Unauthenticated",
    "UnknownMethod",
    "Unsupported",
    "connect",
    "connect_async",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]
