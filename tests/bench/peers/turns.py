"""Starts contenders, each a contender.py, and times them in turn."""

import json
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
PEERS = ("torch", "ort")
# The peers keep freed memory, so their times hold no page faults for fresh outputs.
WARM_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(8 << 30)}


class Contender:
    """It runs what `module` prepares, and ends with the stack."""

    def __init__(self, stack: ExitStack, name: str, module: str, warm: bool = True) -> None:
        peers_python = Path(os.environ["TENSORD_PEERS"], name, "bin/python")
        process = subprocess.Popen(
            [
                peers_python if name in PEERS else sys.executable,
                Path(__file__).with_name("contender.py"),
                module,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | (WARM_HEAP if warm and name != "daemon" else {}),
        )
        self.name, self.process = name, stack.enter_context(process)

    def ask(self, *question: object) -> Any:
        assert self.process.stdout
        print(json.dumps(question), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        return json.loads(answer or sys.exit(f"{self.name} failed at {question}"))

    def output(self) -> np.ndarray:
        with tempfile.NamedTemporaryFile(suffix=".npy") as file:
            self.ask("save", file.name)
            return np.ravel(np.load(file.name)).astype(np.float64)


def take_turns(contenders: list[Contender], rounds: int, seconds: float) -> dict[str, list[float]]:
    """Each one's median time in each round."""
    times: dict[str, list[float]] = {contender.name: [] for contender in contenders}
    for _ in range(rounds):
        for contender in contenders:
            time.sleep(0.06)  # lets the previous contender's threads stop spinning
            times[contender.name].append(contender.ask("time", seconds))
    return times


def ratio(times: dict[str, list[float]]) -> float:
    """The faster peer's time over the daemon's, the median over the rounds."""
    rounds = zip(times["daemon"], *(times[peer] for peer in PEERS if peer in times), strict=True)
    return float(statistics.median(min(theirs) / ours for ours, *theirs in rounds))
