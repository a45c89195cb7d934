"""A NumPy client for tensord.

with tensord.connect() as client:
    model = client.load("resnet50.onnx")
    outputs = model(pixels)
    y = client.pad(x, pads=1, mode="replicate")
"""

from . import capi as capi
from ._async_client import AsyncClient as AsyncClient
from ._async_client import connect_async as connect_async
from ._client import Client as Client
from ._client import connect as connect
from ._errors import Cancelled as Cancelled
from ._errors import DeadlineExceeded as DeadlineExceeded
from ._errors import Disconnected as Disconnected
from ._errors import Error as Error
from ._errors import InvalidArgument as InvalidArgument
from ._errors import NotFound as NotFound
from ._errors import Overloaded as Overloaded
from ._errors import ProtocolError as ProtocolError
from ._errors import ShuttingDown as ShuttingDown
from ._errors import TimedOut as TimedOut
from ._errors import TooLarge as TooLarge
from ._errors import Unauthenticated as Unauthenticated
from ._errors import UnknownMethod as UnknownMethod
from ._errors import Unsupported as Unsupported
from ._models import Model as Model
from ._models import Port as Port
from ._onnx_header import ModelMetadata as ModelMetadata
from ._operators import Step as Step
from ._patch import patch_onnxruntime as patch_onnxruntime
from ._pipeline import Pipeline as Pipeline
from ._session import InferenceSession as InferenceSession
from ._session import NodeArg as NodeArg
from ._session_types import ExecutionMode as ExecutionMode
from ._session_types import GraphOptimizationLevel as GraphOptimizationLevel
from ._session_types import IOBinding as IOBinding
from ._session_types import OrtValue as OrtValue
from ._session_types import RunOptions as RunOptions
from ._session_types import SessionOptions as SessionOptions
from ._session_types import disable_telemetry_events as disable_telemetry_events
from ._session_types import get_all_providers as get_all_providers
from ._session_types import get_available_providers as get_available_providers
from ._session_types import get_device as get_device
from ._session_types import preload_dlls as preload_dlls
from ._session_types import set_default_logger_severity as set_default_logger_severity
from ._session_types import set_default_logger_verbosity as set_default_logger_verbosity
from ._stream import AsyncStream as AsyncStream
from ._stream import Stream as Stream
from ._tensors import Head as Head
from ._tensors import Stored as Stored

__version__ = "0.1.0"
