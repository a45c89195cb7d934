"""The few fields of an ONNX file that describe it, and that the daemon does not report."""

from collections.abc import Iterator
from dataclasses import dataclass

_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5
_PRODUCER_NAME, _DOMAIN, _MODEL_VERSION, _DOC_STRING, _GRAPH = 2, 4, 5, 6, 7  # of a ModelProto
_GRAPH_NAME, _GRAPH_DOC_STRING, _GRAPH_INPUT, _GRAPH_OUTPUT = 2, 10, 11, 12
_VALUE_NAME = 1
_NO_VERSION = 2**63 - 1  # as ONNX Runtime reports it


@dataclass
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    producer_name: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str


def read_metadata(model: memoryview, custom: dict[str, str]) -> ModelMetadata:
    """For a file that the daemon has loaded, and so is well formed."""
    fields = dict(_fields(model))
    graph = fields.get(_GRAPH)
    graph_fields = dict(_fields(graph)) if isinstance(graph, memoryview) else {}
    version = fields.get(_MODEL_VERSION)
    return ModelMetadata(
        custom_metadata_map=custom,
        producer_name=_text(fields.get(_PRODUCER_NAME)),
        domain=_text(fields.get(_DOMAIN)),
        version=version if isinstance(version, int) else _NO_VERSION,
        description=_text(fields.get(_DOC_STRING)),
        graph_name=_text(graph_fields.get(_GRAPH_NAME)),
        graph_description=_text(graph_fields.get(_GRAPH_DOC_STRING)),
    )


def input_names(model: memoryview) -> list[str]:
    """Unlike the daemon's description, this has the inputs that have an initializer."""
    return _value_names(model, _GRAPH_INPUT)


def output_names(model: memoryview) -> list[str]:
    """Unlike the daemon's description, this has an output as often as the file lists it."""
    return _value_names(model, _GRAPH_OUTPUT)


def _value_names(model: memoryview, field: int) -> list[str]:
    graph = dict(_fields(model)).get(_GRAPH)
    fields = _fields(graph) if isinstance(graph, memoryview) else ()
    values = [value for key, value in fields if key == field and isinstance(value, memoryview)]
    return [_text(dict(_fields(value)).get(_VALUE_NAME)) for value in values]


def _text(value: int | memoryview | None) -> str:
    return str(value, errors="replace") if isinstance(value, memoryview) else ""


def _fields(message: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        if tag & 7 in (_FIXED_64, _FIXED_32):
            at += 8 if tag & 7 == _FIXED_64 else 4
            continue
        number, at = _varint(message, at)
        if tag & 7 == _DELIMITED:
            yield tag >> 3, message[at : at + number]
            at += number
        elif tag & 7 == _VARINT:
            yield tag >> 3, number


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    """The number, and where the next thing starts."""
    number = 0
    for i, byte in enumerate(message[at : at + 10]):
        number |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return number, at + i + 1
    return number, len(message)
