"""Classifies photos with ResNet-18, from uint8 pixels to probabilities in one request.

The weights are timm/resnet18.a1_in1k, by Ross Wightman (Apache-2.0). The first run stores them in
the daemon under public/, where every later run and every other process finds them.
"""

import argparse
import hashlib
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tensord
from numpy.typing import NDArray

Array = NDArray[Any]

WEIGHTS_REPOSITORY = "timm/resnet18.a1_in1k"
WEIGHTS_FILE = "model.safetensors"
NAMES_REPOSITORY = "microsoft/resnet-50"  # its config.json names ImageNet's classes
PREFIX = "public/resnet18/"
SIDE, CROP = 224, 0.95
MEAN, DEVIATION = 255 * np.array([0.485, 0.456, 0.406]), 255 * np.array([0.229, 0.224, 0.225])
BLOCKS = [(f"layer{i}.{j}", 2 if i > 1 and j == 0 else 1) for i in (1, 2, 3, 4) for j in (0, 1)]


def download(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download  # slow to import, and a worker never needs it

    return Path(hf_hub_download(repository, name))


def read_weights(folder: Path | None) -> dict[str, Array]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    path = folder / WEIGHTS_FILE if folder else download(WEIGHTS_REPOSITORY, WEIGHTS_FILE)
    try:
        weights = load_file(path)
    except SafetensorError as cause:
        raise ValueError(f"{path}: {cause}") from cause
    convolutions = {key.removesuffix(".weight") for key in weights if ".conv" in key}
    if convolutions != {f"{block}.conv{i}" for block, _ in BLOCKS for i in (1, 2)}:
        raise ValueError(f"{path}: expected a ResNet-18, with timm's names for its layers")
    return weights


def folded(weights: dict[str, Array]) -> Iterator[tuple[str, Array]]:
    """The model's tensors, with each batch norm folded into the convolution before it."""
    for norm in (
        key.removesuffix(".running_var") for key in weights if key.endswith("running_var")
    ):
        conv = norm.replace("bn", "conv").replace("downsample.1", "downsample.0")
        variance = weights[f"{norm}.running_var"].astype(np.float64)
        scale = weights[f"{norm}.weight"] / np.sqrt(variance + 1e-5)
        kernel = weights[f"{conv}.weight"] * scale[:, None, None, None]
        yield f"{conv}.weight", kernel / DEVIATION[:, None, None] if conv == "conv1" else kernel
        yield f"{conv}.bias", weights[f"{norm}.bias"] - scale * weights[f"{norm}.running_mean"]
    yield "centre", -MEAN[:, None, None]  # padding must see centred pixels, so this does not fold
    yield "fc.weight", weights["fc.weight"]
    yield "fc.bias", weights["fc.bias"]


def store_model(client: tensord.Client, folder: Path | None = None) -> str:
    """Unless it is there already, as its last tensor shows. Returns the start of its names."""
    prefix = PREFIX
    if folder:  # other processes may be using other weights
        prefix += f"{hashlib.sha256((folder / WEIGHTS_FILE).read_bytes()).hexdigest()[:16]}/"
    if f"{prefix}fc.bias" not in client.list():
        for name, tensor in folded(read_weights(folder)):
            client.put(prefix + name, tensor.astype(np.float32))
    return prefix


def crop(steps: tensord.Pipeline, photo: Array) -> Any:
    """From [height, width, 3] to the square in its middle, as [3, 224, 224]."""
    x, square = photo, round(CROP * min(photo.shape[:2]))
    for axis, side in enumerate(photo.shape[:2]):
        x = steps.slice(x, axis=axis, start=(side - square) // 2, stop=(side + square) // 2)
    return steps.resize(steps.permute(x, axes=(2, 0, 1)), size=SIDE, mode="bicubic", antialias=True)


def logits(steps: tensord.Pipeline, pixels: Any, prefix: str = PREFIX) -> Any:
    """From uint8 [..., 3, height, width] to [pictures, 1000]."""

    def conv(x: Any, name: str, stride: int, pads: int) -> Any:
        weight, bias = f"{prefix}{name}.weight", f"{prefix}{name}.bias"
        return steps.conv(x, weight=weight, bias=bias, stride=stride, pads=pads)

    x = steps.bias_add(steps.cast(pixels, dtype="float32"), f"{prefix}centre")
    x = steps.max_pool(steps.relu(conv(x, "conv1", 2, 3)), kernel=3, stride=2, pads=1)
    for block, stride in BLOCKS:
        shortcut = conv(x, f"{block}.downsample.0", stride, 0) if stride > 1 else x
        y = steps.relu(conv(x, f"{block}.conv1", stride, 1))
        x = steps.relu(steps.add(conv(y, f"{block}.conv2", 1, 1), shortcut))
    x = steps.reshape(steps.avg_pool(x), shape=(-1, 512))
    x = steps.matmul(x, f"{prefix}fc.weight", transpose_b=True)
    return steps.bias_add(x, f"{prefix}fc.bias")


def classify(client: tensord.Client, photo: Array, prefix: str = PREFIX) -> Array:
    steps = client.pipeline()
    steps.softmax(logits(steps, crop(steps, photo), prefix))
    probabilities: Array = steps.run()[0]
    return probabilities


def class_names(folder: Path | None) -> dict[str, str]:
    """A folder has them if its config.json has `id2label`."""
    config = folder / "config.json" if folder else download(NAMES_REPOSITORY, "config.json")
    try:
        return dict(json.loads(config.read_bytes()).get("id2label", {})) if config.exists() else {}
    except ValueError as cause:
        raise ValueError(f"{config}: {cause}") from cause


def read_photo(file: Path | BinaryIO, formats: list[str] | None = None) -> Array:
    from PIL import Image, ImageOps

    with Image.open(file, formats=formats) as stored:
        picture = ImageOps.exif_transpose(stored) or stored
        if picture.mode.startswith("I;16"):  # `convert` would clip it to white
            picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        return np.asarray(picture.convert("RGB"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+", type=Path)
    parser.add_argument("--weights", type=Path, metavar="FOLDER", help=f"holds {WEIGHTS_FILE}")
    options = parser.parse_args()
    with tensord.connect() as client:
        prefix = store_model(client, options.weights)
        names = class_names(options.weights)
        for path in options.photos:
            photo = read_photo(path)
            start = time.perf_counter()
            probabilities = classify(client, photo, prefix)
            print(f"{path} ({1000 * (time.perf_counter() - start):.0f} ms)")
            for best in np.argsort(-probabilities)[:5]:
                print(f"  {probabilities[best]:6.1%}  {names.get(str(best), f'class {best}')}")


if __name__ == "__main__":
    try:
        main()
    except (tensord.Error, OSError, ValueError) as error:
        sys.exit(f"resnet18: {error}")
