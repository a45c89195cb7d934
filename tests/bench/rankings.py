"""Measures what each precision does to a search: the example's MiniLM ranks the manual's sentences.

Every tenth sentence is a query against all the others. A row gives the share of the queries whose
best match is that of float32, and the share of float32's ten best that are still among them.
"""

import re
from pathlib import Path

import numpy as np
import tensord
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from search import REPOSITORY, Encoder, build_index

BEST = 10


def manual_sentences() -> list[str]:
    pages = sorted(Path(__file__).parents[2].glob("docs/**/*.md"))
    text = " ".join(" ".join(page.read_text("utf-8").split()) for page in pages)
    return sorted(set(re.findall(r"[A-Z][^.|#]{30,200}\.(?= )", text)))


def best_matches(client: tensord.Client, sentences: list[str], bits: int) -> NDArray[np.int64]:
    client.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"), REPOSITORY, precision=bits)
    vectors = client.get(build_index(client, Encoder(client), sentences).name)
    is_query = np.arange(len(sentences)) % 10 == 0
    return np.argsort(-vectors[is_query] @ vectors[~is_query].T)[:, :BEST]


def main() -> None:
    sentences = manual_sentences()
    with tensord.connect() as client:
        exact = best_matches(client, sentences, 32)
        print(f"{len(exact)} queries, {len(sentences) - len(exact)} sentences")
        for bits in (16, 8):
            found = best_matches(client, sentences, bits)
            kept = (found[:, :, None] == exact[:, None, :]).any(axis=1)
            first = found[:, 0] == exact[:, 0]
            print(f"{bits:2} bits: best match {first.mean():.1%}, ten best {kept.mean():.1%}")


if __name__ == "__main__":
    main()
