"""Times whole models through the socket, beside ONNX Runtime and OpenVINO in-process, in turns.

latency     one request at a time, beside peers on as many threads as the daemon has
throughput  16 connections with one sample each, beside a single-threaded peer on every core

`openvino` is held to float32, and `ov_default` is not: it takes bfloat16 where it can.
A time is followed by the error: the L2 norm of the difference from ONNX Runtime's result, on fresh
random input, as a share of that result. For a quantised file, that is the result of its float32
original. A ratio is the fastest peer's time over the daemon's, the median over the rounds.
"""

import argparse
import secrets
import statistics
import sys
import time
from contextlib import ExitStack

from turns import THREADS, Contender, error_of, print_mean, ratio
from zoo import MODELS, Lengths, chosen

CLIENTS = 16
ROUGH_TOLERANCE = 0.5
FLOAT32 = ("ort", "openvino", "daemon32")
OPENVINO = ("openvino", "ov_default")

Processes = dict[str, list[Contender]]


def prepare(processes: Processes, name: str, lengths: Lengths, clients: int) -> dict[str, float]:
    """Returns each contender's error."""
    seed, judge = secrets.randbits(32), processes["ort"][0]
    judge.ask("prepare", "ort", MODELS[name].original or name, lengths, seed, THREADS, 1)
    expected, errors = judge.outputs(), {}
    for who, group in processes.items():
        for contender in group:
            contender.ask("prepare", who, name, lengths, seed, THREADS // len(group), clients)
        errors[who] = error_of(group[0].outputs(), expected)
        is_exact = who in FLOAT32 and not MODELS[name].original
        if not errors[who] <= (MODELS[name].tolerance if is_exact else ROUGH_TOLERANCE):
            sys.exit(f"{name}: the result of {who} differs from ONNX Runtime's")
    return errors


def time_per_request(group: list[Contender], is_latency: bool) -> float:
    time.sleep(0.06)  # lets the previous contender's threads stop spinning
    if is_latency:
        return float(group[0].ask("time", 0.2))
    for contender in group:
        contender.send("rate", 1.0)
    return 1 / float(sum(contender.receive() for contender in group))


def measure(
    processes: Processes, name: str, lengths: Lengths, options: argparse.Namespace
) -> tuple[dict[str, list[float]], list[str]]:
    """The times of those who can run the model, and a cell of the table for each contender."""
    is_latency = options.mode == "latency"
    able = {
        who: group
        for who, group in processes.items()
        if MODELS[name].for_openvino or who not in OPENVINO
    }
    errors = prepare(able, name, lengths, 1 if is_latency else CLIENTS)
    times: dict[str, list[float]] = {who: [] for who in able}
    for _ in range(options.rounds):
        for who, group in able.items():
            times[who].append(time_per_request(group, is_latency))
    cells = {who: f"{statistics.median(times[who]) * 1e3:8.2f} {errors[who]:.0e}" for who in able}
    return times, [cells.get(who, f"{'-':>14}") for who in processes]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=["latency", "throughput"])
    parser.add_argument(
        "only", nargs="*", help="models, `others` or `quantized` (default: the zoo)"
    )
    parser.add_argument(
        "--precision", type=int, choices=[32, 16, 8], action="append", help="may be repeated"
    )
    parser.add_argument("--defaults", action="store_true", help="time ov_default too")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_intermixed_args()
    if set(options.only) - {*MODELS, "others", "quantized"}:
        parser.error(f"the models are: {', '.join(MODELS)}")
    return options


def main() -> None:
    options = parse_options()
    is_latency = options.mode == "latency"
    daemons = [f"daemon{bits}" for bits in options.precision or [32]]
    peers = {"float32 peers": ["ort", "openvino"]}
    if options.defaults:
        peers["default peers"] = ["ort", "ov_default"]
    columns = [*dict.fromkeys(who for group in peers.values() for who in group), *daemons]
    ratios: dict[tuple[str, str], dict[str, float]] = {(d, p): {} for p in peers for d in daemons}
    print(f"{f'ms a request, {THREADS} threads':28}", *(f"{c:>14}" for c in columns), " ratios")
    with ExitStack() as stack:
        copies = {who: 1 if is_latency or who in daemons else THREADS for who in columns}
        processes = {
            who: [Contender(stack, who, "zoo_contenders") for _ in range(copies[who])]
            for who in columns
        }
        for name in chosen(options.only):
            for lengths in MODELS[name].timed if is_latency else MODELS[name].served:
                times, cells = measure(processes, name, lengths, options)
                label = f"{name} {'x'.join(map(str, lengths))}"
                for (daemon, kind), rows in ratios.items():
                    theirs = {who: times[who] for who in peers[kind] if who in times}
                    rows[label] = ratio(theirs | {"daemon": times[daemon]})
                print(
                    f"{label:28}",
                    *cells,
                    *(f"{r[label]:5.2f}" for r in ratios.values()),
                    flush=True,
                )
    for (daemon, kind), rows in ratios.items():
        if rows:
            print(f"{daemon} beside the {kind}: ", end="")
            print_mean(rows)


if __name__ == "__main__":
    main()
