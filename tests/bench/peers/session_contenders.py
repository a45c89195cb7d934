"""What programs do with a session, whose shapes change from call to call, for each contender."""

from collections.abc import Callable

import numpy as np
from zoo import DYNAMIC, MODELS, path_of

Feeds = dict[str, np.ndarray]
Infer = Callable[[Feeds], list[np.ndarray]]
Job = Callable[[str, Infer, np.random.Generator], list[np.ndarray]]


def varied(calls: int, *ranges: range) -> Job:
    """Calls whose named axes have lengths from these ranges."""

    def job(name: str, infer: Infer, rng: np.random.Generator) -> list[np.ndarray]:
        for _ in range(calls):
            lengths = tuple(int(rng.choice(choices)) for choices in ranges)
            outputs = infer(MODELS[name].feeds(lengths, int(rng.integers(1 << 30))))
        return outputs

    return job


def generate(name: str, infer: Infer, rng: np.random.Generator) -> list[np.ndarray]:
    """A prompt, and then 31 tokens, each with a longer cache than the one before."""
    length = int(rng.integers(4, 100))
    feeds = MODELS[name].feeds((1, length, length, 0)) | {"position_ids": np.arange(length)[None]}
    for total in range(length + 1, length + 33):
        logits, *cache = infer(feeds)
        token, mask = rng.integers(1000, 20000, (1, 1)), np.ones((1, total), np.int64)
        feeds = dict(zip(feeds, [token, mask, np.array([[total - 1]]), *cache], strict=True))
    return [logits]


def stream(name: str, infer: Infer, rng: np.random.Generator) -> list[np.ndarray]:
    """A thousand small calls, each with the state that the one before has given."""
    feeds = MODELS[name].feeds((), int(rng.integers(1 << 30)))
    for _ in range(1000):
        speech, feeds["state"] = infer(feeds)
    return [speech]


JOBS = {
    "text_finder": varied(6, range(1, 2), range(256, 992, 32), range(256, 992, 32)),
    "minilm": varied(20, range(1, 9), range(4, 128)),
    "distilgpt2_cached": generate,
    "text_reader": varied(20, range(1, 7), range(64, 640)),
    "reranker": varied(10, range(1, 9), range(16, 256)),
    "smollm2": generate,
    "voice_stream": stream,
    "voice_sequence": varied(8, range(100, 2000)),
    "vowel_marker": varied(20, range(1, 2), range(10, 300)),
    "piper": varied(4, range(1, 2), range(20, 160)),
    "detector_nms": varied(20),
    "ssdlite": varied(10),
    "faster_rcnn": varied(5),
    "crnn": varied(10, range(64, 512, 4)),
    "video": varied(2, range(4, 17)),
    "lstm_loop": varied(20, range(50, 500)),
    "piper_high": varied(2, range(1, 2), range(20, 100)),
}


def chosen_jobs(words: list[str]) -> list[str]:
    """The jobs that are among the words, those of `dynamic`, or else all others."""
    groups = {"dynamic": [*DYNAMIC]} | {name: [name] for name in JOBS}
    named = [name for word in words for name in groups.get(word, [])]
    return named or [name for name in JOBS if name not in DYNAMIC]


def open_session(who: str, name: str, threads: int) -> Infer:
    from zoo_contenders import openvino_request, ort_session  # which the exporter cannot import

    if who == "openvino":
        request = openvino_request(name, threads)
        return lambda feeds: list(request.infer(feeds, share_inputs=True).values())
    if who == "ort":
        session = ort_session(name, threads)
    else:
        import tensord

        session = tensord.InferenceSession(path_of(name))
    return lambda feeds: list(session.run(None, feeds))


def prepare(who: str, name: str, seed: int, threads: int) -> Callable[[], list[np.ndarray]]:
    """Each run has new inputs. Every contender gets the same ones, in the same order."""
    infer, rng = open_session(who, name, threads), np.random.default_rng(seed)
    return lambda: JOBS[name](name, infer, rng)
