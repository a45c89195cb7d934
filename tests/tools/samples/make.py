"""Writes the files in this folder, as Pillow and NumPy save them. The tests know their values."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

HERE = Path(__file__).parent
ORIENTATION = 0x0112
GREY = np.array([[0, 50, 100], [150, 200, 250]], np.uint8)

# What a camera stores, for each EXIF orientation, of a scene that is upright.
STORED: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    1: lambda scene: scene,
    2: np.fliplr,
    3: lambda scene: np.rot90(scene, 2),
    4: np.flipud,
    5: np.transpose,
    6: np.rot90,
    7: lambda scene: np.rot90(scene, 2).T,
    8: lambda scene: np.rot90(scene, -1),
}


def planes(*arrays: np.ndarray) -> Image.Image:
    return Image.fromarray(np.dstack(arrays))


def exif(orientation: int, endian: str) -> bytes:
    tags = Image.Exif()
    tags.endian = endian
    tags[0x010F] = "camera"
    tags[ORIENTATION] = orientation
    return tags.tobytes()


Image.fromarray(GREY).save(HERE / "grey.png")
Image.fromarray(GREY).save(HERE / "grey_keyed.png", transparency=50)
Image.fromarray(GREY > 100).save(HERE / "one_bit.png")
Image.fromarray(GREY.astype(np.uint16) * 257).save(HERE / "grey_16.png")
Image.fromarray(np.array([[1000, 65534]], np.uint16)).save(HERE / "depth.png")
planes(GREY, GREY + 1).save(HERE / "grey_alpha.png")
planes(GREY, GREY + 1, GREY + 2, GREY + 3).save(HERE / "rgba.png")

palette = Image.frombytes("P", (3, 2), bytes(range(6)))
palette.putpalette(np.dstack([GREY, GREY + 1, GREY + 2]).tobytes())
palette.save(HERE / "palette.png")
palette.save(HERE / "palette_alpha.png", transparency=(GREY + 3).tobytes())

for turn, store in STORED.items():
    Image.fromarray(store(GREY)).save(HERE / f"turned_{turn}.png", exif=exif(turn, ">"))

blocks = np.rot90(GREY.repeat(8, 0).repeat(8, 1))
Image.fromarray(blocks).save(HERE / "phone.jpg", exif=exif(6, "<"), quality=100, optimize=True)
orange = Image.new("RGB", (3, 2), (200, 100, 50))
orange.save(HERE / "progressive.jpg", progressive=True, quality=100)
orange.convert("CMYK").save(HERE / "cmyk.jpg", quality=100, optimize=True)

mask = np.asfortranarray([[True, True], [False, True]])
arrays: dict[str, Any] = {"x": np.array([1, -2], np.float16), "größe:0": mask}
np.savez_compressed(HERE / "arrays.npz", **arrays)
