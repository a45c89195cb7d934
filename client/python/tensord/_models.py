"""Models in the daemon."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._errors import InvalidArgument, ProtocolError
from ._operators import add_tensor
from ._request import Call
from ._tensors import DTYPES

# The keywords that are options of a request, and so never name a model's input.
OPTIONS = frozenset({"out", "store", "stream", "dry_run", "timeout_ms", "profile"})


@dataclass(frozen=True)
class Port:
    """An input or output as the file declares it. An axis is a length, a name, or None."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...] | None


class Model:
    """A model in the daemon. Calls go by its name, so they reach whatever replaces it.

    Give the inputs in the model's order, by keyword, or as one dict. The result is a dict of the
    outputs, which an AsyncClient's model gives when awaited. The other arguments are `infer`'s.
    """

    def __init__(self, name: str, description: Any, infer: Callable[..., Any]) -> None:
        self.name, self._infer = name, infer
        self.inputs, self.outputs = read_ports(description)
        self.metadata: dict[str, str] = description["metadata"]
        self.max_batch: int = description["max_batch"]
        self.precision: int = description.get("precision", 32)
        self.nbytes: int = description["bytes"]

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        options = {key: named.pop(key) for key in (*OPTIONS, "outputs") if key in named}
        if len(values) == 1 and isinstance(values[0], Mapping):
            inputs = dict(values[0])
        elif len(values) <= len(self.inputs):
            inputs = {port.name: value for port, value in zip(self.inputs, values, strict=False)}
        else:
            raise TypeError(f"{self.name} takes {len(self.inputs)} inputs, got {len(values)}")
        if twice := inputs.keys() & named.keys():
            raise TypeError(f"{self.name} got two values for {min(twice)!r}")
        return self._infer(self, inputs | named, **options)

    def __repr__(self) -> str:
        return f"Model({self.name!r}, inputs={self.inputs}, outputs={self.outputs})"


def read_ports(description: Any) -> tuple[list[Port], list[Port]]:
    """The inputs and the outputs in the daemon's description of a model."""

    def read(port: Any) -> Port:
        shape = port["shape"]
        return Port(port["name"], DTYPES[port["dtype"]], None if shape is None else tuple(shape))

    try:
        return list(map(read, description["inputs"])), list(map(read, description["outputs"]))
    except (KeyError, TypeError) as cause:
        raise ProtocolError("the daemon sent a malformed description of a model") from cause


def infer_call(
    model: Model | str,
    inputs: Mapping[str, Any],
    outputs: Iterable[str] | None,
    pipeline: object = None,
) -> Call:
    if not isinstance(inputs, Mapping):
        raise InvalidArgument("inputs: expected a dict from the inputs' names to tensors")
    call = Call("infer", {"model": model.name if isinstance(model, Model) else model})
    call.gives_map = True
    call.args["inputs"] = {key: add_tensor(call, key, x, pipeline) for key, x in inputs.items()}
    if outputs is not None:
        call.args["outputs"] = [outputs] if isinstance(outputs, str) else list(outputs)
    return call
