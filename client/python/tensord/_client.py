"""The client, and pipelines."""

import builtins
import math
import os
from collections.abc import Iterable
from operator import index
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from ._address import default_address, dial, find_token
from ._connection import Connection
from ._errors import InvalidArgument
from ._operators import Operator, OperatorMethods, read_operators, tensor_argument
from ._tensors import DTYPES, Array, Step, Stored, dtype_name
from ._transport import Request, Transport, arrays_in

_OPTIONS = frozenset({"out", "store", "stream", "dry_run", "timeout_ms"})


def connect(
    address: str | None = None,
    *,
    token: str | None = None,
    token_file: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
    connect_timeout: float = 10,
) -> "Client":
    """Connects to "unix:PATH" or "tcp:HOST:PORT".

    The default is $TENSORD_ADDRESS, else the user's own daemon, else the system's. On TCP, the
    token is `token`, the first line of `token_file`, $TENSORD_TOKEN, or that of the file
    $TENSORD_TOKEN_FILE. A wait of over `timeout` seconds raises TimedOut and closes the connection.
    """
    address = default_address() if address is None else address
    connection = Connection(dial(address, connect_timeout), connect_timeout)
    try:
        if not connection.is_local and (secret := find_token(token, token_file)):
            connection.call("auth", token=secret)
        client = Client(connection)
    except BaseException:
        connection.close()
        raise
    connection.timeout = timeout
    return client


class Client(OperatorMethods):
    """A connection, with a method for each of the daemon's operators. Threads may share it.

    A tensor is anything that NumPy can view, or a stored tensor's name. Operators, `get` and
    `Pipeline.run` return an array, and take these options:

    out=array       writes the result there, and returns that
    store="name"    keeps it in the daemon, and returns a Stored
    stream=True     returns a Stream of its chunks
    dry_run=True    only checks the call, and returns a Head
    timeout_ms=N    has the daemon give up with DeadlineExceeded
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._transport = Transport(connection)
        self._operators = read_operators(self.ops())

    def close(self) -> None:
        """Arrays stay valid. The daemon drops this connection's stored tensors, but for public/."""
        self._connection.close()
        self._transport.memory.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def empty(
        self, shape: SupportsIndex | Iterable[SupportsIndex], dtype: DTypeLike = np.float32
    ) -> Array:
        """Like numpy.empty. On a Unix socket, it and its contiguous parts travel without a copy."""
        axes = tuple(map(index, shape if np.iterable(shape) else [shape]))
        if any(axis < 0 for axis in axes):
            raise InvalidArgument(f"the shape {axes} has a negative axis")
        dtype = DTYPES[dtype_name(np.dtype(dtype))]
        shared = self._transport.memory.allocate(math.prod(axes) * dtype.itemsize, may_pack=True)
        return np.ndarray(axes, dtype, shared[0] if shared else None)

    def is_shared(self, array: Any) -> bool:
        """Whether an array travels without a copy."""
        return self._transport.memory.locate(np.asarray(array)) is not None

    def pipeline(self) -> "Pipeline":
        return Pipeline(self)

    def put(self, name: str | Stored, tensor: Any) -> Stored:
        """Stores a copy. A name that starts with public/ is for all, and outlasts the client."""
        args = {"name": _name_of(name), "tensor": tensor_argument("tensor", tensor)}
        head = Request(self._transport, "put", args, arrays_in(args), {}).head()
        return Stored(head.dtype, head.shape, _name_of(name))

    def get(self, name: str | Stored, **options: Any) -> Any:
        return self._compute("get", {"name": _name_of(name)}, [], **options)

    def drop(self, name: str | Stored) -> None:
        self._connection.call("drop", name=_name_of(name))

    def list(self) -> dict[str, Stored]:
        heads = {name: self._connection.read_head(head) for name, head in self._map("list").items()}
        return {name: Stored(head.dtype, head.shape, name) for name, head in heads.items()}

    def ping(self) -> None:
        self._connection.call("ping")

    def info(self) -> dict[str, Any]:
        return self._map("info")

    def ops(self) -> dict[str, Any]:
        return self._map("ops")

    def stats(self) -> dict[str, Any]:
        return self._map("stats")

    def _map(self, method: str) -> dict[str, Any]:
        if isinstance(result := self._connection.call(method), dict):
            return result
        raise self._connection.nonsense(f"no map for `{method}`")

    def _apply(self, operator: Operator, values: tuple[Any, ...], named: dict[str, Any]) -> Any:
        options = {key: named.pop(key) for key in _OPTIONS.intersection(named)}
        args = operator.bind(values, named, None)
        return self._compute(operator.name, args, arrays_in(args), **options)

    def _compute(
        self,
        method: str,
        args: dict[str, Any],
        inputs: builtins.list[Array],
        *,
        out: Any = None,
        store: str | Stored | None = None,
        stream: bool = False,
        dry_run: bool = False,
        timeout_ms: float | None = None,
    ) -> Any:
        if (out is not None) + (store is not None) + bool(stream) > 1:
            raise InvalidArgument("out, store and stream exclude one another")
        options = {} if timeout_ms is None else {"timeout_ms": math.ceil(timeout_ms)}
        request = Request(self._transport, method, args, inputs, options)
        if dry_run:
            return request.dry_run()
        if store is not None:
            head = request.head(store=_name_of(store))
            return Stored(head.dtype, head.shape, _name_of(store))
        if out is not None:
            request.into(out)
            return out
        return request.stream() if stream else request.array()


class Pipeline(OperatorMethods):
    """Records calls, to make them in one request. Each returns a Step for later ones to take.

    A call may have store="name". Arrays are not copied, so each run sees what they then hold.
    """

    def __init__(self, client: Client) -> None:
        self._client, self._operators = client, client._operators
        self._steps: list[dict[str, Any]] = []
        self._inputs: list[Array] = []

    def run(self, **options: Any) -> Any:
        """Gives the last step's result. The options are those of Client."""
        return self._client._compute("run", {"steps": self._steps}, self._inputs, **options)

    def _apply(self, operator: Operator, values: tuple[Any, ...], named: dict[str, Any]) -> Step:
        store = named.pop("store", None)
        result = Step(f"step:{len(self._steps)}", self)
        args = operator.bind(values, named, self)
        step = {"op": operator.name, "args": args, "as": result.name}
        self._steps.append(step if store is None else step | {"store": _name_of(store)})
        self._inputs += arrays_in(args)
        return result


def _name_of(tensor: str | Stored) -> str:
    return tensor.name if isinstance(tensor, Stored) else tensor
