"""Writes timm/resnet18.a1_in1k as an ONNX file, with its classes' names, without PyTorch."""

import argparse
from pathlib import Path
from typing import Any

import onnx
import resnet18
from onnx import TensorProto, helper, numpy_helper


def network() -> list[onnx.NodeProto]:
    nodes: list[onnx.NodeProto] = []

    def add(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"t{len(nodes)}"], **attributes))
        return f"t{len(nodes) - 1}"

    def conv(x: str, name: str, norm: str, stride: int, pads: int) -> str:
        x = add("Conv", x, f"{name}.weight", strides=[stride] * 2, pads=[pads] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return add("BatchNormalization", x, *(f"{norm}.{part}" for part in parts))

    x = add("Relu", conv("pixels", "conv1", "bn1", 2, 3))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block, stride in resnet18.BLOCKS:
        y = add("Relu", conv(x, f"{block}.conv1", f"{block}.bn1", stride, 1))
        y = conv(y, f"{block}.conv2", f"{block}.bn2", 1, 1)
        if stride > 1:
            x = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride, 0)
        x = add("Relu", add("Add", y, x))
    x = add("Flatten", add("GlobalAveragePool", x))
    return [*nodes, helper.make_node("Gemm", [x, "fc.weight", "fc.bias"], ["logits"], transB=1)]


def write(path: Path) -> None:
    nodes, weights, names = network(), resnet18.read_weights(None), resnet18.class_names(None)
    used = [name for node in nodes for name in node.input if name in weights]
    side = resnet18.SIDE
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 3, side, side])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", len(names)])],
        [numpy_helper.from_array(weights[name], name) for name in used],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {"labels": "\n".join(names[str(i)] for i in range(len(names)))})
    onnx.save(model, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, metavar="FILE.onnx")
    write(parser.parse_args().path)
