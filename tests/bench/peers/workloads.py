"""Reads ../workloads.txt."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

Args = dict[str, object]
TENSORS = {"x", "grad", "cols", "weight", "bias", "a", "b", "accumulate", "labels"}
FIXED = {"weight", "bias"}


def random_tensor(text: str, rng: np.random.Generator) -> np.ndarray:
    axes, _, dtype = text.partition(":")
    shape = [int(axis) for axis in axes.split("x")]
    if dtype in ("uint8", "int64"):
        return rng.integers(0, 256 if dtype == "uint8" else 2, shape, dtype)
    return rng.standard_normal(shape, dtype or "float32")


def plain_value(text: str) -> object:
    if "," in text:
        return [int(item) for item in text.split(",")]
    if re.fullmatch(r"-?[\d.]+", text):
        return float(text) if "." in text else int(text)
    return {"true": True, "false": False}.get(text, text)


@dataclass(frozen=True)
class Workload:
    group: str
    calls: str

    def steps(self, seed: int) -> list[tuple[str, Args]]:
        """Each operator with its arguments. A later step lacks its first tensor."""
        rng, steps = np.random.default_rng(seed), []
        for call in self.calls.split(" then "):
            op, *words = call.split()
            pairs = (word.split("=") for word in words)
            args = {k: random_tensor(v, rng) if k in TENSORS else plain_value(v) for k, v in pairs}
            steps.append((op, args))
        return steps


def read() -> dict[str, Workload]:
    lines = Path(__file__).parents[1].joinpath("workloads.txt").read_text().splitlines()
    rows = (line.split(maxsplit=2) for line in lines if line and not line.startswith("#"))
    return {name: Workload(group, calls) for group, name, calls in rows}
