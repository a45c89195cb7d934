"""Python functions for the operators that a daemon describes."""

import difflib
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ._errors import InvalidArgument, ProtocolError, UnknownMethod
from ._request import Call
from ._tensors import Head, Stored, as_array


@dataclass(frozen=True)
class Step:
    """A result of a pipeline's step, for its later steps.

    Of several results, it stands for the first. `step["name"]` is any, and unpacking gives all.
    """

    name: str
    pipeline: object = field(repr=False)
    results: Mapping[str, "Step"] = field(default_factory=dict, repr=False, compare=False)

    def __getitem__(self, name: str) -> "Step":
        if name not in self.results:
            known = list(self.results) or "none: give `infer` a Model, or `outputs`"
            raise KeyError(f"no result is named {name!r}; the step's names are {known}")
        return self.results[name]

    def __iter__(self) -> Iterator["Step"]:
        return iter(self.results.values() or [self])


def add_tensor(call: Call, key: str, value: Any, pipeline: object = None) -> Any:
    """Notes a tensor argument in a call, and returns what stands for it in the `args`."""
    if isinstance(value, Step):
        if value.pipeline is not pipeline:
            raise InvalidArgument(f"{key}: a step's result exists only in its own pipeline")
        return value.name
    if isinstance(value, (str, Stored)):
        call.uses_private_name |= not name_of(value).startswith("public/")
        return name_of(value)
    if isinstance(value, Head):
        return value
    try:
        call.arrays.append(array := as_array(value))
    except InvalidArgument as cause:
        raise InvalidArgument(f"{key}: {cause}") from None
    return array


def name_of(tensor: str | Stored) -> str:
    return tensor.name if isinstance(tensor, Stored) else tensor


@dataclass(frozen=True)
class Operator:
    name: str
    arguments: tuple[str, ...]
    tensors: frozenset[str]
    tensor_lists: frozenset[str]
    broadcasts: frozenset[str]  # the tensors for which a number may stand
    results: tuple[str, ...]  # their names, if there are several
    help: str
    signature: inspect.Signature | None

    def bind(self, values: tuple[Any, ...], named: dict[str, Any], pipeline: object) -> Call:
        """Sorts the arguments into tensors and others. The daemon checks the rest."""
        if len(values) > len(self.arguments):
            raise TypeError(
                f"{self.name}() takes {len(self.arguments)} arguments, got {len(values)}"
            )
        given = dict(zip(self.arguments, values, strict=False))
        if twice := given.keys() & named.keys():
            raise TypeError(f"{self.name}() got two values for {min(twice)!r}")
        given |= named
        numbers = self._numbers(given)
        call = Call(self.name, {}, gives_map=bool(self.results))
        for key, value in given.items():
            if value is None:
                continue
            if key in self.tensor_lists:
                if isinstance(value, str) or not np.iterable(value):
                    raise InvalidArgument(f"{key}: expected a list of tensors, got {value!r:.80}")
                call.args[key] = [add_tensor(call, key, item, pipeline) for item in value]
            elif key in self.tensors and key not in numbers:
                call.args[key] = add_tensor(call, key, value, pipeline)
            else:
                call.args[key] = _plain(value)
        return call

    def _numbers(self, given: dict[str, Any]) -> list[str]:
        """The tensors that travel as numbers, to take another's dtype. That needs another."""
        numbers = [key for key in self.broadcasts if type(given.get(key)) in (int, float)]
        if numbers and all(given.get(key) is None for key in self.tensors.difference(numbers)):
            return []
        return numbers


def _plain(value: Any) -> Any:
    if type(value) in (int, float, bool, str):
        return value
    if isinstance(value, (list, tuple, range)):
        return [_plain(item) for item in value]
    if isinstance(value, (np.dtype, type)):
        return np.dtype(value).name
    return value.tolist() if hasattr(value, "tolist") else value


def _signature(args: list[dict[str, Any]]) -> inspect.Signature | None:
    """Python has no required argument after an optional one. None if a name is a Python keyword."""
    kind, parameters, is_required = inspect.Parameter.POSITIONAL_OR_KEYWORD, [], True
    try:
        for arg in args:
            is_required &= arg["required"]
            default = inspect.Parameter.empty if is_required else arg.get("default")
            parameters.append(inspect.Parameter(arg["name"], kind, default=default))
        options = inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD)
        return inspect.Signature([*parameters, options])
    except ValueError:
        return None


def _read_operator(name: str, entry: dict[str, Any]) -> Operator:
    args = entry["args"]
    lines = [f"{arg['name']} ({arg['type']}): {arg['summary']}" for arg in args]
    return Operator(
        name,
        tuple(arg["name"] for arg in args),
        frozenset(arg["name"] for arg in args if arg["type"] == "tensor"),
        frozenset(arg["name"] for arg in args if arg["type"] == "tensors"),
        frozenset(arg["name"] for arg in args if arg.get("broadcasts")),
        tuple(entry.get("results", ())),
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
