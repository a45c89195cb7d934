"""ResNet-18 through the daemon, beside PyTorch and ONNX Runtime called in-process.

Checks the logits against PyTorch's, times batches of 1 and 8, and measures the memory of eight
workers. Each contender has a process of its own, and they take turns. The daemon starts from uint8
pixels; the peers are given floats that are already normalised.

    ./dev bench resnet
"""

import argparse
import json
import os
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "client/python"), str(ROOT / "client/python/examples")]
import resnet18  # noqa: E402
import tensord  # noqa: E402

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
PEERS = Path(os.environ.get("TENSORD_PEERS", CACHE / "tensord-peers"))
THREADS = len(os.sched_getaffinity(0))
TOLERANCE = 1e-3
WORKERS = 8


def normalised(pixels):
    mean, deviation = resnet18.MEAN[:, None, None], resnet18.DEVIATION[:, None, None]
    return ((pixels - mean) / deviation).astype(np.float32)


def peer_network(x, conv_and_norm, relu, max_pool, add):
    """Up to the last block, from the weights as they were published."""
    x = max_pool(relu(conv_and_norm(x, "conv1", "bn1", 2)))
    for block, stride in resnet18.BLOCKS:
        y = relu(conv_and_norm(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = conv_and_norm(y, f"{block}.conv2", f"{block}.bn2", 1)
        if stride > 1:
            x = conv_and_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = relu(add(y, x))
    return x


def prepare_daemon(_weights, pixels):
    client = tensord.connect()
    x, out = client.empty(pixels.shape, np.uint8), client.empty((len(pixels), 1000))
    x[...] = pixels
    steps = client.pipeline()
    resnet18.logits(steps, x)
    return lambda: steps.run(out=out)


def prepare_torch(weights, pixels):
    """Eager, with batch norms folded and channels last."""
    import torch
    from torch.nn import functional
    from torch.nn.utils.fusion import fuse_conv_bn_weights

    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    fused = {}

    def tensor(name):
        return torch.from_numpy(weights[name])

    def conv_and_norm(x, conv, norm, stride):
        if conv not in fused:
            parts = [
                tensor(f"{norm}.{p}") for p in ("running_mean", "running_var", "weight", "bias")
            ]
            kernel, bias = fuse_conv_bn_weights(
                tensor(f"{conv}.weight"), None, *parts[:2], 1e-5, *parts[2:]
            )
            fused[conv] = kernel.data.contiguous(memory_format=torch.channels_last), bias.data
        kernel, bias = fused[conv]
        return functional.conv2d(x, kernel, bias, stride, kernel.shape[-1] // 2)

    def max_pool(x):
        return functional.max_pool2d(x, 3, 2, 1)

    x = torch.from_numpy(normalised(pixels)).contiguous(memory_format=torch.channels_last)
    last = tensor("fc.weight"), tensor("fc.bias")

    def run():
        features = peer_network(x, conv_and_norm, torch.relu_, max_pool, torch.Tensor.add_)
        return functional.linear(features.mean((2, 3)), *last).numpy()

    return run


def prepare_ort(weights, pixels):
    """With all graph optimisations, which fold the batch norms and fuse the rest."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    nodes = []

    def node(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [f"value{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def conv_and_norm(x, conv, norm, stride):
        pads = [weights[f"{conv}.weight"].shape[-1] // 2] * 4
        x = node("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=pads)
        parts = [f"{norm}.{p}" for p in ("weight", "bias", "running_mean", "running_var")]
        return node("BatchNormalization", x, *parts)

    def max_pool(x):
        return node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    x = peer_network(
        "x", conv_and_norm, lambda x: node("Relu", x), max_pool, lambda *p: node("Add", *p)
    )
    x = node(
        "Gemm", node("Flatten", node("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1
    )
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, pixels.shape)],
        [helper.make_tensor_value_info(x, TensorProto.FLOAT, None)],
        [numpy_helper.from_array(weights[name], name) for name in weights if "tracked" not in name],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    feeds = {"x": normalised(pixels)}
    return lambda: session.run(None, feeds)[0]


CONTENDERS = {"tensord": prepare_daemon, "torch": prepare_torch, "ort": prepare_ort}


def serve(name, folder, batch):
    """Prints the logits, then a median time for each line of input, which gives the seconds."""
    run = CONTENDERS[name](
        np.load(f"{folder}/weights.npz"), np.load(f"{folder}/pixels.npy")[:batch]
    )
    print(json.dumps(run().tolist()), flush=True)
    for line in sys.stdin:
        times, stop = [], time.perf_counter() + float(line)
        while len(times) < 3 or time.perf_counter() < stop:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        print(statistics.median(times), flush=True)


class Contender:
    def __init__(self, stack, name, folder, batch):
        python = sys.executable if name == "tensord" else PEERS / name / "bin/python"
        command = [python, __file__, "--serve", name, folder, str(batch)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = stack.enter_context(subprocess.Popen(command, **pipes))
        self.logits = np.array(json.loads(self.process.stdout.readline()))

    def time(self, seconds):
        time.sleep(0.1)  # until the last contender's threads have stopped spinning
        print(seconds, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())


def compare_speed(folder, batch, rounds):
    with ExitStack() as stack:
        contenders = {name: Contender(stack, name, folder, batch) for name in CONTENDERS}
        turns = [[each.time(0.3) for each in contenders.values()] for _ in range(rounds)]
    misses = {
        name: abs(c.logits - contenders["torch"].logits).max() for name, c in contenders.items()
    }
    ratio = statistics.median(min(peers) / ours for ours, *peers in turns)
    medians = zip(contenders, np.median(turns, axis=0), strict=True)
    print(
        f"batch {batch}:",
        *(f"{name} {1000 * seconds:.1f} ms," for name, seconds in medians),
        end=" ",
    )
    print(f"{ratio:.2f}x the faster peer; logits within {misses['tensord']:.1e} of PyTorch's")
    if not all(miss <= TOLERANCE for miss in misses.values()):
        sys.exit(f"the logits differ from PyTorch's: {misses}")


def proportional_megabytes(pid):
    """Each shared page counts once over all the processes that map it."""
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1024


def daemon_pid():
    with socket.socket(socket.AF_UNIX) as probe:
        probe.connect(os.environ["TENSORD_ADDRESS"].removeprefix("unix:"))
        return struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


def compare_memory(folder):
    for name in ("tensord", "torch"):
        with ExitStack() as stack:
            pids = [Contender(stack, name, folder, 1).process.pid for _ in range(WORKERS)]
            workers = sum(map(proportional_megabytes, pids))
            daemon = proportional_megabytes(daemon_pid()) if name == "tensord" else 0
        print(f"{WORKERS} workers on {name}: {workers + daemon:.0f} MiB (daemon {daemon:.0f})")


def write_inputs(folder):
    """Eight crops of the cat."""
    from PIL import Image

    np.savez(f"{folder}/weights.npz", **resnet18.read_weights(None))
    photo = np.asarray(Image.open(ROOT / "docs/images/cat.png").convert("RGB")).transpose(2, 0, 1)
    crops = [photo[:, start : start + 224, start : start + 224] for start in range(0, 32, 4)]
    np.save(f"{folder}/pixels.npy", np.stack(crops))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--serve", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(*options.serve[:2], int(options.serve[2]))
        return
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
