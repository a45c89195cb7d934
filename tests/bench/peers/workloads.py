"""Reads ../workloads.txt."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

Args = dict[str, Any]
TENSORS = {"x", "grad", "cols", "weight", "bias", "a", "b"}
FIXED = {"weight", "bias"}


def random_tensor(text: str, rng: np.random.Generator) -> np.ndarray:
    axes, _, dtype = text.partition(":")
    shape = [int(axis) for axis in axes.split("x")]
    if dtype == "uint8":
        return rng.integers(0, 256, shape, np.uint8)
    return rng.standard_normal(shape, np.float32).astype(dtype or "float32")


def plain_value(text: str) -> object:
    if "," in text:
        return [int(item) for item in text.split(",")]
    if re.fullmatch(r"-?[\d.]+", text):
        return float(text) if "." in text else int(text)
    return {"true": True, "false": False}.get(text, text)


def steps_of(calls: str, seed: int) -> Iterator[tuple[str, Args]]:
    """Each operator with its arguments. A later step lacks its first tensor."""
    rng = np.random.default_rng(seed)
    for call in calls.split(" then "):
        op, *words = call.split()
        pairs = (word.split("=") for word in words)
        yield op, {k: random_tensor(v, rng) if k in TENSORS else plain_value(v) for k, v in pairs}


def read(wanted: list[str]) -> dict[str, str]:
    """The calls of each workload whose name or group is wanted."""
    lines = Path(__file__).parents[1].joinpath("workloads.txt").read_text().splitlines()
    rows = (line.split(maxsplit=2) for line in lines if line and not line.startswith("#"))
    return {name: calls for group, name, calls in rows if name in wanted or group in wanted}
