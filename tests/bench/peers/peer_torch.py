"""Each workload as PyTorch runs it at its fastest: no autograd, and gradients called directly."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from workloads import Args, steps_of

aten = torch.ops.aten
VERSION = f"PyTorch {torch.__version__}"


def batched(x: torch.Tensor) -> torch.Tensor:
    return x if x.ndim == 4 else x[(None,) * (4 - x.ndim)]


def bind(op: str, a: Args) -> Callable[[Any], Any] | None:
    """A function of `x`. What training would keep from the forward pass is made here, untimed."""
    p, k, groups = a.get("pads", 0), a.get("kernel"), a.get("groups", 1)
    s = a.get("stride", k if "pool" in op else 1)
    d, scale = a.get("dilation", 1), a.get("scale", 2)
    rows = a.get("layout", "rows") == "rows"
    grad: Any = a.get("grad")
    match op:
        case "pad" if a.get("mode") == "circular" and p > min(a["x"].shape[-2:]):
            return lambda x: torch.from_numpy(np.pad(x, [(0, 0)] * 2 + [(p, p)] * 2, "wrap"))
        case "pad":
            return lambda x: F.pad(batched(x), [p] * 4, a.get("mode", "constant"))
        case "pad_backward" if a["mode"] != "circular":
            like = torch.empty(
                *grad.shape[:2], grad.shape[2] - 2 * p, grad.shape[3] - 2 * p, dtype=grad.dtype
            )
            backward = (
                aten.replication_pad2d_backward
                if a["mode"] == "replicate"
                else aten.reflection_pad2d_backward
            )
            return lambda _: backward(grad, like, [p] * 4)
        case "upsample_nearest":
            return lambda x: F.interpolate(batched(x), scale_factor=scale)
        case "upsample_nearest_backward":
            size = [*grad.shape[:2], *(n // scale for n in grad.shape[2:])]
            return lambda _: aten.upsample_nearest2d_backward(grad, grad.shape[2:], size)
        case "bias_add":
            return lambda x: x + a["bias"]
        case "bias_add_backward":
            return lambda _: grad.sum_to_size(a["shape"])
        case "im2col" if rows:

            def patches(x: torch.Tensor) -> torch.Tensor:
                windows = (F.pad(x, [p] * 4) if p else x).unfold(2, k, s).unfold(3, k, s)
                return windows.permute(0, 2, 3, 1, 4, 5).contiguous().flatten(3).flatten(1, 2)

            return patches
        case "im2col":
            return lambda x: F.unfold(x, k, padding=p, stride=s)
        case "col2im":
            return lambda _: F.fold(
                a["cols"].mT if rows else a["cols"], a["size"], k, padding=p, stride=s
            )
        case "max_pool" | "avg_pool" if k is None:
            return lambda x: (torch.amax if op == "max_pool" else torch.mean)(x, (-2, -1))
        case "max_pool":
            return lambda x: F.max_pool2d(batched(x), k, s, p, d)
        case "max_pool_backward":
            where = F.max_pool2d(a["x"], k, s, p, return_indices=True)[1]
            return lambda x: aten.max_pool2d_with_indices_backward(
                grad, x, [k] * 2, [s] * 2, [p] * 2, [1, 1], False, where
            )
        case "avg_pool":
            return lambda x: F.avg_pool2d(x, k, s, p)
        case "resize" if a["x"].dtype != torch.uint8:  # it rounds bytes between its two passes
            how = {"mode": a.get("mode", "bilinear"), "antialias": a.get("antialias", False)}
            return lambda x: F.interpolate(batched(x), a["size"], **how)
        case "avg_pool_backward":
            like, window = torch.empty(*grad.shape[:2], *a["size"]), ([k] * 2, [s] * 2, [p] * 2)
            return lambda _: aten.avg_pool2d_backward(grad, like, *window, False, True, None)
        case "resize_backward":
            size = [*grad.shape[:2], *a["size"]]
            return lambda _: aten.upsample_bilinear2d_backward(grad, grad.shape[2:], size, False)
        case "conv":
            return lambda x: F.conv2d(x, a["weight"], None, s, p, d, groups)
        case "conv_backward_input":
            size = [len(grad), a["weight"].shape[1] * groups, *a["size"]]
            return lambda _: torch.nn.grad.conv2d_input(size, a["weight"], grad, s, p, d, groups)
        case "conv_backward_weight":
            return lambda x: torch.nn.grad.conv2d_weight(
                x, [grad.shape[1], x.shape[1] // groups, k, k], grad, s, p, d, groups
            )
        case "relu":
            return lambda x: x.relu() if "x" in a else x.relu_()
        case "matmul":
            left, right = (a[key].mT if a.get(f"transpose_{key}") else a[key] for key in "ab")
            return lambda _: left @ right
        case "add":
            return lambda _: torch.add(a["a"], a["b"], alpha=a.get("scale", 1))
        case "mul":
            return lambda _: a["a"] * a["b"]
        case "softmax":
            return lambda x: x.softmax(a.get("axis", -1))
        case "cumsum":
            return lambda x: x.cumsum(a["axis"])
        case "relu_backward":
            return lambda x: aten.threshold_backward(grad, x, 0)
        case "slice":
            return lambda x: aten.slice(x, a["axis"], a["start"], a["stop"]).contiguous()
        case "permute":
            return lambda x: x.permute(a["axes"]).contiguous()
        case "concat":
            return lambda _: torch.cat([a["a"], a["b"]], a["axis"])
        case "cast" if a["dtype"] == "uint8":
            return lambda x: x.round().clamp_(0, 255).to(torch.uint8)
        case "cast":
            return lambda x: x.to(getattr(torch, a["dtype"]))
    return None


def tensor_of(x: np.ndarray, channels_last: bool) -> torch.Tensor:
    tensor = torch.tensor(x)
    return tensor.to(memory_format=torch.channels_last) if channels_last and x.ndim == 4 else tensor


def prepare(
    calls: str, seed: int, threads: int, channels_last: bool = False
) -> Callable[[], Any] | None:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    steps, functions = list(steps_of(calls, seed)), []
    for op, args in steps:
        args |= {
            key: tensor_of(x, channels_last) for key, x in args.items() if isinstance(x, np.ndarray)
        }
        if not (function := bind(op, args)):
            return None
        functions.append(function)
    first = steps[0][1].get("x")

    def run() -> Any:
        x: Any = first
        for function in functions:
            x = function(x)
        return x.numpy()

    return run
