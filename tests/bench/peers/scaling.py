"""Runs bench-scaling on the zoo's models, or on those that are named, each at its first shape."""

import os
import sys
from pathlib import Path

from zoo import MODELS, ZOO, path_of

PROGRAM = Path(__file__).parents[3] / "build/release/tests/bin/bench-scaling"


def arguments_for(name: str) -> list[str]:
    if name not in MODELS:
        sys.exit(f"no such model: {name}")
    feeds = MODELS[name].feeds(MODELS[name].timed[0])
    shapes = (f"{port}={'x'.join(map(str, x.shape))}" for port, x in feeds.items())
    return [str(path_of(name)), ",".join(shapes)]


if __name__ == "__main__":
    arguments = [word for name in sys.argv[1:] or ZOO for word in arguments_for(name)]
    os.execv(PROGRAM, [str(PROGRAM), *arguments])
