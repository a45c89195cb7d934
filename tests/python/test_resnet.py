"""The example, with its real weights, which the first run downloads."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).parents[2]
CAT = ROOT / "docs/images/cat.png"


@pytest.fixture
def run_example(start_daemon):
    command = [sys.executable, ROOT / "client/python/examples/resnet18.py"]
    environment = os.environ | {"TENSORD_ADDRESS": start_daemon().unix}
    return lambda *words: subprocess.run(
        [*command, *words], env=environment, text=True, capture_output=True, check=False
    )


def test_the_example_recognises_the_cat_and_keeps_to_its_own_weights(run_example, tmp_path):
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    weights["fc.bias"][7] += 100
    save_file(weights, tmp_path / "model.safetensors")
    assert "100.0%  class 7\n" in run_example("--weights", tmp_path, CAT).stdout

    grey = np.asarray(Image.open(CAT).convert("L"))
    Image.fromarray(grey.astype(np.uint16) << 8).save(tmp_path / "deep.png")
    lines = run_example(CAT, tmp_path / "deep.png").stdout.splitlines()
    assert " cat" in lines[1]
    assert " cat" in lines[7]


def test_another_network_is_refused(run_example, tmp_path):
    save_file({"layer1.2.conv1.weight": np.ones(1)}, tmp_path / "model.safetensors")
    done = run_example("--weights", tmp_path, CAT)
    assert done.returncode == 1
    assert "expected a ResNet-18" in done.stderr
