"""The least client that there can be: requests are encoded once, and tensors are shared."""

import fcntl
import mmap
import os
import socket
from ctypes import CDLL
from typing import Any

import msgpack
import numpy as np

# Some builds of Python lack these names, and os.memfd_create.
MFD_ALLOW_SEALING, F_ADD_SEALS, F_SEAL_SHRINK = 2, 1033, 2


class Connection:
    def __init__(self, region_bytes: int = 512 << 20) -> None:
        self.socket, self.unpacker, self.used = socket.socket(socket.AF_UNIX), msgpack.Unpacker(), 0
        self.socket.connect(os.environ["TENSORD_ADDRESS"].removeprefix("unix:"))
        with open(CDLL(None).memfd_create(b"region", MFD_ALLOW_SEALING), "r+b") as file:
            file.truncate(region_bytes)
            fcntl.fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK)
            self.memory = mmap.mmap(file.fileno(), region_bytes)
            socket.send_fds(self.socket, [encode("attach")], [file.fileno()])
        self.region = self.receive()["region"]

    def call(self, request: bytes) -> Any:
        self.socket.sendall(request)
        return self.receive()

    def receive(self) -> Any:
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

    def describe(self, view: np.ndarray) -> dict[str, Any]:
        """Any NumPy view of the region."""
        offset = view.ctypes.data - np.frombuffer(self.memory, np.uint8).ctypes.data
        strides = [stride // view.itemsize for stride in view.strides]
        head = {"dtype": view.dtype.name, "shape": view.shape, "strides": strides}
        return {**head, "region": self.region, "offset": offset}

    def share(self, x: np.ndarray) -> dict[str, Any]:
        tensor = {"dtype": x.dtype.name, "shape": x.shape, **self.free_place()}
        self.view(tensor)[...] = x
        self.used += -(-x.nbytes // 64) * 64
        return tensor


def encode(method: str, *params: object) -> bytes:
    return msgpack.packb([0, 1, method, params])
