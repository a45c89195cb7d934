"""Speaks a sentence to a WAV file with a Piper voice, and finds the speech in it with Silero.

The voice is en_US-ljspeech-medium of rhasspy/piper-voices (MIT), and the program espeak-ng turns
the text into phonemes. The detector is the ONNX file in the package silero-vad (MIT).
"""

import argparse
import json
import subprocess
import sys
import wave
from importlib.metadata import PackageNotFoundError, distribution
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import tensord
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

VOICES = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
DETECTOR_RATE, WINDOW, CONTEXT = 16000, 512, 64

Sound = NDArray[np.float32]


def phoneme_ids(text: str, config: dict[str, Any]) -> list[int]:
    """A voice expects a start, an end, and a pad after each phoneme."""
    command = ["espeak-ng", "-q", "--ipa", "--stdin", "-v", config["espeak"]["voice"]]
    done = subprocess.run(command, input=text, encoding="utf-8", capture_output=True, check=True)
    phonemes, known = ", ".join(done.stdout.strip().splitlines()), config["phoneme_id_map"]
    symbols = "".join(f"{phoneme}_" for phoneme in f"^{phonemes}." if phoneme in known)
    return [number for symbol in f"{symbols}$" for number in known[symbol]]


def speak(client: tensord.Client, text: str) -> tuple[Sound, int]:
    """Returns the sound, with half a second of silence at each end, and its rate."""
    config = json.loads(Path(hf_hub_download(VOICES, f"{VOICE}.json")).read_bytes())
    ids, rate = phoneme_ids(text, config), config["audio"]["sample_rate"]
    scales = [config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    inputs = {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array(scales, np.float32),
    }
    voice = client.load(hf_hub_download(VOICES, VOICE), name="piper")
    return np.pad(voice(inputs)["output"].ravel(), rate // 2), rate


def write_wav(path: Path, sound: Sound, rate: int) -> None:
    with path.open("wb") as file, wave.open(file, "wb") as writer:
        writer.setnchannels(1)
        writer.setsampwidth(2)
        writer.setframerate(rate)
        writer.writeframes((sound.clip(-1, 1) * 32767).astype(np.int16).tobytes())


def find_speech(detector: tensord.Model, sound: Sound, rate: int) -> list[tuple[float, float]]:
    """The start and the end of each stretch, in seconds."""
    places = np.arange(0, len(sound), rate / DETECTOR_RATE)
    samples = np.interp(places, np.arange(len(sound)), sound).astype(np.float32)
    state, is_speech = np.zeros((2, 1, 128), np.float32), []
    for start in range(0, len(samples) - CONTEXT - WINDOW, WINDOW):
        window = samples[None, start : start + CONTEXT + WINDOW]
        inputs = {"input": window, "state": state, "sr": np.array(DETECTOR_RATE, np.int64)}
        probability, state = detector(inputs).values()
        is_speech.append(probability.item() > 0.5)
    runs = [list(run) for on, run in groupby(range(len(is_speech)), is_speech.__getitem__) if on]
    seconds = WINDOW / DETECTOR_RATE
    return [(run[0] * seconds, (run[-1] + 1) * seconds) for run in runs]


def packaged_detector() -> Path:
    try:
        return Path(str(distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")))
    except PackageNotFoundError:
        sys.exit("speak: give --detector, or run `pip install --no-deps silero-vad`")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("wav", type=Path, metavar="FILE.wav")
    parser.add_argument("--detector", type=Path, metavar="silero_vad.onnx")
    arguments = parser.parse_args()
    with tensord.connect() as client:
        detector = client.load(arguments.detector or packaged_detector(), name="silero")
        sound, rate = speak(client, arguments.text)
        write_wav(arguments.wav, sound, rate)
        print(f"{arguments.wav}: {len(sound) / rate:.2f} s")
        for start, end in find_speech(detector, sound, rate):
            print(f"  speech from {start:.2f} to {end:.2f} s")


if __name__ == "__main__":
    try:
        main()
    except (tensord.Error, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"speak: {error}")
