"""ResNet-18 through the daemon, beside PyTorch and ONNX Runtime called in-process.

Checks the logits against PyTorch's, times batches of 1 and 8, and measures the memory of eight
workers. Each contender has a process of its own, and they take turns. The daemon starts from uint8
pixels; the peers are given floats that are already normalised.

    ./dev bench resnet
"""

import argparse
import os
import socket
import statistics
import struct
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import resnet18
import tensord
from PIL import Image
from turns import PEERS, Contender, ratio, take_turns

CAT = Path(__file__).resolve().parents[3] / "docs/images/cat.png"
TOLERANCE = 1e-3
WORKERS = 8


def start(stack: ExitStack, name: str, folder: str, batch: int, warm: bool) -> Contender:
    contender = Contender(stack, name, "resnet_models", warm)
    contender.ask("prepare", name, folder, batch)
    return contender


def compare_speed(folder: str, batch: int, rounds: int) -> None:
    with ExitStack() as stack:
        contenders = [start(stack, name, folder, batch, warm=True) for name in ("daemon", *PEERS)]
        logits = {contender.name: contender.output() for contender in contenders}
        misses = {name: abs(got - logits["torch"]).max() for name, got in logits.items()}
        if not all(miss <= TOLERANCE for miss in misses.values()):
            sys.exit(f"the logits differ from PyTorch's: {misses}")
        times = take_turns(contenders, rounds, 0.3)
    medians = (f"{name} {1000 * statistics.median(times[name]):.1f} ms," for name in times)
    print(f"batch {batch}:", *medians, f"{ratio(times):.2f}x the faster peer;", end=" ")
    print(f"logits within {misses['daemon']:.1e} of PyTorch's")


def proportional_mebibytes(pid: int) -> float:
    """Each shared page counts once over all the processes that map it."""
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1024


def daemon_pid() -> int:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.connect(os.environ["TENSORD_ADDRESS"].removeprefix("unix:"))
        credentials = probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int(struct.unpack("3i", credentials)[0])


def compare_memory(folder: str) -> None:
    for name in ("daemon", "torch"):
        with ExitStack() as stack:
            workers = [start(stack, name, folder, 1, warm=False) for _ in range(WORKERS)]
            for worker in workers:
                worker.output()
            own = sum(proportional_mebibytes(worker.process.pid) for worker in workers)
            daemon = proportional_mebibytes(daemon_pid()) if name == "daemon" else 0
        print(f"{WORKERS} workers on {name}: {own + daemon:.0f} MiB (daemon {daemon:.0f})")


def write_inputs(folder: str) -> None:
    """The weights, and eight crops of the cat."""
    weights: dict[str, Any] = resnet18.read_weights(None)
    np.savez(f"{folder}/weights.npz", **weights)
    photo = np.asarray(Image.open(CAT).convert("RGB")).transpose(2, 0, 1)
    crops = [photo[:, at : at + 224, at : at + 224] for at in range(0, 32, 4)]
    np.save(f"{folder}/pixels.npy", np.stack(crops))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, tensord.connect() as client:
        write_inputs(folder)
        resnet18.store_model(client)
        if options.only != "speed":
            compare_memory(folder)
        if options.only != "memory":
            for batch in (1, 8):
                compare_speed(folder, batch, options.rounds)


if __name__ == "__main__":
    main()
