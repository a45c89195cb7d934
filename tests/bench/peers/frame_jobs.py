"""From decoded frames to a model's input: each job as OpenCV's calls, and as one `run`."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

Step = dict[str, Any]
Describe = Callable[[np.ndarray], dict[str, Any]]  # a view of shared memory, as a tensor

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def scene(
    random: np.random.Generator,
    height: int,
    width: int,
    channels: int,
    low: int = 0,
    high: int = 256,
) -> np.ndarray:
    coarse = random.integers(low, high, (height // 8 + 1, width // 8 + 1, channels), np.uint8)
    return np.asarray(cv2.resize(coarse, (width, height))).reshape(height, width, channels)


def blob(pictures: list[np.ndarray], out: np.ndarray) -> np.ndarray:
    """BGR pictures to normalised, planar RGB."""
    how = cv2.dnn.Image2BlobParams(scalefactor=[1 / s for s in STD], mean=MEAN, swapRB=True)
    return np.asarray(cv2.dnn.blobFromImagesWithParams(pictures, out, how))


def blob_by_planes(pictures: list[np.ndarray], out: np.ndarray) -> np.ndarray:
    for picture, planes in zip(pictures, out, strict=True):
        for plane, to, mean, std in zip(cv2.split(picture)[::-1], planes, MEAN, STD, strict=True):
            cv2.addWeighted(plane, 1 / std, plane, 0, -mean / std, to, cv2.CV_32F)
    return out


def planar_rgb(bgr: np.ndarray) -> np.ndarray:
    return bgr.transpose(2, 0, 1)[::-1]


def chain(*steps: tuple[str, Step]) -> list[Step]:
    return [
        {"op": op, "args": {"x": f"s{i - 1}", **args} if i else args, "as": f"s{i}"}
        for i, (op, args) in enumerate(steps)
    ]


NORMALIZE = ("normalize", {"mean": MEAN, "std": STD})


class Letterbox:
    """A BGR frame with padded rows, fitted into a grey square."""

    levels = 1.5  # how far OpenCV's fixed point may be from an exact result

    def __init__(self, height: int, width: int, side: int) -> None:
        self.height, self.width, self.side = height, width, side
        self.rows, self.shape = side * height // width, (1, 3, side, side)
        self.border = (side - self.rows) // 2

    def memory(self, random: np.random.Generator) -> np.ndarray:
        return scene(random, self.height, self.width + 64, 3)

    def bgr(self, memory: np.ndarray) -> Any:
        return memory[:, : self.width]

    def opencv(self, memory: np.ndarray) -> list[np.ndarray]:
        small = cv2.resize(self.bgr(memory), (self.side, self.rows))
        return [
            cv2.copyMakeBorder(
                small, self.border, self.border, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3
            )
        ]

    def steps(self, memory: np.ndarray, describe: Describe) -> list[Step]:
        return chain(
            (
                "resize",
                {"x": describe(planar_rgb(self.bgr(memory))), "size": [self.rows, self.side]},
            ),
            *self.ending(),
        )

    def ending(self) -> tuple[tuple[str, Step], ...]:
        return ("pad", {"pads": [self.border, 0], "value": 114}), NORMALIZE


class LetterboxNV12(Letterbox):
    levels = 2.5

    def memory(self, random: np.random.Generator) -> np.ndarray:
        chroma = scene(random, self.height // 2, self.width // 2, 2, 90, 170).reshape(
            -1, self.width
        )
        return np.vstack([scene(random, self.height, self.width, 1, 16, 236)[..., 0], chroma])

    def bgr(self, memory: np.ndarray) -> Any:
        return cv2.cvtColor(memory, cv2.COLOR_YUV2BGR_NV12)

    def steps(self, memory: np.ndarray, describe: Describe) -> list[Step]:
        planes = {
            "y": memory[: self.height],
            "u": memory[self.height :, 0::2],
            "v": memory[self.height :, 1::2],
        }
        colours = ("yuv_to_rgb", {name: describe(plane) for name, plane in planes.items()})
        return chain(colours, ("resize", {"size": [self.rows, self.side]}), *self.ending())


class Crops:
    """Boxes of one frame, every other one mirrored, as one batch."""

    levels = 1.5

    def __init__(self, count: int, size: tuple[int, int]) -> None:
        self.count, self.size, self.shape = count, size, (count, 3, *size)

    def memory(self, random: np.random.Generator) -> np.ndarray:
        self.boxes = random.integers([0, 0, 120, 120], [600, 1400, 480, 480], (self.count, 4))
        return scene(random, 1080, 1920, 3)

    def cut(self, memory: np.ndarray) -> list[np.ndarray]:
        return [
            memory[top : top + height, left : left + width]
            for top, left, height, width in self.boxes
        ]

    def opencv(self, memory: np.ndarray) -> list[np.ndarray]:
        small = [cv2.resize(crop, self.size[::-1]) for crop in self.cut(memory)]
        return [cv2.flip(crop, 1) if i % 2 else crop for i, crop in enumerate(small)]

    def steps(self, memory: np.ndarray, describe: Describe) -> list[Step]:
        views = [
            planar_rgb(crop[:, ::-1] if i % 2 else crop)[None]
            for i, crop in enumerate(self.cut(memory))
        ]
        steps: list[Step] = [
            {
                "op": "resize",
                "args": {"x": describe(view), "size": list(self.size)},
                "as": f"crop{i}",
            }
            for i, view in enumerate(views)
        ]
        return steps + chain(
            ("concat", {"tensors": [step["as"] for step in steps], "axis": 0}), NORMALIZE
        )


JOBS: dict[str, Letterbox | Crops] = {
    "letterbox_1080p": Letterbox(1080, 1920, 640),
    "letterbox_960p": Letterbox(960, 1280, 416),
    "letterbox_4k": Letterbox(2160, 3840, 1024),
    "letterbox_nv12": LetterboxNV12(1080, 1920, 640),
    "crops_224": Crops(32, (224, 224)),
    "crops_faces": Crops(8, (112, 96)),
}
