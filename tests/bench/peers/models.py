"""Times whole models through the socket, beside ONNX Runtime and OpenVINO in-process, in turns.

latency     one request at a time, beside peers on as many threads as the daemon has
throughput  16 connections with one sample each, beside a single-threaded peer on every core

`ratio` is the faster peer's time over the daemon's, the median over the rounds. Results are checked
against ONNX Runtime's, on fresh random input, before they are timed.
"""

import argparse
import secrets
import statistics
import sys
import time
from contextlib import ExitStack

from turns import THREADS, Contender, print_mean, ratio
from zoo import MODELS, OTHERS, ZOO, Lengths

COLUMNS = ("ort", "openvino", "daemon")
CLIENTS = 16
TOLERANCE = 1e-3  # of each output's largest value

Processes = dict[str, list[Contender]]


def check_results(name: str, contenders: list[Contender]) -> None:
    """The first contender is ONNX Runtime."""
    expected = contenders[0].outputs()
    for contender in contenders[1:]:
        for got, wanted in zip(contender.outputs(), expected, strict=True):
            if (
                got.shape != wanted.shape
                or not abs(got - wanted).max() <= TOLERANCE * abs(wanted).max()
            ):
                sys.exit(f"{name}: the result of {contender.name} differs from ONNX Runtime's")


def prepare(processes: Processes, name: str, lengths: Lengths, clients: int) -> None:
    seed = secrets.randbits(32)
    for who, group in processes.items():
        for contender in group:
            contender.ask("prepare", who, name, lengths, seed, THREADS // len(group), clients)
    check_results(name, [group[0] for group in processes.values()])


def time_per_request(group: list[Contender], is_latency: bool) -> float:
    time.sleep(0.06)  # lets the previous contender's threads stop spinning
    if is_latency:
        return float(group[0].ask("time", 0.2))
    for contender in group:
        contender.send("rate", 1.0)
    return 1 / float(sum(contender.receive() for contender in group))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=["latency", "throughput"])
    parser.add_argument("only", nargs="*", help="names of models, or `others` (default: the zoo)")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    is_latency = options.mode == "latency"
    names = OTHERS if options.only == ["others"] else options.only or ZOO
    if unknown := set(names) - set(MODELS):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")

    ratios = {}
    print(f"{f'ms a request, {THREADS} threads':28}", *(f"{c:>9}" for c in (*COLUMNS, "ratio")))
    with ExitStack() as stack:
        copies = {who: 1 if is_latency or who == "daemon" else THREADS for who in COLUMNS}
        processes = {
            who: [Contender(stack, who, "zoo_contenders") for _ in range(copies[who])]
            for who in COLUMNS
        }
        for name in names:
            for lengths in MODELS[name].timed if is_latency else MODELS[name].served:
                prepare(processes, name, lengths, 1 if is_latency else CLIENTS)
                rounds = [
                    {who: time_per_request(processes[who], is_latency) for who in COLUMNS}
                    for _ in range(options.rounds)
                ]
                times = {who: [turn[who] for turn in rounds] for who in COLUMNS}
                label = f"{name} {'x'.join(map(str, lengths))}"
                ratios[label] = ratio(times)
                medians = (f"{statistics.median(times[who]) * 1e3:9.2f}" for who in COLUMNS)
                print(f"{label:28}", *medians, f"{ratios[label]:9.2f}", flush=True)
    if ratios:
        print_mean(ratios)


if __name__ == "__main__":
    main()
