"""Each workload as one whole round trip to the daemon, its tensors in shared memory.

The request is encoded once, as ONNX Runtime's buffers are bound once.
"""

import fcntl
import mmap
import os
import socket
from collections.abc import Callable
from ctypes import CDLL
from typing import Any

import msgpack
import numpy as np
from workloads import FIXED, steps_of

VERSION = "tensord"
REGION_BYTES = 512 << 20
# Some builds of Python lack these names, and os.memfd_create.
MFD_ALLOW_SEALING, F_ADD_SEALS, F_SEAL_SHRINK = 2, 1033, 2


class Connection:
    def __init__(self) -> None:
        self.socket, self.unpacker, self.used = socket.socket(socket.AF_UNIX), msgpack.Unpacker(), 0
        self.socket.connect(os.environ["TENSORD_ADDRESS"].removeprefix("unix:"))
        with open(CDLL(None).memfd_create(b"region", MFD_ALLOW_SEALING), "r+b") as file:
            file.truncate(REGION_BYTES)
            fcntl.fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK)
            self.memory = mmap.mmap(file.fileno(), REGION_BYTES)
            socket.send_fds(self.socket, [encode("attach")], [file.fileno()])
        self.region = self.call(b"")["region"]

    def call(self, request: bytes) -> Any:
        self.socket.sendall(request)
        while not (response := next(self.unpacker, None)):
            if not (received := self.socket.recv(4096)):
                raise EOFError("the daemon closed the connection")
            self.unpacker.feed(received)
        if response[2]:
            raise RuntimeError(response[2])
        return response[3]

    def free_place(self) -> dict[str, int]:
        return {"region": self.region, "offset": self.used}

    def view(self, tensor: dict[str, Any]) -> np.ndarray:
        return np.ndarray(tensor["shape"], tensor["dtype"], self.memory, tensor["offset"])

    def share(self, x: np.ndarray) -> dict[str, Any]:
        tensor = {"dtype": x.dtype.name, "shape": x.shape, **self.free_place()}
        self.view(tensor)[...] = x
        self.used += -(-x.nbytes // 64) * 64
        return tensor


def encode(method: str, *params: object) -> bytes:
    return msgpack.packb([0, 1, method, params])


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
