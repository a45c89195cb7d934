"""A NumPy client for tensord.

with tensord.connect() as client:
    y = client.pad(x, pads=1, mode="replicate")
"""

from ._client import Client, Pipeline, connect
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
)
from ._stream import Stream
from ._tensors import Head, Step, Stored

__all__ = [
    "Cancelled",
    "Client",
    "DeadlineExceeded",
    "Disconnected",
    "Error",
    "Head",
    "InvalidArgument",
    "NotFound",
    "Overloaded",
    "Pipeline",
    "ProtocolError",
    "ShuttingDown",
    "Step",
    "Stored",
    "Stream",
    "TimedOut",
    "TooLarge",
    "Unauthenticated",
    "UnknownMethod",
    "connect",
]
