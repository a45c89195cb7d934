"""Small ONNX models, each with the NumPy function that it computes."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save


def model_of(nodes, inputs, outputs, constants):
    """The ports are float32, as a dict from names to shapes."""

    def ports(shapes):
        return [helper.make_tensor_value_info(k, TensorProto.FLOAT, v) for k, v in shapes.items()]

    weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "example", ports(inputs), ports(outputs), weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def layer(seed=0, width=30):
    """From x [batch, 40] to `scores` [batch, width] and each row's `best` score."""
    weight = np.random.default_rng(seed).standard_normal((40, width), np.float32)
    nodes = [
        helper.make_node("MatMul", ["x", "weight"], ["scores"]),
        helper.make_node("ReduceMax", ["scores"], ["best"], axes=[1], keepdims=0),
    ]
    outputs = {"scores": ["batch", width], "best": [None]}
    model = model_of(nodes, {"x": ["batch", 40]}, outputs, {"weight": weight})

    def compute(x):
        scores = np.einsum("ij,jk", x, weight)  # OpenBLAS deadlocks if another thread forks
        return {"scores": scores, "best": scores.max(1)}

    return model, compute


def save_classifier(path, red_class):
    """Has a ResNet's ports, and of ten classes picks the given one for a red picture."""
    weight = np.zeros((3, 10), np.float32)
    weight[0, red_class] = 1
    nodes = [
        helper.make_node("ReduceMean", ["pixels"], ["means"], axes=[2, 3], keepdims=0),
        helper.make_node("MatMul", ["means", "weight"], ["logits"]),
    ]
    ports = {"pixels": ["batch", 3, 224, 224]}, {"logits": ["batch", 10]}
    save(model_of(nodes, *ports, {"weight": weight}), path)


def rows(count):
    return np.random.default_rng(count).random((count, 40), np.float32)


def assert_agree(got, expected):
    assert list(got) == list(expected)
    for name, value in expected.items():
        assert (got[name].dtype, got[name].shape) == (value.dtype, value.shape)
        np.testing.assert_allclose(got[name], value, atol=1e-4)
