"""Requests a second over HTTP on loopback, from 16 connections, each beside its peer in turn.

`ratio` is the daemon's rate over the peer's, the median over the rounds.
"""

import argparse
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from serving import PROGRAMS, output
from zoo import MODELS, path_of

CONNECTIONS = 16
NGINX = """daemon off; pid pid; error_log stderr; worker_processes auto; user {user};
events {{}}
http {{ access_log off; keepalive_requests 1000000000; open_file_cache max=10;
  server {{ listen 127.0.0.1:{port}; root .; }} }}
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def start(stack: ExitStack, command: Sequence[str | Path], **env: str) -> None:
    process = stack.enter_context(subprocess.Popen(command, env=os.environ | env))
    stack.callback(process.terminate)


def fetch(url: str, body: str | None = None) -> bytes:
    """Waits for a server that is still starting."""
    for _ in range(600):
        try:
            with urllib.request.urlopen(url, body.encode() if body else None) as reply:
                return bytes(reply.read())
        except OSError:
            time.sleep(0.1)
    sys.exit(f"{url} does not answer")


def save_models(folder: Path) -> None:
    encoder = onnx.load(path_of("minilm"))
    tokens = encoder.graph.output.pop().name
    encoder.graph.node.append(
        helper.make_node("ReduceMean", [tokens], ["pooled"], axes=[1], keepdims=0)
    )
    encoder.graph.output.append(helper.make_tensor_value_info("pooled", 1, ["batch", 384]))
    onnx.save(encoder, folder / "pooled.onnx")
    x, y = (helper.make_tensor_value_info(name, 1, [1, 4]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "relu.onnx"
    )


def body_of(feeds: dict[str, np.ndarray], datatype: str) -> str:
    inputs = [
        {"name": name, "datatype": datatype, "shape": x.shape, "data": x.ravel().tolist()}
        for name, x in feeds.items()
    ]
    return json.dumps({"inputs": inputs})


def wrk_rate(url: str, body: str | None, seconds: int) -> float:
    with tempfile.NamedTemporaryFile("w") as script:
        print(
            f'wrk.method = "POST"\nwrk.body = [=[{body}]=]' if body else "", file=script, flush=True
        )
        report = output(["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}", "-s", script.name, url])
    rate = re.search(r"Requests/sec: *([\d.]+)", report)
    if not rate or "Non-2xx" in report or "Socket errors" in report:
        sys.exit(report)
    return float(rate[1])


def resnet_rate(address: str, seconds: int) -> float:
    words = f"--connect {address} --connections {CONNECTIONS} --duration {seconds} --json"
    call = "infer model=resnet18 pixels=1x3x224x224"
    report = output([PROGRAMS / "tensord-bench", *words.split(), *call.split()])
    return float(json.loads(report)["throughput"])


Rate = Callable[[int], float]


def start_contenders(stack: ExitStack) -> dict[str, tuple[Rate, Rate]]:
    """Gives each row's peer and the daemon."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    save_models(folder)
    ours, tcp, fastapi, nginx = (free_port() for _ in range(4))
    flags = f"--http=tcp:127.0.0.1:{ours} --listen=tcp:127.0.0.1:{tcp} --max-batch=pooled=16"
    models = [f"--models={folder}", f"--models={path_of('resnet18')}"]
    start(stack, [PROGRAMS / "tensord", "--log-level=warning", *flags.split(), *models])
    service = f"http_peer:app --port {fastapi} --workers {len(os.sched_getaffinity(0))}"
    command = [sys.executable, "-m", "uvicorn", *service.split(), "--log-level=warning"]
    start(stack, [*command, f"--app-dir={Path(__file__).parent}"], MODEL=f"{folder}/pooled.onnx")
    (folder / "nginx.conf").write_text(NGINX.format(port=nginx, user=folder.owner()))
    start(stack, ["/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf"])

    sentence = body_of(MODELS["minilm"].feeds((1, 16)), "INT64")
    row = body_of({"x": np.array([[1, -2, 3.5, 0.25]])}, "FP32")
    pooled = [f"http://127.0.0.1:{port}/v2/models/pooled/infer" for port in (fastapi, ours)]
    theirs, mine = (json.loads(fetch(url, sentence))["outputs"][0]["data"] for url in pooled)
    np.testing.assert_allclose(mine, theirs, atol=1e-4)
    relu, file = f"http://127.0.0.1:{ours}/v2/models/relu/infer", f"http://127.0.0.1:{nginx}/reply"
    (folder / "reply").write_bytes(fetch(relu, row))
    fetch(file)
    return {
        "minilm_json": (
            partial(wrk_rate, pooled[0], sentence),
            partial(wrk_rate, pooled[1], sentence),
        ),
        "resnet18_binary": (
            partial(resnet_rate, f"tcp:127.0.0.1:{tcp}"),
            partial(resnet_rate, f"http://127.0.0.1:{ours}"),
        ),
        "one_node_json": (partial(wrk_rate, file, None), partial(wrk_rate, relu, row)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=2)
    options = parser.parse_args()
    with ExitStack() as stack:
        rows = start_contenders(stack)
        print(f"{'':16} {'peer':>10} {'daemon':>10} {'ratio':>8}")
        for name, (peer, daemon) in rows.items():
            peer(1), daemon(1)
            turns = [
                (peer(options.seconds), daemon(options.seconds)) for _ in range(options.rounds)
            ]
            ratio = statistics.median(ours / theirs for theirs, ours in turns)
            medians = (f"{statistics.median(rates):10.0f}" for rates in zip(*turns, strict=True))
            print(f"{name:16}", *medians, f"{ratio:8.2f}", flush=True)


if __name__ == "__main__":
    main()
