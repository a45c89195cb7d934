"""Runs real libraries with ONNX Runtime and through `python -m tensord`, and compares the answers.

With --time, it also gives the ratio of ONNX Runtime's time to tensord's, over three rounds.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import programs
import tensord

# The daemon must run at least so many of a program's models. It may leave others to ONNX Runtime.
LEAST_SERVED = {"fastembed": 1, "sentence_transformers": 1, "rapidocr": 3, "faster_whisper": 1}


def run(name: str, seconds: float, *launcher: str) -> tuple[Any, float, list[str]]:
    """The answers, the median time, and the reasons why models stayed with ONNX Runtime."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "result.npz")
        command = [sys.executable, *launcher, programs.__file__, name, str(path), str(seconds)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(done.stderr)
        result = np.load(path)
        reasons = re.findall(r"tensord leaves .* with ONNX Runtime: (.*)", done.stderr)
        return result["answers"], float(np.median(result["times"])) if seconds else 1, reasons


def compare(client: tensord.Client, name: str, seconds: float) -> None:
    ratios, inferences = [], client.stats()["inferences"]
    for _ in range(3 if seconds else 1):
        expected, their_time, _ = run(name, seconds)
        answers, our_time, reasons = run(name, seconds, "-m", "tensord")
        ratios.append(their_time / our_time)
        assert answers.size > 0
        if answers.dtype.kind == "U":
            np.testing.assert_array_equal(answers, expected)
        else:
            np.testing.assert_allclose(answers, expected, atol=1e-3 * np.abs(expected).max())
    served = client.models()
    assert len(served) >= LEAST_SERVED.get(name, 0), reasons
    assert reasons or client.stats()["inferences"] > inferences, "nothing reached the daemon"
    for model in served:
        client.unload(model)
    ratio = f"; ratio {np.median(ratios):.2f}" if seconds else ""
    print(f"{name}: the same answers; {len(served)} models in the daemon{ratio}", flush=True)
    for reason in reasons:
        print(f"  left to ONNX Runtime: {reason}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(programs.PROGRAMS))
    parser.add_argument("--time", action="store_true")
    options = parser.parse_args()
    with tensord.connect() as client:
        for name in options.names or programs.PROGRAMS:
            compare(client, name, 1.5 if options.time else 0)


if __name__ == "__main__":
    main()
