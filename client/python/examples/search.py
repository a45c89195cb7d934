"""Ranks sentences by how close they are in meaning to a query.

The model is the ONNX file of Xenova/all-MiniLM-L6-v2, an export of
sentence-transformers/all-MiniLM-L6-v2 (Apache-2.0). The first run loads it into the daemon, where
every later run and every other process finds it.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensord
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
BATCH = 32
SENTENCES = [
    "The cat is asleep on the windowsill.",
    "Interest rates rose for the third time this year.",
    "Simmer the onions in butter until they are soft.",
    "The train to Lyon leaves from platform four.",
    "Restart the router if the connection keeps dropping.",
    "She scored twice in the second half.",
    "Heavy snow is expected in the mountains tonight.",
]


class Encoder:
    def __init__(self, client: tensord.Client) -> None:
        tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        tokenizer.truncation, tokenizer.padding = Truncation(MAX_TOKENS), Padding()
        self._tokenizer = tokenizer.compile()
        try:
            self._model = client.model(REPOSITORY)
        except tensord.NotFound:
            path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
            self._model = client.load(path, name=REPOSITORY, replace=False)

    def embed(self, steps: tensord.Pipeline, texts: Sequence[str]) -> Any:
        """Adds the steps that give each text a vector of length 1."""
        encodings = self._tokenizer.encode_batch(list(texts))
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        tokens = steps.infer(self._model, inputs)  # [texts, tokens, 384]
        # Mean pooling over the real tokens. A sum serves, since the vector is normalised next.
        pooled = steps.sum(steps.mul(tokens, mask[:, :, None].astype(np.float32)), axes=1)
        return steps.div(pooled, steps.l2_norm(pooled, axes=1, keepdims=True))


def build_index(client: tensord.Client, encoder: Encoder, texts: Sequence[str]) -> tensord.Stored:
    """Stores the texts' vectors in the daemon, one to a row."""
    batches = []
    for start in range(0, len(texts), BATCH):
        steps = client.pipeline()
        encoder.embed(steps, texts[start : start + BATCH])
        batches.append(steps.run())
    return client.put("index", np.concatenate(batches))


def search(
    client: tensord.Client, encoder: Encoder, index: tensord.Stored, query: str, count: int
) -> list[tuple[float, int]]:
    """The best rows with their cosine similarities, from tokens to ranking in one request."""
    steps = client.pipeline()
    similarities = steps.matmul(encoder.embed(steps, [query]), index, transpose_b=True)
    scores, rows = steps.run(steps.topk(similarities, k=min(count, index.shape[0])))
    return list(zip(scores[0].tolist(), rows[0].tolist(), strict=True))


def read_sentences(path: Path) -> list[str]:
    sentences = [line for line in path.read_text("utf-8").splitlines() if line.strip()]
    if not sentences:
        raise ValueError(f"{path} holds no sentence")
    return sentences


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="+", metavar="QUERY")
    parser.add_argument("--sentences", type=Path, metavar="FILE", help="one on each line")
    parser.add_argument("--top", type=int, default=3, metavar="N", help="matches to show")
    options = parser.parse_args()
    if options.top < 1:
        parser.error("--top must be at least 1")
    sentences = read_sentences(options.sentences) if options.sentences else SENTENCES
    with tensord.connect() as client:
        encoder = Encoder(client)
        index = build_index(client, encoder, sentences)
        for query in options.queries:
            print(query)
            for score, row in search(client, encoder, index, query, options.top):
                print(f"  {score:6.3f}  {sentences[row]}")


if __name__ == "__main__":
    try:
        main()
    except (tensord.Error, OSError, ValueError) as error:
        sys.exit(f"search: {error}")
