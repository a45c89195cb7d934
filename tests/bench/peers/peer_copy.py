"""A yardstick for memory-bound work: a threaded copy of as many bytes as are read and written."""

from collections.abc import Callable

import numpy as np
import peer_torch
import torch
from workloads import Workload

VERSION = "threaded copy"


def prepare(workload: Workload, seed: int, threads: int) -> Callable[[], None] | None:
    if "conv" in workload.calls or "matmul" in workload.calls:
        return None
    read = sum(
        x.nbytes
        for _, args in workload.steps(seed)
        for x in args.values()
        if isinstance(x, np.ndarray)
    )
    written = peer_torch.prepare(workload, seed, threads)().nbytes
    source, target = (torch.ones((read + written) // 8) for _ in range(2))

    def run() -> None:
        target.copy_(source)

    return run
