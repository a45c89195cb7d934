"""The command-line examples, with their real models, which the first run downloads."""

import re
import subprocess
import sys
import wave

import numpy as np
import pytest
from conftest import CAT, EXAMPLES
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.numpy import load_file, save_file

pytestmark = [pytest.mark.downloads, pytest.mark.usefixtures("own_daemon")]


def run_example(name, *words):
    command = [sys.executable, EXAMPLES / f"{name}.py", *words]
    return subprocess.run(command, text=True, capture_output=True, check=False)


def test_resnet_recognises_the_cat_and_keeps_to_its_own_weights(tmp_path):
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    weights["fc.bias"][7] += 100
    save_file(weights, tmp_path / "model.safetensors")
    assert "100.0%  class 7\n" in run_example("resnet18", "--weights", tmp_path, CAT).stdout

    grey = np.asarray(Image.open(CAT).convert("L"))
    Image.fromarray(grey.astype(np.uint16) << 8).save(tmp_path / "deep.png")
    lines = run_example("resnet18", CAT, tmp_path / "deep.png").stdout.splitlines()
    assert " cat" in lines[1]
    assert " cat" in lines[7]


def test_another_network_is_refused(tmp_path):
    save_file({"layer1.2.conv1.weight": np.ones(1)}, tmp_path / "model.safetensors")
    done = run_example("resnet18", "--weights", tmp_path, CAT)
    assert done.returncode == 1
    assert "expected a ResNet-18" in done.stderr


def matches(*words):
    done = run_example("search", *words)
    assert done.returncode == 0, done.stderr
    rows = [line.split(maxsplit=1) for line in done.stdout.splitlines() if line.startswith("  ")]
    return [(float(score), sentence) for score, sentence in rows]


def test_search_ranks_by_meaning_and_padding_changes_nothing(tmp_path):
    wifi, kitten = matches("--top", "1", "my wifi is unreliable", "a napping kitten")
    assert "router" in wifi[1]
    assert "cat" in kitten[1]

    # In the second batch, the short sentence is padded to the length of a truncated one.
    sentences = [f"Invoice {i} is overdue." for i in range(33)] + ["word " * 600, kitten[1]]
    (tmp_path / "lines").write_text("\n\n".join(sentences))
    found = matches("--sentences", tmp_path / "lines", "--top", "99", "a napping kitten", kitten[1])
    assert len(found) == 2 * len(sentences)
    assert found[0] == (pytest.approx(kitten[0], abs=2e-3), kitten[1])
    assert found[len(sentences)] == (1, kitten[1])


def test_the_detector_finds_what_the_voice_has_said(tmp_path):
    done = run_example("speak", "The train to Lyon leaves from platform four.", tmp_path / "a.wav")
    assert done.returncode == 0, done.stderr
    with wave.open(str(tmp_path / "a.wav")) as sound:
        seconds = sound.getnframes() / sound.getframerate()
    times = [float(time) for time in re.findall(r"(?:from|to) ([\d.]+)", done.stdout)]
    assert 2.5 < seconds < 6
    assert 0.4 < times[0] < 0.9
    assert 0.2 < seconds - times[-1] < 1
