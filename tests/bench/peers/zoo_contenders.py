"""A model of zoo.py as each contender runs it at its fastest."""

import select
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from raw_client import Connection, encode
from zoo import MODELS, Lengths, path_of

Feeds = dict[str, np.ndarray]
Run = Callable[[], list[np.ndarray]]


def ort_session(name: str, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(path_of(name), options)


def ort(name: str, feeds: Feeds, threads: int) -> Run:
    session = ort_session(name, threads)
    return lambda: list(session.run(None, feeds))


def openvino_request(
    name: str, threads: int, feeds: Feeds | None = None, exact: bool = True
) -> Any:
    """With feeds, it is compiled for their very shapes. If `exact`, it is held to float32."""
    import openvino

    core = openvino.Core()
    model = core.read_model(path_of(name))
    if feeds:
        model.reshape({key: x.shape for key, x in feeds.items()})
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": 1,
        "ENABLE_CPU_PINNING": False,
    } | ({"INFERENCE_PRECISION_HINT": "f32"} if exact else {})
    return core.compile_model(model, "CPU", settings).create_infer_request()


def openvino(name: str, feeds: Feeds, threads: int, exact: bool = True) -> Run:
    request = openvino_request(name, threads, feeds, exact)
    return lambda: list(request.infer(feeds, share_inputs=True, share_outputs=True).values())


def load_request(connection: Connection, name: str, max_batch: int = 1, bits: int = 32) -> bytes:
    """Whatever the model, it is loaded in place of the one before with as many bits."""
    path = path_of(name)
    files = path.parent.glob(f"{path.name}.data")
    args = {
        "name": f"model{bits}",
        "precision": bits,
        "model": connection.share(np.memmap(path, np.uint8, "r")),
        "files": {file.name: connection.share(np.memmap(file, np.uint8, "r")) for file in files},
        "max_batch": max_batch,
    }
    return encode("load", args)


def load(name: str, max_batch: int = 1, bits: int = 32) -> None:
    connection = Connection(1 << 30)
    connection.call(load_request(connection, name, max_batch, bits))
    connection.socket.close()


class Caller:
    """One connection that repeats one request."""

    def __init__(self, feeds: Feeds, bits: int = 32) -> None:
        self.connection = connection = Connection(128 << 20)
        args = {
            "model": f"model{bits}",
            "inputs": {key: connection.share(x) for key, x in feeds.items()},
        }
        self.request = encode("infer", args, {"out": connection.free_place()})
        self.results = [connection.view(x) for x in connection.call(self.request).values()]

    def __call__(self) -> list[np.ndarray]:
        self.connection.call(self.request)
        return self.results


class Crowd:
    """Many connections, each with one request in flight."""

    def __init__(self, feeds: Feeds, clients: int, bits: int = 32) -> None:
        self.callers = [Caller(feeds, bits) for _ in range(clients)]

    def __call__(self) -> list[np.ndarray]:
        self.latencies(0)
        return self.callers[-1].results

    def latencies(self, seconds: float) -> list[float]:
        stop, taken = time.perf_counter() + seconds, []
        waiting = {
            caller.connection.socket: (caller, time.perf_counter()) for caller in self.callers
        }
        for caller in self.callers:
            caller.connection.socket.sendall(caller.request)
        while waiting:
            for ready in select.select(waiting, [], [])[0]:
                caller, sent = waiting.pop(ready)
                caller.connection.receive()
                taken.append((now := time.perf_counter()) - sent)
                if now < stop:
                    waiting[ready] = caller, now
                    ready.sendall(caller.request)
        return taken

    def rate(self, seconds: float) -> float:
        start = time.perf_counter()
        return len(self.latencies(seconds)) / (time.perf_counter() - start)


def prepare(who: str, name: str, lengths: Lengths, seed: int, threads: int, clients: int) -> Run:
    feeds = MODELS[name].feeds(lengths, seed)
    if who == "ort":
        return ort(name, feeds, threads)
    if not who.startswith("daemon"):
        return openvino(name, feeds, threads, exact=who == "openvino")
    bits = int(who.removeprefix("daemon") or 32)
    load(name, clients, bits)
    return Crowd(feeds, clients, bits) if clients > 1 else Caller(feeds, bits)
