"""The Python client's own time in a small call: its round trip, less that of ready-made bytes.

The inputs are those of a streaming voice detector, and the model does next to nothing.
"""

import os
import socket
import time
from collections.abc import Callable

import msgpack
import numpy as np
import tensord
from onnx import ValueInfoProto, helper

CALLS, ROUNDS = 3000, 9
FEED = {
    "input": np.ones((1, 576), np.float32),
    "state": np.ones((2, 1, 128), np.float32),
    "sr": np.array(16000),
}


def model() -> bytes:
    def port(name: str, like: str) -> ValueInfoProto:
        kind = helper.np_dtype_to_tensor_dtype(FEED[like].dtype)
        return helper.make_tensor_value_info(name, kind, FEED[like].shape)

    nodes = [helper.make_node("Neg", [name], [f"next_{name}"]) for name in ("input", "state")]
    inputs = [port(name, name) for name in FEED]
    outputs = [port(node.output[0], node.input[0]) for node in nodes]
    graph = helper.make_graph(nodes, "small", inputs, outputs)
    return bytes(helper.make_model(graph).SerializeToString())


def microseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS * 1e6


def main() -> None:
    session, client = tensord.InferenceSession(model()), tensord.connect()
    loaded = client.load(model(), "small")
    inputs = {k: {"dtype": x.dtype.name, "shape": x.shape, "data": x.data} for k, x in FEED.items()}
    request = msgpack.packb([0, 1, "infer", [{"model": "small", "inputs": inputs}]])
    with socket.socket(socket.AF_UNIX) as bare:
        bare.connect(os.environ["TENSORD_ADDRESS"].removeprefix("unix:"))
        calls: dict[str, Callable[[], object]] = {
            "bare": lambda: (bare.send(request), bare.recv(1 << 16)),
            "InferenceSession.run": lambda: session.run(None, FEED),
            "Client.infer": lambda: loaded(FEED),
        }
        rounds = np.array([[microseconds(call) for call in calls.values()] for _ in range(ROUNDS)])
    for name, times in zip(calls, rounds.T, strict=True):
        own = np.median(times - rounds[:, 0])
        print(f"{name}: {np.median(times):.1f} us, of which {own:.1f} are its own")


if __name__ == "__main__":
    main()
