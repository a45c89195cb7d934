"""How the time of an inference grows with the trips of a loop, its steps or its boxes.

Ten times as many should take about ten times as long, or as n log n, which is up to 13 times here.
Inputs and results lie in shared memory, so the times are the daemon's alone.
"""

import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import numpy_helper, parser
from raw_client import Connection, encode

WIDTH, SECONDS_EACH = 64, 0.2
RANDOM = np.random.default_rng(0)

Tensors = dict[str, NDArray[Any]]


def floats(*shape: int) -> NDArray[np.float32]:
    return RANDOM.random(shape, np.float32) - np.float32(0.5)


def model(graph: str, **weights: NDArray[Any]) -> bytes:
    """The graph is in ONNX's textual syntax, without its name."""
    proto = parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> main {graph}')
    proto.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return bytes(proto.SerializeToString())


LOOP = model(
    """(int64 n, float[D] x) => (float[D] last, float[N, D] y) {
        last, y = Loop(n, "", x) <body = trip (int64 i, bool on, float[D] s) => (on, t, t) {
            p = MatMul(s, w)
            t = Tanh(p)
        }>
    }""",
    w=floats(WIDTH, WIDTH),
)
SCAN = model(
    """(float[D] x, float[N, D] rows) => (float[D] last, float[N, D] y) {
        last, y = Scan(x, rows) <
            num_scan_inputs = 1,
            body = step (float[D] s, float[D] r) => (t, t) { t = Add(s, r) }
        >
    }"""
)
LSTM = model(
    f"(float[N, 1, D] x) => (float[N, 1, 1, D] y) {{ y = LSTM <hidden_size = {WIDTH}> (x, w, r) }}",
    w=floats(1, 4 * WIDTH, WIDTH),
    r=floats(1, 4 * WIDTH, WIDTH),
)
NONZERO = model("(bool[N] x) => (int64[1, K] y) { y = NonZero(x) }")
SUPPRESSION = model(
    """(float[1, N, 4] boxes, float[1, 1, N] scores, int64[1] most) => (int64[K, 3] y) {
        y = NonMaxSuppression(boxes, scores, most, overlap)
    }""",
    overlap=np.array([0.5], np.float32),
)


def boxes(count: int, side: float) -> Tensors:
    """Boxes with sides of 0.5 to 1.5, in a square area."""
    corners = floats(1, count, 2) * np.float32(side)
    both = np.concatenate([corners, corners + 1 + floats(1, count, 2)], axis=2)
    return {"boxes": both, "scores": floats(1, 1, count), "most": np.array([count])}


class Row(NamedTuple):
    model: bytes
    smallest: int
    inputs: Callable[[int], Tensors]


ROWS = {
    "Loop": Row(LOOP, 1000, lambda n: {"n": np.array(n), "x": floats(WIDTH)}),
    "Scan": Row(SCAN, 1000, lambda n: {"x": floats(WIDTH), "rows": floats(n, WIDTH)}),
    "LSTM": Row(LSTM, 1000, lambda n: {"x": floats(n, 1, WIDTH)}),
    "NonZero": Row(NONZERO, 100_000, lambda n: {"x": floats(n) > 0}),
    "NonMaxSuppression, crowded": Row(SUPPRESSION, 1000, lambda n: boxes(n, 4)),
    "NonMaxSuppression, spread": Row(SUPPRESSION, 1000, lambda n: boxes(n, 2 * n**0.5)),
}


def best_ms(connection: Connection, inputs: Tensors) -> float:
    shared = {name: connection.share(x) for name, x in inputs.items()}
    request = encode(
        "infer", {"model": "growth", "inputs": shared}, {"out": connection.free_place()}
    )
    times: list[float] = []
    while len(times) < 3 or sum(times) < SECONDS_EACH:
        start = time.perf_counter()
        connection.call(request)
        times.append(time.perf_counter() - start)
    return min(times) * 1e3


def main() -> None:
    print(f"{'':27}{'n':>8}{'ms at n':>10}{'at 10 n':>10}{'at 100 n':>10}{'ratios':>14}")
    connection = Connection()
    for name, row in ROWS.items():
        file = connection.share(np.frombuffer(row.model, np.uint8))
        connection.call(encode("load", {"name": "growth", "model": file}))
        times = [best_ms(connection, row.inputs(row.smallest * factor)) for factor in (1, 10, 100)]
        cells = [f"{ms:10.3f}" for ms in times] + [f"{b / a:7.1f}" for a, b in pairwise(times)]
        print(f"{name:27}{row.smallest:8}", *cells, sep="")


if __name__ == "__main__":
    main()
