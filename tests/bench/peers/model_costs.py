"""Measures what serving a model costs beside its speed: loading, waits and memory."""

import os
import socket
import statistics
import struct
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import tensord
import zoo_contenders
from onnx import helper, numpy_helper
from raw_client import Connection, encode
from turns import THREADS, Contender
from zoo import MODELS, ZOO, path_of
from zoo_contenders import Caller, Crowd, load, load_request

MIB = 1 << 20


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1e3


def median_ms(work: Callable[[], object]) -> float:
    return statistics.median(milliseconds(work) for _ in range(5))


def our_load_ms() -> float:
    """From the file on. Neither this nor the peer's time includes freeing a model."""
    time.sleep(0.1)
    with tensord.connect() as client:
        taken = milliseconds(lambda: client.load(path_of("resnet50"), name="timed"))
        client.unload("timed")
    return taken


def start_ms() -> float:
    """From starting a daemon with the file until it is ready."""
    program = Path(f"/proc/{daemon_pid()}/exe").readlink()
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--listen", f"unix:{folder}/socket", "--models", str(path_of("resnet50"))]
        time.sleep(0.1)
        start = time.perf_counter()
        with subprocess.Popen([program, *flags], stderr=subprocess.PIPE, text=True) as daemon:
            assert daemon.stderr
            is_ready = any("is ready" in line for line in daemon.stderr)
            taken = (time.perf_counter() - start) * 1e3
            daemon.terminate()
            daemon.communicate()
    assert is_ready
    return taken


def their_load_ms() -> float:
    time.sleep(0.1)
    sessions = []
    return milliseconds(lambda: sessions.append(zoo_contenders.ort("resnet50", {}, THREADS)))


def compare_loading() -> None:
    connection, pings, done = Connection(MIB), [], threading.Event()

    def ping() -> None:
        while not done.wait(0.001):
            pings.append(milliseconds(lambda: connection.call(encode("ping"))))

    rounds = [(start_ms(), our_load_ms(), their_load_ms()) for _ in range(15)]
    started, sent, theirs = np.median(rounds, axis=0)
    loader = Connection(1 << 30)
    load_shared = partial(loader.call, load_request(loader, "resnet50"))
    daemons_part = median_ms(load_shared)
    (thread := threading.Thread(target=ping)).start()
    median_ms(load_shared)
    done.set()
    thread.join()
    print(f"loading ResNet-50: ONNX Runtime {theirs:.0f} ms; --models {started:.0f} ms;", end=" ")
    print(f"load {daemons_part:.0f} ms, or {sent:.0f} ms with the Python client's copy")
    print(f"the longest ping during a load: {max(pings):.1f} ms")


def chain_model(nodes: int, side: int) -> np.ndarray:
    """The bytes of a model of so many products, each with a square weight of its own."""
    weight = np.eye(side, dtype=np.float32)
    weights = [numpy_helper.from_array(weight, f"w{i}") for i in range(nodes)]
    products = [helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(nodes)]
    first, last = (
        helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, [1, side])
        for i in (0, nodes)
    )
    graph = helper.make_graph(products, "chain", [first], [last], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    return np.frombuffer(model.SerializeToString(), np.uint8)


def show_scaling() -> None:
    connection = Connection(1 << 30)
    for what, sizes in {"nodes": [(2000, 4), (20000, 4)], "weights": [(8, 800), (8, 2530)]}.items():
        models = (connection.share(chain_model(*size)) for size in sizes)
        requests = (encode("load", {"name": "model32", "model": model}) for model in models)
        small, large = (median_ms(partial(connection.call, request)) for request in requests)
        print(
            f"ten times the {what}: {small:.1f} ms, then {large:.1f} ms ({large / small:.1f} times)"
        )


def show_model_sizes() -> None:
    connection = Connection(MIB)

    def held() -> int:
        return int(connection.call(encode("models"))["model32"]["bytes"])

    print(f"{'MiB':16}      file    loaded    and run")
    for name, model in ZOO.items():
        load(name)
        file = sum(path.stat().st_size for path in path_of(name).parent.glob(f"{name}.onnx*"))
        loaded = held()
        Caller(model.feeds(model.timed[0]))
        print(f"{name:16}", *(f"{size / MIB:9.1f}" for size in (file, loaded, held())))


def daemon_pid() -> int:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.connect(os.environ["TENSORD_ADDRESS"].removeprefix("unix:"))
        credentials = probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int(struct.unpack("3i", credentials)[0])


def mebibytes(pid: int, file: str, field: str) -> float:
    return int(Path(f"/proc/{pid}/{file}").read_text().split(f"{field}:")[1].split()[0]) / 1024


def show_crowd() -> None:
    load("resnet50", max_batch=16)
    for clients in (1, 16):
        Path(f"/proc/{daemon_pid()}/clear_refs").write_text("5")  # restarts the peak
        crowd = Crowd(MODELS["resnet50"].feeds((1,)), clients)
        crowd.latencies(1)
        median, tail = np.percentile(crowd.latencies(5), [50, 99]) * 1e3
        peak = mebibytes(daemon_pid(), "status", "VmHWM")
        print(f"{clients} clients: median {median:.0f} ms, p99 {tail:.0f} ms, peak {peak:.0f} MiB")


def compare_workers() -> None:
    """Proportional set sizes, in which a shared page counts once over all that map it."""
    for who in ("daemon", "ort"):
        with ExitStack() as stack:
            workers = [Contender(stack, who, "zoo_contenders", warm=False) for _ in range(8)]
            for worker in workers:
                worker.ask("prepare", who, "resnet50", (1,), 0, 1, 1)
            for worker in workers:
                worker.outputs()
            own = sum(mebibytes(worker.process.pid, "smaps_rollup", "Pss") for worker in workers)
            daemon = mebibytes(daemon_pid(), "smaps_rollup", "Pss") if who == "daemon" else 0
        print(f"8 workers with ResNet-50 on {who}: {own + daemon:.0f} MiB (daemon {daemon:.0f})")


def main() -> None:
    # Memory comes first, while the daemon has held nothing else.
    show_crowd()
    compare_workers()
    compare_loading()
    show_model_sizes()
    show_scaling()


if __name__ == "__main__":
    main()
