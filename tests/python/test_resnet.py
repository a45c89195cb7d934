"""The example, with its real weights, which the first run downloads."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_example_recognises_the_cat(start_daemon):
    command = [
        sys.executable,
        ROOT / "client/python/examples/resnet18.py",
        ROOT / "docs/images/cat.png",
    ]
    environment = os.environ | {"TENSORD_ADDRESS": start_daemon().unix}
    lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    assert " cat" in lines[1]
