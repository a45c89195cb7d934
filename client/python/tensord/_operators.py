"""Python functions for the operators that a daemon describes."""

import difflib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._errors import InvalidArgument, ProtocolError, UnknownMethod
from ._tensors import Head, Step, Stored, as_array


@dataclass(frozen=True)
class Operator:
    name: str
    arguments: tuple[str, ...]
    tensors: frozenset[str]
    help: str
    signature: inspect.Signature | None

    def bind(
        self, values: tuple[Any, ...], named: dict[str, Any], pipeline: object
    ) -> dict[str, Any]:
        """The `args` of a request, with arrays for tensors. The daemon checks the rest."""
        if len(values) > len(self.arguments):
            raise TypeError(
                f"{self.name}() takes {len(self.arguments)} arguments, got {len(values)}"
            )
        args = dict(zip(self.arguments, values, strict=False))
        if twice := args.keys() & named.keys():
            raise TypeError(f"{self.name}() got two values for {min(twice)!r}")
        return {
            key: tensor_argument(key, value, pipeline) if key in self.tensors else _plain(value)
            for key, value in (args | named).items()
            if value is not None
        }


def tensor_argument(key: str, value: Any, pipeline: object = None) -> Any:
    if isinstance(value, Step) and value.pipeline is not pipeline:
        raise InvalidArgument(f"{key}: a step's result exists only in its own pipeline")
    if isinstance(value, (Step, Stored)):
        return value.name
    try:
        return value if isinstance(value, (str, Head)) else as_array(value)
    except InvalidArgument as cause:
        raise InvalidArgument(f"{key}: {cause}") from None


def _plain(value: Any) -> Any:
    if type(value) in (int, float, bool, str):
        return value
    if isinstance(value, (list, tuple, range)):
        return [_plain(item) for item in value]
    if isinstance(value, (np.dtype, type)):
        return np.dtype(value).name
    return value.tolist() if hasattr(value, "tolist") else value


def _signature(args: list[dict[str, Any]]) -> inspect.Signature | None:
    """None where Python could not declare it, as with a required argument after an optional one."""
    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    try:
        return inspect.Signature(
            [
                *(
                    inspect.Parameter(
                        a["name"], kind, default=empty if a["required"] else a.get("default")
                    )
                    for a in args
                ),
                inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD),
            ]
        )
    except ValueError:
        return None


def _read_operator(name: str, entry: dict[str, Any]) -> Operator:
    args = entry["args"]
    lines = [f"{arg['name']} ({arg['type']}): {arg['summary']}" for arg in args]
    return Operator(
        name,
        tuple(arg["name"] for arg in args),
        frozenset(arg["name"] for arg in args if arg["type"] == "tensor"),
        "\n".join([entry["summary"], "", *lines]),
        _signature(args),
    )


def read_operators(ops: Any) -> dict[str, Operator]:
    try:
        return {name: _read_operator(name, entry) for name, entry in ops.items()}
    except (AttributeError, KeyError, TypeError) as cause:
        raise ProtocolError("the daemon sent a malformed list of operators") from cause


class OperatorMethods:
    """Gives a class one method for each operator, which calls its `_apply`."""

    _operators: dict[str, Operator]

    def _apply(self, operator: Operator, values: tuple[Any, ...], named: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        if not (operator := self._operators.get(name)):
            close = difflib.get_close_matches(name, self._operators, 1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise UnknownMethod(f"the daemon has no operator {name!r}{hint}")

        def method(*values: Any, **named: Any) -> Any:
            return self._apply(operator, values, named)

        method.__name__ = method.__qualname__ = name
        method.__doc__ = operator.help
        vars(method)["__signature__"] = operator.signature
        return method

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._operators]
