"""Draws docs/images/speed.svg from the table of models in docs/performance.md."""

import math
import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
WIDTH, ROW, TOP, LEFT, RIGHT = 720, 16, 50, 180, 50
TICKS = (0.75, 1, 1.5, 2, 3)


def read_ratios() -> dict[str, float]:
    table = (DOCS / "performance.md").read_text().split("| Model |")[1].split("\n\n")[0]
    rows = re.findall(r"^\| `(\w+)` \| (\S+) \|.* \**([\d.]+)\** \|$", table, re.MULTILINE)
    return {f"{name} {size}": float(ratio) for name, size, ratio in rows}


def x_of(ratio: float) -> float:
    share = math.log(ratio / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])
    return round(LEFT + share * (WIDTH - LEFT - RIGHT), 1)


def text(x: float, y: float, words: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def tick(ratio: float, bottom: int) -> str:
    line = f'<path d="M{x_of(ratio)} {TOP}V{bottom}" stroke="{"#333" if ratio == 1 else "#ddd"}"/>'
    return line + text(x_of(ratio), TOP - 6, f"{ratio}x", "middle")


def bar(y: int, name: str, ratio: float) -> str:
    start, end = sorted((x_of(1), x_of(ratio)))
    colour = "#2a6fb0" if ratio >= 1 else "#c8551b"
    return (
        text(LEFT - 8, y + 11, name, "end")
        + f'<path d="M{start} {y + 7}H{end}" stroke="{colour}" stroke-width="11"/>'
        + text(end + 4, y + 11, f"{ratio:.2f}", "start")
    )


def main() -> None:
    ratios = read_ratios()
    bottom = TOP + ROW * len(ratios)
    title = (
        "Speed of a round trip to tensord, over the faster of ONNX Runtime and OpenVINO in-process"
    )
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 10}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(WIDTH / 2, 20, title, "middle"),
        *(tick(ratio, bottom) for ratio in TICKS),
        *(bar(TOP + ROW * i, *row) for i, row in enumerate(ratios.items())),
        "</svg>\n",
    ]
    (DOCS / "images/speed.svg").write_text("\n".join(parts))


if __name__ == "__main__":
    main()
