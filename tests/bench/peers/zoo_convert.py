"""Makes quantised, float16 and fused files from a float32 model, with ONNX Runtime's tools."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import onnx
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16, optimizer
from zoo import Model

logging.disable(logging.WARNING)


class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, model: Model) -> None:
        self.samples = (model.feeds(model.timed[0], seed) for seed in range(8))

    def get_next(self) -> Any:
        return next(self.samples, None)


def static(
    model: Model,
    source: Path,
    path: Path,
    form: str = "QDQ",
    activations: str = "QUInt8",
    operators: list[str] | None = None,
) -> None:
    graph = onnx.load(source)
    if graph.opset_import[0].version < 13:  # which has scales for each channel
        graph = onnx.version_converter.convert_version(graph, 13)
    with tempfile.NamedTemporaryFile(suffix=".onnx") as folded:
        onnx.save(graph, folded.name)
        quantization.quant_pre_process(folded.name, folded.name, skip_symbolic_shape=True)
        quantization.quantize_static(
            folded.name,
            path,
            Samples(model),
            quant_format=QuantFormat[form],
            activation_type=QuantType[activations],
            per_channel=True,
            op_types_to_quantize=operators,
        )


def dynamic(model: Model, source: Path, path: Path, weights: str = "QInt8") -> None:
    graph = onnx.load(source)
    del graph.graph.value_info[:]
    quantization.quantize_dynamic(graph, path, weight_type=QuantType[weights])


def four_bits(model: Model, source: Path, path: Path) -> None:
    quantizer = MatMulNBitsQuantizer(
        onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=4
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def half(model: Model, source: Path, path: Path) -> None:
    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), path)


def fused_half(model: Model, source: Path, path: Path, heads: int, width: int) -> None:
    optimized = optimizer.optimize_model(str(source), "bert", heads, width, opt_level=0)
    optimized.use_dynamic_axes()
    optimized.convert_float_to_float16(keep_io_types=True)
    optimized.save_model_to_file(str(path))
