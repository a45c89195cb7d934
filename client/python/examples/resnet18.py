"""Classifies photos with ResNet-18, from uint8 pixels to probabilities in one request.

The weights are timm/resnet18.a1_in1k, by Ross Wightman (Apache-2.0). The first run stores them in
the daemon under public/, where every later run and every other process finds them.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensord
from numpy.typing import NDArray

Array = NDArray[Any]

WEIGHTS_REPOSITORY = "timm/resnet18.a1_in1k"
NAMES_REPOSITORY = "microsoft/resnet-50"  # its config.json names ImageNet's classes
PREFIX = "public/resnet18/"
SIDE, CROP = 224, 0.95
MEAN, DEVIATION = 255 * np.array([0.485, 0.456, 0.406]), 255 * np.array([0.229, 0.224, 0.225])
BLOCKS = [(f"layer{i}.{j}", 2 if i > 1 and j == 0 else 1) for i in (1, 2, 3, 4) for j in (0, 1)]


def download(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download  # slow to import, and a worker never needs it

    return Path(hf_hub_download(repository, name))


def read_weights(folder: Path | None) -> dict[str, Array]:
    from safetensors.numpy import load_file

    name = "model.safetensors"
    return load_file(folder / name if folder else download(WEIGHTS_REPOSITORY, name))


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


def store_model(client: tensord.Client, folder: Path | None = None) -> None:
    """Unless it is there already, as its last tensor shows. A `folder` always replaces it."""
    if folder or f"{PREFIX}fc.bias" not in client.list():
        for name, tensor in folded(read_weights(folder)):
            client.put(PREFIX + name, tensor.astype(np.float32))


def crop(steps: tensord.Pipeline, photo: Array) -> Any:
    """From [height, width, 3] to the [3, 224, 224] in its middle."""
    size = [round(side * int(SIDE / CROP) / min(photo.shape[:2])) for side in photo.shape[:2]]
    x = steps.permute(photo, axes=(2, 0, 1))
    x = steps.resize(x, size=size, mode="bicubic", antialias=True)
    for axis, side in enumerate(size, 1):
        x = steps.slice(x, axis=axis, start=(side - SIDE) // 2, stop=(side + SIDE) // 2)
    return x


def logits(steps: tensord.Pipeline, pixels: Any) -> Any:
    """From uint8 [..., 3, height, width] to [pictures, 1000]."""

    def conv(x: Any, name: str, stride: int, pads: int) -> Any:
        weight, bias = f"{PREFIX}{name}.weight", f"{PREFIX}{name}.bias"
        return steps.conv(x, weight=weight, bias=bias, stride=stride, pads=pads)

    x = steps.bias_add(steps.cast(pixels, dtype="float32"), f"{PREFIX}centre")
    x = steps.max_pool(steps.relu(conv(x, "conv1", 2, 3)), kernel=3, stride=2, pads=1)
    for block, stride in BLOCKS:
        shortcut = conv(x, f"{block}.downsample.0", stride, 0) if stride > 1 else x
        y = steps.relu(conv(x, f"{block}.conv1", stride, 1))
        x = steps.relu(steps.add(conv(y, f"{block}.conv2", 1, 1), shortcut))
    x = steps.reshape(steps.avg_pool(x), shape=(-1, 512))
    x = steps.matmul(x, f"{PREFIX}fc.weight", transpose_b=True)
    return steps.bias_add(x, f"{PREFIX}fc.bias")


def classify(client: tensord.Client, photo: Array) -> Array:
    steps = client.pipeline()
    steps.softmax(logits(steps, crop(steps, photo)))
    probabilities: Array = steps.run()[0]
    return probabilities


def class_names(folder: Path | None) -> dict[str, str]:
    """A folder has them if its config.json has `id2label`."""
    config = folder / "config.json" if folder else download(NAMES_REPOSITORY, "config.json")
    return dict(json.loads(config.read_text()).get("id2label", {})) if config.exists() else {}


def main() -> None:
    from PIL import Image, ImageOps

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+", type=Path)
    parser.add_argument("--weights", type=Path, metavar="FOLDER", help="holds model.safetensors")
    options = parser.parse_args()
    with tensord.connect() as client:
        store_model(client, options.weights)
        names = class_names(options.weights)
        for path in options.photos:
            with Image.open(path) as picture:
                photo = np.asarray((ImageOps.exif_transpose(picture) or picture).convert("RGB"))
            start = time.perf_counter()
            probabilities = classify(client, photo)
            print(f"{path} ({1000 * (time.perf_counter() - start):.0f} ms)")
            for best in np.argsort(-probabilities)[:5]:
                print(f"  {probabilities[best]:6.1%}  {names.get(str(best), f'class {best}')}")


if __name__ == "__main__":
    try:
        main()
    except (tensord.Error, OSError) as error:
        sys.exit(f"resnet18: {error}")
