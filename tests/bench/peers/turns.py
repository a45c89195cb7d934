"""Starts contenders, each a contender.py, and times them in turn."""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

THREADS = len(os.sched_getaffinity(0))
NEED_TORCH = ("torch", "nhwc", "copy")
NO_PEERS = ("daemon", "copy")
# The peers keep freed memory, so their times hold no page faults for fresh outputs.
WARM_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(8 << 30)}


class Contender:
    """It runs what `module` prepares, and ends with the stack."""

    def __init__(self, stack: ExitStack, name: str, module: str, warm: bool = True) -> None:
        torch_python = Path(os.environ["TENSORD_PEERS"], "torch/bin/python")
        process = subprocess.Popen(
            [
                torch_python if name in NEED_TORCH else sys.executable,
                Path(__file__).with_name("contender.py"),
                module,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | (WARM_HEAP if warm and not name.startswith("daemon") else {}),
        )
        self.name, self.process = name, stack.enter_context(process)

    def send(self, *question: object) -> None:
        print(json.dumps(question), file=self.process.stdin, flush=True)

    def receive(self) -> Any:
        assert self.process.stdout
        return json.loads(self.process.stdout.readline() or sys.exit(f"{self.name} failed"))

    def ask(self, *question: object) -> Any:
        self.send(*question)
        return self.receive()

    def outputs(self) -> list[np.ndarray]:
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            self.ask("save", file.name)
            return [np.ravel(x).astype(np.float64) for x in np.load(file.name).values()]


def error_of(got: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """The L2 norm of an output's difference, as a share of its own: the largest of those."""
    return max(
        float(np.linalg.norm(a - b) / np.linalg.norm(b)) if a.shape == b.shape else math.inf
        for a, b in zip(got, expected, strict=True)
    )


def take_turns(contenders: list[Contender], rounds: int, seconds: float) -> dict[str, list[float]]:
    """Each one's median time in each round."""
    times: dict[str, list[float]] = {contender.name: [] for contender in contenders}
    for _ in range(rounds):
        for contender in contenders:
            time.sleep(0.06)  # lets the previous contender's threads stop spinning
            times[contender.name].append(contender.ask("time", seconds))
    return times


def ratio(times: dict[str, list[float]]) -> float:
    """The fastest peer's time over the daemon's, the median over the rounds."""
    rounds = zip(
        times["daemon"], *(times[name] for name in times if name not in NO_PEERS), strict=True
    )
    return float(statistics.median(min(theirs) / ours for ours, *theirs in rounds))


def print_mean(ratios: dict[str, float]) -> None:
    worst = min(ratios, key=ratios.__getitem__)
    mean = statistics.geometric_mean(ratios.values())
    print(f"geometric mean {mean:.2f}, least {ratios[worst]:.2f} ({worst})")
