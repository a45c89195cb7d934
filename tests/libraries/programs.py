"""Programs that use a library as its manual says, and know nothing of tensord.

Usage: programs.py NAME FILE.npz SECONDS. It saves the answers, and the median time of the job.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Job = Callable[[], Any]

MINILM = "Xenova/all-MiniLM-L6-v2"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCES = [
    "The cat is asleep on the windowsill.",
    "Interest rates rose for the third time this year.",
    "Simmer the onions in butter until they are soft.",
    "The train to Lyon leaves from platform four.",
]


def fastembed() -> Job:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), 384)
    model = TextEmbedding(MINILM, cache_dir=str(Path(sys.prefix, "fastembed")))
    return lambda: list(model.embed(SENTENCES * 8))


def sentence_transformers() -> Job:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(MINILM, backend="onnx", model_kwargs={"file_name": "model.onnx"})
    return lambda: model.encode(SENTENCES * 8)


def rapidocr() -> Job:
    from PIL import Image, ImageDraw
    from rapidocr_onnxruntime import RapidOCR

    page = Image.new("RGB", (800, 300), "white")
    ImageDraw.Draw(page).multiline_text((20, 20), "\n\n".join(SENTENCES), "black", font_size=28)
    engine = RapidOCR()
    return lambda: [text for _, text, _ in engine(np.asarray(page))[0]]


def piper() -> Job:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    files = [hf_hub_download("rhasspy/piper-voices", name) for name in (VOICE, f"{VOICE}.json")]
    voice, no_noise = PiperVoice.load(*files), SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: next(iter(voice.synthesize(SENTENCES[0], no_noise))).audio_float_array


def faster_whisper() -> Job:
    from faster_whisper.vad import get_vad_model

    seconds = np.arange(512 * 1000) / 16000
    hum = sum(np.sin(2 * np.pi * 120 * k * seconds) / k for k in range(1, 12))
    audio, detector = (hum * np.sin(3 * seconds) ** 2 / 4).astype(np.float32), get_vad_model()
    return lambda: detector(audio.copy())


PROGRAMS = {
    program.__name__: program
    for program in (fastembed, sentence_transformers, rapidocr, piper, faster_whisper)
}


def main(name: str, path: str, seconds: str) -> None:
    job = PROGRAMS[name]()
    answers, times = job(), list[float]()
    while sum(times) < float(seconds):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    np.savez(path, answers=answers, times=times)


if __name__ == "__main__":
    main(*sys.argv[1:])
