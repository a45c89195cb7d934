"""The client that blocks."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _methods as methods
from ._blocking import BlockingRuntime, block
from ._models import OPTIONS, Model, ModelSource, infer_call
from ._operators import Operator, OperatorMethods, name_of
from ._pipeline import Pipeline
from ._request import Call
from ._stream import AsyncStream, Stream
from ._tensors import Array, Stored
from ._transport import Settings, Transport


def connect(
    address: str | None = None,
    *,
    token: str | None = None,
    token_file: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
    connect_timeout: float = Settings.connect_timeout,
    host_timeout: float = Settings.host_timeout,
    retries: int = 0,
    backoff: float = Settings.backoff,
    retry_shared: bool = False,
) -> "Client":
    """Connects to "unix:PATH" or "tcp:HOST:PORT". All times are in seconds.

    The default is $TENSORD_ADDRESS, else the user's own daemon, else the system's. On TCP, the
    token is `token`, the first line of `token_file`, $TENSORD_TOKEN, or that of the file
    $TENSORD_TOKEN_FILE. A wait of over `timeout` raises TimedOut and closes the connection, which
    is also lost when a TCP host acknowledges nothing for `host_timeout`.

    With `retries`, the client reconnects. It repeats a request that stores nothing and uses no
    private name up to so many times, after a wait that starts at `backoff` and doubles. One that
    uses arrays from `empty` is repeated only with `retry_shared`.
    """
    settings = Settings(
        address=address,
        token=token,
        token_file=token_file,
        timeout=timeout,
        connect_timeout=connect_timeout,
        host_timeout=host_timeout,
        retries=retries,
        backoff=backoff,
        retry_shared=retry_shared,
    )
    transport = Transport(settings, BlockingRuntime())
    return Client(transport, block(methods.start(transport)))


class BaseClient(OperatorMethods):
    """What the blocking and the asyncio client have in common."""

    def __init__(self, transport: Transport, operators: dict[str, Operator]) -> None:
        self._transport, self._operators = transport, operators

    def is_shared(self, array: Any) -> bool:
        """Whether an array travels without a copy."""
        return self._transport.memory.locate(np.asarray(array)) is not None

    def pipeline(self) -> Pipeline:
        return Pipeline(self._operators, self._compute)

    def get(self, name: str | Stored, **options: Any) -> Any:
        return self._compute(methods.get_call(name), None, **options)

    def infer(
        self,
        model: Model | str,
        inputs: Mapping[str, Any],
        outputs: Iterable[str] | None = None,
        **options: Any,
    ) -> Any:
        """Runs a model. Gives a dict of all its outputs, or of those named, computing no others."""
        return self._compute(infer_call(model, inputs, outputs), None, **options)

    def _apply(self, operator: Operator, values: tuple[Any, ...], named: dict[str, Any]) -> Any:
        options = {key: named.pop(key) for key in OPTIONS.intersection(named)}
        return self._compute(operator.bind(values, named, None), None, **options)

    def _compute(self, call: Call, arrangement: methods.Arrangement, **options: Any) -> Any:
        raise NotImplementedError


class Client(BaseClient):
    """A connection, with a method for each of the daemon's operators. Threads may share it.

    A tensor is anything that NumPy can view, or a stored tensor's name. Operators, `infer`, `get`
    and `Pipeline.run` return an array, or a dict of several, and take these options:

    out=array       writes the result there, and returns that; a list or a dict for several
    store="name"    keeps it in the daemon, and returns a Stored
    stream=True     returns a Stream of its chunks
    dry_run=True    only checks the call, and returns a Head
    timeout_ms=N    has the daemon give up with DeadlineExceeded
    profile=True    returns the result and a list of the steps, with their times
    """

    def close(self) -> None:
        """Arrays stay valid. The daemon drops this connection's stored tensors, but for public/."""
        self._transport.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def empty(self, shape: methods.Shape, dtype: DTypeLike = np.float32) -> Array:
        """Like numpy.empty. On a Unix socket, it and all its views travel without a copy."""
        return block(methods.empty(self._transport, shape, dtype))

    def load(
        self,
        path: ModelSource,
        name: str | None = None,
        *,
        max_batch: int = 1,
        replace: bool = True,
        evictable: bool = False,
        timeout_ms: float | None = None,
    ) -> Model:
        """Loads an ONNX file, with any external data from beside it, or a file's bytes.

        The default name is the file's, without its suffix. `max_batch` above 1 promises that the
        samples along axis 0 are independent, so that waiting requests may merge. Without `replace`,
        a model that has the name is kept. The daemon may unload an idle `evictable` one for memory.
        """
        args = {"max_batch": max_batch, "replace": replace, "evictable": evictable}
        loaded = block(methods.load(self._transport, path, name, timeout_ms, **args))
        return Model(*loaded, self.infer)

    def model(self, name: str) -> Model:
        """A model that the daemon has already."""
        return Model(name, block(methods.describe_model(self._transport, name)), self.infer)

    def models(self) -> dict[str, Model]:
        described = block(self._transport.query("models"))
        return {name: Model(name, entry, self.infer) for name, entry in described.items()}

    def unload(self, model: Model | str) -> None:
        name = model.name if isinstance(model, Model) else model
        block(self._transport.call("unload", stateless=False, name=name))

    def put(self, name: str | Stored, tensor: Any) -> Stored:
        """Stores a copy. A name that starts with public/ is for all, and outlasts the client."""
        return block(methods.put(self._transport, name, tensor))

    def drop(self, name: str | Stored) -> None:
        block(self._transport.call("drop", stateless=False, name=name_of(name)))

    def list(self) -> dict[str, Stored]:
        return block(methods.list_stored(self._transport))

    def ping(self) -> None:
        block(self._transport.call("ping", stateless=True))

    def info(self) -> dict[str, Any]:
        return block(self._transport.query("info"))

    def ops(self) -> dict[str, Any]:
        return block(self._transport.query("ops"))

    def stats(self) -> dict[str, Any]:
        return block(self._transport.query("stats"))

    def _compute(self, call: Call, arrangement: methods.Arrangement, **options: Any) -> Any:
        result = block(methods.compute(self._transport, call, arrangement, **options))
        return Stream(result) if isinstance(result, AsyncStream) else result
