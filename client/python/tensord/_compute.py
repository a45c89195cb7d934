"""A call that computes, with the options that say where its results go."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ._connection import Connection
from ._errors import InvalidArgument
from ._operators import name_of
from ._request import ONLY, Call, Request
from ._tensors import Stored
from ._transport import Transport

# The names of a map's results, in the list or the dict in which the caller wants them.
Arrangement = list[str] | dict[str, str] | None


async def compute(
    transport: Transport,
    call: Call,
    arrangement: Arrangement = None,
    *,
    out: Any = None,
    store: str | Stored | None = None,
    stream: bool = False,
    dry_run: bool = False,
    timeout_ms: float | None = None,
    profile: bool = False,
) -> Any:
    if (out is not None) + (store is not None) + bool(stream) > 1:
        raise InvalidArgument("out, store and stream exclude one another")
    if profile and (stream or dry_run):
        raise InvalidArgument("profile goes with neither stream nor dry_run")
    options = deadline_option(timeout_ms)
    if profile:
        options["profile"] = True
    if store is not None and not dry_run:
        call, options["store"] = replace(call, stores=True), name_of(store)
    request = Request(transport, call, options)
    results: Mapping[str, Any]
    if dry_run:
        results = await request.heads()
    elif stream:
        return await request.stream()
    elif store is not None:
        head = await request.result(Connection.read_head)
        results = {ONLY: Stored(head.dtype, head.shape, name_of(store))}
    elif out is not None:
        results = await request.into(_outs(call, arrangement, out))
    else:
        results = await request.arrays()
    result = _arrange(results, arrangement) if call.gives_map else results[ONLY]
    return (result, request.profile) if profile else result


def deadline_option(timeout_ms: float | None) -> dict[str, Any]:
    if timeout_ms is None or timeout_ms == math.inf:
        return {}
    if not math.isfinite(timeout_ms):
        raise InvalidArgument(f"timeout_ms: expected more than 0, or None, got {timeout_ms}")
    return {"timeout_ms": math.ceil(timeout_ms)}


def _outs(call: Call, arrangement: Arrangement, out: Any) -> Mapping[str, Any] | list[Any]:
    """The arrays of `out`, by the daemon's names for the results or in their order."""
    if call.gives_map and isinstance(out, Mapping):
        names = arrangement if isinstance(arrangement, dict) else {}
        return {names.get(key) or key: array for key, array in out.items()}
    return list(out) if call.gives_map and isinstance(out, (list, tuple)) else [out]


def _arrange(results: Mapping[str, Any], arrangement: Arrangement) -> Any:
    if isinstance(arrangement, dict):
        return {key: results[name] for key, name in arrangement.items()}
    return results if arrangement is None else [results[name] for name in arrangement]
