"""Calls that are recorded, to be made in one request."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ._errors import InvalidArgument
from ._models import Model, infer_call
from ._operators import Operator, OperatorMethods, Step, name_of
from ._request import Call
from ._tensors import Stored

Store = str | Stored | Sequence[str | Stored | None] | None


class Pipeline(OperatorMethods):
    """Records calls, to make them in one request. Each returns a Step for later ones to take.

    A call may have store="name", or a list of names for several results. Arrays are not copied, so
    each run sees what they then hold.
    """

    def __init__(self, operators: dict[str, Operator], compute: Callable[..., Any]) -> None:
        self._operators, self._compute = operators, compute
        self._steps: list[dict[str, Any]] = []
        self._call = Call("run", {"steps": self._steps})

    def infer(
        self,
        model: Model | str,
        inputs: Mapping[str, Any],
        outputs: Iterable[str] | None = None,
        *,
        store: Store = None,
    ) -> Step:
        """Adds a model. Given only by its name, and without `outputs`, it has its first output."""
        if outputs is None and isinstance(model, Model):
            outputs = [port.name for port in model.outputs]
        call = infer_call(model, inputs, outputs, self)
        return self._add(call, call.args.get("outputs", ()), store)

    def run(
        self, outputs: Mapping[str, Step] | Iterable[Step] | None = None, **options: Any
    ) -> Any:
        """Gives the last step's result, or a list or a dict of the results in `outputs`.

        The options are those of Client, and an AsyncClient's pipeline must be awaited.
        """
        if outputs is None:
            return self._compute(self._call, None, **options)
        names: dict[str, str] | list[str]
        if isinstance(outputs, Mapping):
            names = {key: self._name_of(step) for key, step in outputs.items()}
        else:
            names = [self._name_of(step) for step in outputs]
        wanted = dict.fromkeys(names.values() if isinstance(names, dict) else names)
        args = self._call.args | {"outputs": list(wanted)}
        return self._compute(replace(self._call, args=args, gives_map=True), names, **options)

    def _name_of(self, step: Step) -> str:
        if not isinstance(step, Step) or step.pipeline is not self:
            raise InvalidArgument(f"outputs: expected steps of this pipeline, got {step!r:.80}")
        return step.name

    def _apply(self, operator: Operator, values: tuple[Any, ...], named: dict[str, Any]) -> Step:
        store = named.pop("store", None)
        return self._add(operator.bind(values, named, self), operator.results, store)

    def _add(self, call: Call, result_names: Sequence[str], store: Store) -> Step:
        first = f"step:{len(self._steps)}"
        results = {
            name: Step(f"{first}:{i}" if i else first, self) for i, name in enumerate(result_names)
        }
        names = [result.name for result in results.values()] or first
        step: dict[str, Any] = {"op": call.method, "args": call.args, "as": names}
        if isinstance(store, (str, Stored)):
            step["store"] = name_of(store)
        elif store is not None:
            step["store"] = [None if name is None else name_of(name) for name in store]
        self._steps.append(step)
        self._call.arrays += call.arrays
        self._call.stores |= store is not None
        self._call.uses_private_name |= call.uses_private_name
        return Step(first, self, results)
