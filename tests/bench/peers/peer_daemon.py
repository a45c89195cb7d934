"""Each workload as one whole round trip to the daemon, its tensors in shared memory.

The request is encoded once, as ONNX Runtime's buffers are bound once.
"""

from collections.abc import Callable

import numpy as np
from raw_client import Connection, encode
from workloads import FIXED, steps_of

VERSION = "tensord"


def prepare(calls: str, seed: int, _threads: int) -> Callable[[], np.ndarray]:
    connection, steps = Connection(), []
    for i, (op, args) in enumerate(steps_of(calls, seed)):
        args |= {key: connection.share(x) for key, x in args.items() if isinstance(x, np.ndarray)}
        for key in FIXED & args.keys():
            connection.call(encode("put", {"name": f"{key}{i}", "tensor": args[key]}))
            args[key] = f"{key}{i}"
        steps.append({"op": op, "args": {"x": str(i - 1), **args} if i else args, "as": str(i)})
    request = encode("run", {"steps": steps}, {"out": connection.free_place()})
    result = connection.view(connection.call(request))

    def run() -> np.ndarray:
        connection.call(request)
        return result

    return run
