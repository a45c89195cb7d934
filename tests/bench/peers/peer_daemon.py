"""Each workload as one whole round trip through the Python client, its tensors in shared memory."""

from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
import tensord
from workloads import FIXED, Workload

VERSION = "tensord"
connected = ExitStack()


def prepare(workload: Workload, seed: int, _threads: int) -> Callable[[], np.ndarray]:
    connected.close()
    client = connected.enter_context(tensord.connect())
    pipeline, previous = client.pipeline(), []
    for i, (op, args) in enumerate(workload.steps(seed)):
        for key, arg in args.items():
            if key in FIXED:
                args[key] = client.put(f"{key}{i}", arg)
            elif isinstance(arg, np.ndarray):
                args[key] = client.empty(arg.shape, arg.dtype)
                args[key][...] = arg
        previous = [getattr(pipeline, op)(*previous, **args)]
    head = pipeline.run(dry_run=True)
    out = client.empty(head.shape, head.dtype)
    return lambda: pipeline.run(out=out)
