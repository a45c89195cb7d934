"""Draws docs/images/speed.svg from the table of models in docs/performance.md."""

import math
import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
WIDTH, ROW, TOP, LEFT, RIGHT = 720, 27, 66, 180, 50
TICKS = (0.75, 1, 1.5, 2, 3, 4)
COLOURS = {"float32": "#2a6fb0", "precision=16": "#2f9e6e", "precision=8": "#d08a1d"}


def read_ratios() -> dict[str, list[float]]:
    """The table's last columns are the ratios, one for each precision."""
    table = (DOCS / "performance.md").read_text().split("| Model |")[1].split("\n\n")[0]
    rows = [re.sub("[`*]", "", line).split("|")[1:-1] for line in table.splitlines()[2:]]
    return {row[0].strip(): [*map(float, row[-len(COLOURS) :])] for row in rows}


def x_of(ratio: float) -> float:
    share = math.log(ratio / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])
    return round(LEFT + share * (WIDTH - LEFT - RIGHT), 1)


def text(x: float, y: float, words: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def tick(ratio: float, bottom: int) -> str:
    line = f'<path d="M{x_of(ratio)} {TOP}V{bottom}" stroke="{"#333" if ratio == 1 else "#ddd"}"/>'
    return line + text(x_of(ratio), TOP - 6, f"{ratio}x", "middle")


def bars(y: int, name: str, ratios: list[float]) -> str:
    drawn = text(LEFT - 8, y + 17, name, "end")
    for i, (ratio, colour) in enumerate(zip(ratios, COLOURS.values(), strict=True)):
        line = f"M{x_of(1)} {y + 6 + 7 * i}H{x_of(ratio)}"
        drawn += f'<path d="{line}" stroke="{colour}" stroke-width="6"/>'
    return drawn


def key(x: int, name: str, colour: str) -> str:
    return f'<path d="M{x} 36h16" stroke="{colour}" stroke-width="6"/>' + text(
        x + 20, 40, name, "start"
    )


def main() -> None:
    ratios = read_ratios()
    bottom = TOP + ROW * len(ratios)
    title = "Speed over the faster of ONNX Runtime and OpenVINO, in-process and in float32"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 10}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(WIDTH / 2, 20, title, "middle"),
        *(tick(ratio, bottom) for ratio in TICKS),
        *(key(LEFT + 130 * i, *entry) for i, entry in enumerate(COLOURS.items())),
        *(bars(TOP + ROW * i, *row) for i, row in enumerate(ratios.items())),
        "</svg>\n",
    ]
    (DOCS / "images/speed.svg").write_text("\n".join(parts))


if __name__ == "__main__":
    main()
