"""ResNet-18 for each contender. A peer's library is imported only in its own process."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import resnet18
import tensord
from turns import THREADS

Weights = Mapping[str, np.ndarray]
Layer = Callable[..., Any]
Run = Callable[[], Any]


def normalised(pixels: np.ndarray) -> np.ndarray:
    mean, deviation = resnet18.MEAN[:, None, None], resnet18.DEVIATION[:, None, None]
    return np.asarray((pixels - mean) / deviation, np.float32)


def peer_network(x: Any, conv_and_norm: Layer, relu: Layer, max_pool: Layer, add: Layer) -> Any:
    """Up to the last block, from the weights as they were published."""
    x = max_pool(relu(conv_and_norm(x, "conv1", "bn1", 2)))
    for block, stride in resnet18.BLOCKS:
        y = relu(conv_and_norm(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = conv_and_norm(y, f"{block}.conv2", f"{block}.bn2", 1)
        if stride > 1:
            x = conv_and_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = relu(add(y, x))
    return x


def prepare_daemon(_weights: Weights, pixels: np.ndarray) -> Run:
    client = tensord.connect()
    x, out = client.empty(pixels.shape, np.uint8), client.empty((len(pixels), 1000))
    x[...] = pixels
    steps = client.pipeline()
    resnet18.logits(steps, x)
    return lambda: steps.run(out=out)


def prepare_torch(weights: Weights, pixels: np.ndarray) -> Run:
    """Eager, with batch norms folded and channels last."""
    import torch
    from torch.nn import functional
    from torch.nn.utils.fusion import fuse_conv_bn_weights

    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    fused = {}

    def tensor(name: str) -> torch.Tensor:
        return torch.from_numpy(weights[name])

    def conv_and_norm(x: torch.Tensor, conv: str, norm: str, stride: int) -> torch.Tensor:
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

    def max_pool(x: torch.Tensor) -> torch.Tensor:
        return functional.max_pool2d(x, 3, 2, 1)

    x = torch.from_numpy(normalised(pixels)).contiguous(memory_format=torch.channels_last)
    last = tensor("fc.weight"), tensor("fc.bias")

    def run() -> Any:
        features = peer_network(x, conv_and_norm, torch.relu_, max_pool, torch.Tensor.add_)
        return functional.linear(features.mean((2, 3)), *last).numpy()

    return run


def prepare_ort(weights: Weights, pixels: np.ndarray) -> Run:
    """With all graph optimisations, which fold the batch norms and fuse the rest."""
    import peer_ort
    from onnx import TensorProto, helper, numpy_helper

    nodes: list[Any] = []

    def node(kind: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"value{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def conv_and_norm(x: str, conv: str, norm: str, stride: int) -> str:
        pads = [weights[f"{conv}.weight"].shape[-1] // 2] * 4
        x = node("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=pads)
        parts = [f"{norm}.{p}" for p in ("weight", "bias", "running_mean", "running_var")]
        return node("BatchNormalization", x, *parts)

    def max_pool(x: str) -> str:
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
    session = peer_ort.open_session(graph, THREADS)
    feeds = {"x": normalised(pixels)}
    return lambda: session.run(None, feeds)[0]


def prepare(name: str, folder: str, batch: int) -> Run:
    make = {"daemon": prepare_daemon, "torch": prepare_torch, "ort": prepare_ort}[name]
    return make(np.load(f"{folder}/weights.npz"), np.load(f"{folder}/pixels.npy")[:batch])
