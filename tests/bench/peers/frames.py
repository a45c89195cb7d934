"""Times the way from a decoded frame to a model's input, beside two ways of doing it in OpenCV.

`ratio` is the faster way's time over the daemon's, the median over the rounds. Results are checked
against OpenCV's, on a fresh random frame, before they are timed.
"""

import secrets
import statistics
import sys
from contextlib import ExitStack

from frame_jobs import JOBS, STD
from turns import THREADS, Contender, print_mean, ratio, take_turns

COLUMNS = ("cv_blob", "cv_planes", "daemon")


def main() -> None:
    ratios = {}
    print(f"{f'ms a frame, {THREADS} threads':28}", *(f"{c:>9}" for c in (*COLUMNS, "ratio")))
    with ExitStack() as stack:
        contenders = [Contender(stack, who, "frame_contenders") for who in COLUMNS]
        for name, job in JOBS.items():
            seed = secrets.randbits(32)
            for contender in contenders:
                contender.ask("prepare", contender.name, name, seed, THREADS)
            expected, *others = (contender.outputs()[0] for contender in contenders)
            if not all(abs(got - expected).max() <= job.levels / min(STD) for got in others):
                sys.exit(f"{name}: the results differ")
            times = take_turns(contenders, rounds=5, seconds=0.2)
            ratios[name] = ratio(times)
            medians = (f"{statistics.median(times[who]) * 1e3:9.2f}" for who in COLUMNS)
            print(f"{name:28}", *medians, f"{ratios[name]:9.2f}", flush=True)
    print_mean(ratios)


if __name__ == "__main__":
    main()
