"""Each workload as an optimised ONNX Runtime graph with bound buffers, where it can be one."""

from collections.abc import Callable

import numpy as np
import onnxruntime as ort
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidGraph
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel
from workloads import FIXED, Workload

VERSION = f"ONNX Runtime {ort.__version__}"


def translate(op: str, a: dict) -> tuple[str, list, dict] | None:
    """The ONNX operator, its inputs (names, constants, None for a skipped one) and attributes."""
    p, k = a.get("pads", 0), a.get("kernel", 1)
    window = {"pads": [p] * 4, "strides": [a.get("stride", k if "pool" in op else 1)] * 2}
    window["dilations"], scale = [a.get("dilation", 1)] * 2, a.get("scale", 2)
    match op:
        case "pad":
            mode = {"replicate": "edge", "circular": "wrap"}.get(
                a.get("mode"), a.get("mode", "constant")
            )
            return "Pad", ["x", np.array([0, 0, p, p] * 2)], {"mode": mode}
        case "upsample_nearest":
            scales = np.float32([1, 1, scale, scale])
            return (
                "Resize",
                ["x", None, scales],
                {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
            )
        case "bias_add":
            return "Add", ["x", "bias"], {}
        case "bias_add_backward" if a["grad"].ndim == 4:
            return "ReduceSum", ["grad", np.array([0, 2, 3])], {}
        case "col2im" if a.get("layout") == "columns":
            return "Col2Im", ["cols", np.array(a["size"]), np.array([k, k])], window
        case "max_pool" | "avg_pool" if "kernel" not in a:
            return "GlobalMaxPool" if op == "max_pool" else "GlobalAveragePool", ["x"], {}
        case "max_pool":
            return "MaxPool", ["x"], {"kernel_shape": [k, k], **window}
        case "avg_pool":
            return "AveragePool", ["x"], {"kernel_shape": [k, k], "count_include_pad": 1, **window}
        case "resize" if "mode" not in a:
            sizes = np.array([*a["x"].shape[:2], *a["size"]])
            return (
                "Resize",
                ["x", None, None, sizes],
                {"mode": "linear", "antialias": int(a.get("antialias", 0))},
            )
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


def prepare(workload: Workload, seed: int, threads: int) -> Callable[[], np.ndarray] | None:
    nodes, constants, feeds = [], [], {}
    for i, (op, args) in enumerate(workload.steps(seed)):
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

    element, last = (
        helper.np_dtype_to_tensor_dtype(next(iter(feeds.values())).dtype),
        nodes[-1].output[0],
    )
    declared = [helper.make_tensor_value_info(name, element, x.shape) for name, x in feeds.items()]
    graph = helper.make_graph(
        nodes, "workload", declared, [helper.make_tensor_value_info(last, element, None)], constants
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    try:
        session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except (NoKernel, InvalidGraph):
        return None

    result, binding = session.run(None, feeds)[0].copy(), session.io_binding()
    for name, x in feeds.items():
        binding.bind_cpu_input(name, x)
    binding.bind_output(last, "cpu", 0, result.dtype, result.shape, result.ctypes.data)

    def run(_alive: object = feeds) -> np.ndarray:
        session.run_with_iobinding(binding)
        return result

    return run
