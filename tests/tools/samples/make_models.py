"""Writes the ONNX files in this folder. test_models.c knows what they compute."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

HERE = Path(__file__).parent
OPSETS = [helper.make_opsetid("", 17)]


def floats(name: str, *shape: int | str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


# The mean of each channel.
means = helper.make_graph(
    [helper.make_node("ReduceMean", ["pixels"], ["means"], axes=[2, 3], keepdims=0)],
    "means",
    [floats("pixels", "batch", 3, 8, 8)],
    [floats("means", "batch", 3)],
)
onnx.save(helper.make_model(means, opset_imports=OPSETS), HERE / "means.onnx")

# Two inputs, two outputs, metadata, and a weight in a file of its own.
layer = helper.make_graph(
    [
        helper.make_node("MatMul", ["x", "weight"], ["y"]),
        helper.make_node("Gather", ["weight", "ids:0"], ["rows"]),
    ],
    "layer",
    [floats("x", "batch", 2), helper.make_tensor_value_info("ids:0", TensorProto.INT64, [None])],
    [floats("y", "batch", 2), floats("rows", "ids", 2)],
    [numpy_helper.from_array(np.array([[1, 2], [3, 4]], np.float32), "weight")],
)
model = helper.make_model(layer, opset_imports=OPSETS)
helper.set_model_props(model, {"purpose": "a test"})
(HERE / "layer.data").unlink(missing_ok=True)  # onnx would append to it
onnx.save(
    model, HERE / "layer.onnx", save_as_external_data=True, location="layer.data", size_threshold=0
)
