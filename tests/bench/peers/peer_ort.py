"""Each workload as an optimised ONNX Runtime graph with bound buffers, where it can be one."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import GraphProto, helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidGraph
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel
from workloads import FIXED, Args, steps_of

VERSION = f"ONNX Runtime {ort.__version__}"
PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def both_axes(value: int | list[int]) -> list[int]:
    return value if isinstance(value, list) else [value] * 2


def translate(op: str, a: Args) -> tuple[str, list[Any], Args] | None:
    """The ONNX operator, its inputs (names, constants, None for a skipped one) and attributes."""
    p, k = a.get("pads", 0), both_axes(a.get("kernel", 1))
    window = {"pads": [p] * 4, "strides": both_axes(a.get("stride", k if "pool" in op else 1))}
    window["dilations"], scale = [a.get("dilation", 1)] * 2, a.get("scale", 2)
    match op:
        case "pad":
            mode = PAD_MODES.get(a.get("mode", "constant"))
            return "Pad", ["x", np.array([0, 0, p, p] * 2)], {"mode": mode}
        case "upsample_nearest":
            how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            return "Resize", ["x", None, np.array([1, 1, scale, scale], np.float32)], how
        case "bias_add":
            return "Add", ["x", "bias"], {}
        case "bias_add_backward" if a["grad"].ndim == 4:
            return "ReduceSum", ["grad", np.array([0, 2, 3])], {}
        case "col2im" if a.get("layout") == "columns":
            return "Col2Im", ["cols", np.array(a["size"]), np.array(k)], window
        case "max_pool" | "avg_pool" if "kernel" not in a:
            return "GlobalMaxPool" if op == "max_pool" else "GlobalAveragePool", ["x"], {}
        case "max_pool":
            return "MaxPool", ["x"], {"kernel_shape": k, **window}
        case "avg_pool":
            return "AveragePool", ["x"], {"kernel_shape": k, "count_include_pad": 1, **window}
        case "resize" if "mode" not in a:
            inputs = ["x", None, None, np.array([*a["x"].shape[:2], *a["size"]])]
            return "Resize", inputs, {"mode": "linear", "antialias": int(a.get("antialias", 0))}
        case "conv":
            return "Conv", ["x", "weight"], {"group": a.get("groups", 1), **window}
        case "conv_backward_input":
            return "ConvTranspose", ["grad", "weight"], {"group": a.get("groups", 1), **window}
        case "relu":
            return "Relu", ["x"], {}
        case "softmax":
            return "Softmax", ["x"], {"axis": a.get("axis", -1)}
        case "matmul" if not a.keys() & {"transpose_a", "transpose_b"}:
            return "MatMul", ["a", "b"], {}
    return None


def make_graph(calls: str, seed: int, feeds: dict[str, np.ndarray]) -> GraphProto | None:
    """Puts the tensors that are not fixed into `feeds`."""
    nodes, constants = [], []
    for i, (op, args) in enumerate(steps_of(calls, seed)):
        if not (translated := translate(op, args)):
            return None
        kind, inputs, attributes = translated
        names = []
        for j, source in enumerate(inputs):
            name = f"in{i}_{j}"
            if source is None:
                name = ""
            elif isinstance(source, np.ndarray):
                constants.append(numpy_helper.from_array(source, name))
            elif source not in args:
                name = f"out{i - 1}"
            elif source in FIXED:
                constants.append(numpy_helper.from_array(args[source], name))
            else:
                feeds[name] = args[source]
            names.append(name)
        nodes.append(helper.make_node(kind, names, [f"out{i}"], **attributes))

    element = helper.np_dtype_to_tensor_dtype(next(iter(feeds.values())).dtype)
    declared = [helper.make_tensor_value_info(name, element, x.shape) for name, x in feeds.items()]
    last = helper.make_tensor_value_info(nodes[-1].output[0], element, None)
    return helper.make_graph(nodes, "workload", declared, [last], constants)


def open_session(graph: GraphProto, threads: int) -> ort.InferenceSession:
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # its errors are raised too
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def prepare(calls: str, seed: int, threads: int) -> Callable[[], np.ndarray] | None:
    feeds: dict[str, np.ndarray] = {}
    if not (graph := make_graph(calls, seed, feeds)):
        return None
    try:
        session = open_session(graph, threads)
        result: np.ndarray = session.run(None, feeds)[0].copy()
    except (Fail, InvalidGraph, NoKernel):
        return None

    binding = session.io_binding()
    for name, x in feeds.items():
        binding.bind_cpu_input(name, x)
    binding.bind_output(
        graph.output[0].name, "cpu", 0, result.dtype, result.shape, result.ctypes.data
    )

    def run(_alive: object = feeds) -> np.ndarray:
        session.run_with_iobinding(binding)
        return result

    return run
