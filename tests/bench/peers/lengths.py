"""Times jobs whose shapes keep changing, through tensord.InferenceSession, beside the sessions of
ONNX Runtime and OpenVINO, in turns. It also times a call at a new length beside its repeat.

`ratio` is the faster peer's time over the daemon's, the median over the rounds. Results are checked
against ONNX Runtime's before they are timed.
"""

import argparse
import secrets
import statistics
import sys
import time
from contextlib import ExitStack

from session_contenders import JOBS, chosen_jobs, open_session
from turns import THREADS, Contender, error_of, print_mean, ratio
from zoo import MODELS, Lengths

COLUMNS = ("ort", "openvino", "daemon")
# Sentences of about 128 tokens in no order, and the steps of a decoder.
NEW_LENGTHS: dict[str, list[Lengths]] = {
    "minilm": [(1, 103 + 19 * i % 51) for i in range(51)],
    "smollm2": [(1, 1, past + 1, past) for past in range(103, 154)],
}


def check_results(name: str, contenders: list[Contender]) -> None:
    """The first contender is ONNX Runtime."""
    model = MODELS[name]
    expected = contenders[0].outputs()[model.checked]
    for contender in contenders[1:]:
        if not (error := error_of(contender.outputs()[model.checked], expected)) <= model.tolerance:
            sys.exit(f"{name}: the result of {contender.name} has an error of {error:.0e}")


def compare(contenders: list[Contender], name: str, rounds: int) -> float:
    seed = secrets.randbits(32)
    contenders = [c for c in contenders if MODELS[name].for_openvino or c.name != "openvino"]
    for contender in contenders:
        contender.ask("prepare", contender.name, name, seed, THREADS)
    check_results(name, contenders)
    times: dict[str, list[float]] = {contender.name: [] for contender in contenders}
    for _ in range(rounds):
        for contender in contenders:
            time.sleep(0.06)  # lets the previous contender's threads stop spinning
            times[contender.name].append(contender.ask("once"))
    medians = (
        f"{statistics.median(times[who]) * 1e3:9.1f}" if who in times else f"{'-':>9}"
        for who in COLUMNS
    )
    print(f"{name:28}", *medians, f"{ratio(times):9.2f}", flush=True)
    return ratio(times)


def time_new_lengths(name: str) -> None:
    infer = open_session("daemon", name, THREADS)
    new: list[float] = []
    seen: list[float] = []
    # All inputs are made first, so that both kinds of call come straight after another.
    for feeds in [MODELS[name].feeds(lengths) for lengths in NEW_LENGTHS[name]]:
        for times in (new, seen):
            start = time.perf_counter()
            infer(feeds)
            times.append(time.perf_counter() - start)
    excess = statistics.median(first / second - 1 for first, second in zip(new, seen, strict=True))
    medians = (f"{statistics.median(times) * 1e3:9.2f}" for times in (new, seen))
    print(f"{name:28}", *medians, f"{excess:9.1%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("only", nargs="*", help=f"`dynamic`, or of {', '.join(JOBS)}")
    parser.add_argument("--rounds", type=int, default=5, help="0 leaves the peers out")
    options = parser.parse_args()
    names = chosen_jobs(options.only)
    if unknown := set(options.only) - {*JOBS, "dynamic"}:
        parser.error(f"no such job: {', '.join(sorted(unknown))}")

    print(f"{'ms a call':28}", *(f"{c:>9}" for c in ("new", "seen", "excess")))
    for name in filter(NEW_LENGTHS.__contains__, names):
        time_new_lengths(name)
    if options.rounds > 0:
        print(f"{f'ms a job, {THREADS} threads':28}", *(f"{c:>9}" for c in (*COLUMNS, "ratio")))
        with ExitStack() as stack:
            contenders = [Contender(stack, who, "session_contenders") for who in COLUMNS]
            print_mean({name: compare(contenders, name, options.rounds) for name in names})


if __name__ == "__main__":
    main()
