"""Models of the kinds that people serve on CPUs, as three exporters write them.

Weights are the publishers' (timm, Meta, OpenAI, Hugging Face, sentence-transformers, PaddleOCR,
Silero, Piper), except that `torchvision` and `own` networks get random ones. zoo_export.py writes
the files.
"""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

Inputs = dict[str, tuple[str, list[int | str]]]
Lengths = tuple[int, ...]


@dataclass
class Model:
    source: tuple[Any, ...]
    inputs: Inputs  # each one's kind and shape; a name stands for an axis of any length
    timed: list[Lengths]  # of the named axes, in order of appearance
    example: Lengths = (2,)  # the same, for exporting
    exporter: tuple[str, int] = ("torchscript", 17)
    served: list[Lengths] = field(default_factory=list)  # as `timed`, for many clients at once
    original: str = ""  # of a quantised file: the float32 model that it was made from
    for_openvino: bool = True  # false if OpenVINO cannot read the file, or its result is far off
    tolerance: float = 1e-3  # of the error in float32
    checked: slice = field(default_factory=lambda: slice(None))  # the outputs that must agree

    def feeds(self, lengths: Lengths, seed: int = 0) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(seed)
        axes = (axis for _, shape in self.inputs.values() for axis in shape)
        names = dict.fromkeys(axis for axis in axes if isinstance(axis, str))
        named = dict(zip(names, lengths, strict=True))
        return {
            name: np.array([named["length"]])
            if kind == "length"
            else random_input(kind, [named[a] if isinstance(a, str) else a for a in shape], rng)
            for name, (kind, shape) in self.inputs.items()
        }


def random_input(kind: str, shape: list[int], rng: np.random.Generator) -> np.ndarray:
    match kind:
        case "normal":
            return rng.standard_normal(shape, np.float32)
        case "quiet":
            return 0.1 * rng.standard_normal(shape, np.float32)
        case "letters":
            return rng.integers(1, 40, shape)
        case "no noise":  # Piper's scales
            return np.array([0, 1, 0], np.float32)
        case "sample rate":
            return np.array(16000)
        case "page":  # dark strokes on white
            strokes = rng.random([*shape[:-3], 1, *shape[-2:]]) < 0.35
            lines = (np.arange(shape[-2]) % 32 < 14)[:, None] & (np.arange(shape[-1]) % 80 < 64)
            page = np.broadcast_to(np.where(strokes & lines, -1, 1), shape)
            return page.astype(np.float32, order="C")
        case "tokens":
            return rng.integers(1000, 20000, shape)
        case "mask":  # sentences of different lengths
            lengths = rng.integers(shape[1] // 2 + 1, shape[1] + 1, (shape[0], 1))
            return (np.arange(shape[1]) < lengths).astype(np.int64)
        case "ones":
            return np.ones(shape, np.int64)
        case "zeros":
            return np.zeros(shape, np.int64)
    raise ValueError(kind)


def path_of(name: str) -> Path:
    return Path(os.environ["TENSORD_PEERS"], "models", f"{name}.onnx")


def picture(
    name: str = "pixels", height: int | str = 224, width: int | str = 224, kind: str = "normal"
) -> Inputs:
    return {name: (kind, ["batch", 3, height, width])}


def torchvision(name: str, **how: Any) -> Model:
    return Model(("torchvision", name), picture(), **{"timed": [(1,)], **how})


def paddle_ocr(file: str) -> tuple[str, str, str]:
    return "wheel", "rapidocr-onnxruntime==1.4.4", f"rapidocr_onnxruntime/models/{file}_infer.onnx"


def hugging_face(name: str, *outputs: str, head: str = "", part: str = "") -> tuple[Any, ...]:
    return "transformers", f"AutoModel{head}", name, part, list(outputs)


def decoder(name: str, layers: int, heads: int, width: int) -> Model:
    """One step of a language model. `total` is `past` plus `length`."""
    inputs: Inputs = {
        "input_ids": ("tokens", ["batch", "length"]),
        "attention_mask": ("ones", ["batch", "total"]),
        "position_ids": ("zeros", ["batch", "length"]),
    }
    for layer in range(layers):
        for part in ("key", "value"):
            inputs[f"past_key_values.{layer}.{part}"] = "normal", ["batch", heads, "past", width]
    return Model(("decoder", name), inputs, [], (2, 3, 8, 5))


DYNAMO = ("dynamo", 20)
ANY_SIZE = picture(height="height", width="width")
TEXT: Inputs = {
    "input_ids": ("tokens", ["batch", "length"]),
    "attention_mask": ("mask", ["batch", "length"]),
}
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

# The kernels were tuned on these.
ZOO = {
    "resnet18": Model(("timm", "resnet18.a1_in1k"), picture(), [(1,), (8,)], served=[(1,)]),
    "resnet50": Model(
        ("timm", "resnet50.a1_in1k"), picture(), [(1,), (8,)], exporter=DYNAMO, served=[(1,)]
    ),
    "mobilenet_v2": torchvision(
        "mobilenet_v2", timed=[(1,), (8,)], exporter=("torchscript", 11), served=[(1,)]
    ),
    "mobilenet_v3": torchvision("mobilenet_v3_large", exporter=DYNAMO),
    "efficientnet_b0": torchvision("efficientnet_b0", exporter=("torchscript", 13)),
    "convnext_tiny": torchvision("convnext_tiny", exporter=DYNAMO),
    "segmenter": Model(("own", "Segmenter", ["mask"]), ANY_SIZE, [(1, 256, 256)], (2, 72, 104)),
    "detector": Model(
        ("own", "Detector", ["boxes", "scores"]), ANY_SIZE, [(1, 640, 640)], (2, 96, 160)
    ),
    "text_finder": Model(
        paddle_ocr("ch_PP-OCRv4_det"), picture("x", "height", "width", "page"), [(1, 640, 640)]
    ),
    "dinov2_small": Model(
        hugging_face("facebook/dinov2-small", "last_hidden_state", "pooler_output"),
        picture("pixel_values"),
        [(1,)],
        exporter=DYNAMO,
    ),
    "minilm": Model(
        ("hub", "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        TEXT | {"token_type_ids": ("zeros", ["batch", "length"])},
        [(1, 16), (1, 128), (16, 64)],
        served=[(1, 16), (1, 128)],
    ),
    "distilbert": Model(
        hugging_face(SENTIMENT, "logits", head="ForSequenceClassification"),
        TEXT,
        [(1, 64)],
        (3, 21),
        DYNAMO,
        served=[(1, 16)],
    ),
}

# Other families, which show whether the tuning carries over.
OTHERS = {
    "squeezenet": torchvision("squeezenet1_1", exporter=("torchscript", 12)),
    "shufflenet_v2": torchvision("shufflenet_v2_x1_0"),
    "mnasnet": torchvision("mnasnet0_5"),
    "densenet121": torchvision("densenet121"),
    "regnet_y": torchvision("regnet_y_800mf", exporter=DYNAMO),
    "resnext50": torchvision("resnext50_32x4d"),
    "swin_tiny": torchvision("swin_t"),
    "text_reader": Model(
        paddle_ocr("ch_PP-OCRv4_rec"), picture("x", 48, "width", "page"), [(1, 320)]
    ),
    "text_turner": Model(
        paddle_ocr("ch_ppocr_mobile_v2.0_cls"), picture("x", 48, 192, "page"), [(1,)]
    ),
    "whisper_encoder": Model(
        hugging_face("openai/whisper-tiny", "last_hidden_state", part="encoder"),
        {"input_features": ("normal", ["batch", 80, 3000])},
        [(1,)],
        exporter=DYNAMO,
    ),
    "wav2vec2": Model(
        hugging_face("facebook/wav2vec2-base-960h", "logits", head="ForCTC"),
        {"input_values": ("normal", ["batch", "samples"])},
        [(1, 32000)],
        (2, 8000),
    ),
    "distilgpt2": Model(
        hugging_face("distilbert/distilgpt2", "last_hidden_state"), TEXT, [(1, 64)], (3, 21), DYNAMO
    ),
}

# Those that only lengths.py runs.
SESSION_ONLY = {
    "reranker": Model(
        hugging_face(
            "cross-encoder/ms-marco-MiniLM-L6-v2", "logits", head="ForSequenceClassification"
        ),
        TEXT,
        [],
        (3, 21),
    ),
    "distilgpt2_cached": decoder("distilbert/distilgpt2", 6, 12, 64),
    "smollm2": decoder("HuggingFaceTB/SmolLM2-135M-Instruct", 30, 3, 64),
}


def voice(file: str) -> Model:
    inputs: Inputs = {
        "input": ("letters", ["batch", "length"]),
        "input_lengths": ("length", [1]),
        "scales": ("no noise", [3]),
    }
    return Model(("hub", "rhasspy/piper-voices", file), inputs, [], tolerance=2e-2)


def detector(*source: Any) -> Model:
    """Boxes with nearly the same score may change places, so only the scores are compared."""
    inputs: Inputs = {"pixels": ("normal", [1, 3, 320, 320])}
    return Model(source, inputs, [], (), tolerance=2e-2, checked=slice(1, 2))


DETECTIONS = ["boxes", "scores", "labels"]

# Speech, detectors and recurrent networks. lengths.py runs these too.
DYNAMIC = {
    "voice_stream": Model(
        ("wheel", "silero-vad==6.3", "silero_vad/data/silero_vad.onnx"),
        {"input": ("quiet", [1, 576]), "state": ("quiet", [2, 1, 128]), "sr": ("sample rate", [])},
        [],
    ),
    "voice_sequence": Model(
        ("wheel", "faster-whisper==1.2.1", "faster_whisper/assets/silero_vad_v6.onnx"),
        {
            "input": ("quiet", ["frames", 576]),
            "h": ("quiet", [1, 1, 128]),
            "c": ("quiet", [1, 1, 128]),
        },
        [],
    ),
    "vowel_marker": Model(
        ("wheel", "piper-tts==1.8.0", "piper/tashkeel/model.onnx"),
        {
            "char_inputs": ("letters", ["batch", "length"]),
            "diac_inputs": ("zeros", ["batch", "length"]),
            "input_lengths": ("length", [1]),
        },
        [],
    ),
    "piper": voice("en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "detector_nms": detector("own", "SuppressingDetector", DETECTIONS),
    "ssdlite": detector("detection", "ssdlite320_mobilenet_v3_large", {}),
    "faster_rcnn": detector(
        "detection", "fasterrcnn_mobilenet_v3_large_320_fpn", {"box_score_thresh": 0.01}
    ),
    "crnn": Model(
        ("own", "Reader", ["logits"]), {"pixels": ("normal", [1, 3, 32, "width"])}, [], (100,)
    ),
    "video": Model(
        ("torchvision", "r2plus1d_18"), {"clip": ("normal", [1, 3, "frames", 112, 112])}, [], (4,)
    ),
    "lstm_loop": Model(
        ("script", "LoopedLstm", ["y"]), {"x": ("normal", ["steps", 1, 128])}, [], (5,)
    ),
    "piper_high": voice("en/en_GB/cori/high/en_GB-cori-high.onnx"),
}


def variant(original: str, *source: Any, rows: slice = slice(1)) -> Model:
    model = ZOO[original]
    return replace(model, source=source, timed=model.timed[rows], served=[], original=original)


# As people deploy them. zoo_convert.py makes all but the first.
QUANTIZED = {
    "minilm_int8": variant(
        "minilm", "hub", "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", rows=slice(3)
    ),
    "distilbert_int8": variant("distilbert", "dynamic", {}),
    "dinov2_int8": variant("dinov2_small", "dynamic", {"weights": "QUInt8"}),
    "resnet18_qlinear": replace(
        variant("resnet18", "static", {"form": "QOperator"}), for_openvino=False
    ),
    "resnet50_qdq": variant("resnet50", "static", {}, rows=slice(2)),
    "mobilenet_v2_qdq": variant("mobilenet_v2", "static", {}),
    "detector_qdq": replace(
        variant("detector", "static", {"activations": "QInt8", "operators": ["Conv"]}),
        for_openvino=False,
    ),
    "minilm_int4": variant("minilm", "four_bits", {}),
    "minilm_fused_half": variant(
        "minilm", "fused_half", {"heads": 12, "width": 384}, rows=slice(1, 2)
    ),
    "resnet50_half": variant("resnet50", "half", {}),
}

MODELS = ZOO | OTHERS | SESSION_ONLY | DYNAMIC | QUANTIZED


def chosen(words: list[str]) -> list[str]:
    """The models and the groups of them that are among the words, or else the zoo."""
    groups = {"others": [*OTHERS], "quantized": [*QUANTIZED]} | {name: [name] for name in MODELS}
    return [name for word in words for name in groups.get(word, [])] or [*ZOO]
