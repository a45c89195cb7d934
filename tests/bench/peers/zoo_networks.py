"""Networks of kinds that torchvision lacks."""

from itertools import pairwise
from typing import Any

import torch
import torchvision
from torch import nn
from torch.nn import functional


def unit(
    before: int, after: int, kernel: int = 3, stride: int = 1, activation: type = nn.SiLU
) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(after),
        activation(),
    )


class Segmenter(nn.Module):  # type: ignore[misc]
    """A U-Net, with pooling, transposed convolutions and skip connections."""

    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128)) -> None:
        super().__init__()

        def twice(before: int, after: int) -> nn.Module:
            return nn.Sequential(
                unit(before, after, activation=nn.ReLU), unit(after, after, activation=nn.ReLU)
            )

        self.down = nn.ModuleList(twice(a, b) for a, b in pairwise((3, *widths)))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[-2::-1])
        self.up = nn.ModuleList(twice(2 * w, w) for w in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for i, block in enumerate(self.down):
            skips.append(x := block(functional.max_pool2d(x, 2) if i else x))
        for grow, block, skip in zip(self.grow, self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([grow(x), skip], 1))
        return self.head(x)


class SplitStage(nn.Module):  # type: ignore[misc]
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        half = after // 2
        self.enter, self.leave = unit(before, after, 1), unit(3 * half, after, 1)
        self.inner = nn.Sequential(unit(half, half), unit(half, half))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        kept, changed = self.enter(x).chunk(2, 1)
        return self.leave(torch.cat([kept, changed, changed + self.inner(changed)], 1))


class Detector(nn.Module):  # type: ignore[misc]
    """A detector of the YOLO kind: split stages, a pooling pyramid, and heads at three scales."""

    def __init__(self, classes: int = 80, bins: int = 16) -> None:
        super().__init__()
        self.bins, self.stem = bins, unit(3, 16, stride=2)
        self.stages = nn.ModuleList(
            nn.Sequential(unit(w // 2, w, stride=2), SplitStage(w, w)) for w in (32, 64, 128, 256)
        )
        self.squeeze, self.pyramid = unit(256, 128, 1), unit(512, 256, 1)
        self.merges = nn.ModuleList([SplitStage(384, 128), SplitStage(192, 64)])
        self.heads = nn.ModuleList(
            nn.Sequential(unit(w, 64), nn.Conv2d(64, 4 * bins + classes, 1)) for w in (256, 128, 64)
        )

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x, levels = self.stem(x), []
        for stage in self.stages:
            levels.append(x := stage(x))
        pooled = [self.squeeze(x)]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], 5, 1, 2))
        features = [self.pyramid(torch.cat(pooled, 1))]
        for merge, level in zip(self.merges, levels[-2::-1], strict=False):
            features.append(
                merge(torch.cat([functional.interpolate(features[-1], scale_factor=2.0), level], 1))
            )
        maps = torch.cat(
            [head(feature).flatten(2) for head, feature in zip(self.heads, features, strict=True)],
            2,
        )
        sides = maps[:, : 4 * self.bins].reshape(maps.shape[0], 4, self.bins, -1).softmax(2)
        return (sides * torch.arange(float(self.bins))[:, None]).sum(2), maps[
            :, 4 * self.bins :
        ].sigmoid()


class SuppressingDetector(Detector):
    """The detector with its threshold and its non-maximum suppression, for one picture."""

    def forward(self, x: torch.Tensor) -> Any:
        sides, scores = (y[0].T for y in super().forward(x))
        best, labels = scores.max(1)
        (found,) = torch.nonzero(best > best.mean() + 1.5 * best.std(), as_tuple=True)
        centres = 4.0 * torch.stack([found % 40, found // 40], 1)
        boxes = torch.cat([centres - sides[found, :2], centres + sides[found, 2:]], 1)
        kept = torchvision.ops.batched_nms(boxes, best[found], labels[found], 0.45)
        return boxes[kept], best[found][kept], labels[found][kept]


class Detections(nn.Module):  # type: ignore[misc]
    """One of torchvision's detectors, for one picture."""

    def __init__(self, name: str, **options: float) -> None:
        super().__init__()
        self.model = torchvision.models.get_model(
            name, weights=None, weights_backbone=None, **options
        )

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        (found,) = self.model([x[0]])
        return found["boxes"], found["scores"], found["labels"]


class Reader(nn.Module):  # type: ignore[misc]
    """A CRNN: convolutions turn a line of text into columns, and two LSTMs read those."""

    def __init__(self, letters: int = 97) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        pools = ((2, 2), (2, 2), (1, 1), (2, 1), (1, 1), (4, 1))
        for widths, pool in zip(pairwise((3, 64, 128, 256, 256, 512, 512)), pools, strict=True):
            layers.append(unit(*widths, activation=nn.ReLU))
            layers += [nn.MaxPool2d(pool)] * (pool != (1, 1))
        self.columns = nn.Sequential(*layers)
        self.lstm = nn.LSTM(512, 256, 2, bidirectional=True)
        self.head = nn.Linear(512, letters)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(self.columns(x)[:, :, 0].permute(2, 0, 1))[0])


class LoopedLstm(nn.Module):  # type: ignore[misc]
    """An LSTM whose steps are the trips of a Loop."""

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.width, self.gates = width, nn.Linear(2 * width, 4 * width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden, cell = torch.zeros(1, self.width), torch.zeros(1, self.width)
        for step in range(x.shape[0]):
            gates = self.gates(torch.cat([x[step], hidden], 1))
            enter, forget, new, leave = gates.split(self.width, 1)
            cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
            hidden = leave.sigmoid() * cell.tanh()
        return hidden
