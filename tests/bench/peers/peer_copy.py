"""A yardstick for memory-bound work: a threaded copy of as many bytes as are read and written."""

from collections.abc import Callable

import numpy as np
import peer_torch
import torch
from workloads import steps_of

VERSION = "threaded copy"


def prepare(calls: str, seed: int, threads: int) -> Callable[[], None] | None:
    work = peer_torch.prepare(calls, seed, threads)
    if not work or "conv" in calls or "matmul" in calls:
        return None
    given = (x for _, args in steps_of(calls, seed) for x in args.values())
    moved = work().nbytes + sum(x.nbytes for x in given if isinstance(x, np.ndarray))
    source, target = (torch.ones(moved // 8) for _ in range(2))

    def run() -> None:
        target.copy_(source)

    return run
