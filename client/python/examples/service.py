"""A web service that takes a JPEG and returns its five likeliest classes.

    curl --data-binary @photo.jpg http://127.0.0.1:8000/classify

The worker processes share one copy of the model, in the daemon. They outlast the daemon's restart,
and follow whatever is loaded under the model's name.
"""

import argparse
import asyncio
import io
import os
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import resnet18
import tensord
import uvicorn
from fastapi import FastAPI, HTTPException, Request
from PIL import Image

MODEL_NAME = "classifier"
MODEL_VARIABLE = "CLASSIFIER_FILE"  # how the workers learn the file's path
MAX_BODY_BYTES = 32 << 20
MAX_LOADS = 8  # in one request
RETRIES = 15  # about 18 s in all
TOP = 5


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with await tensord.connect_async(retries=RETRIES) as client:
        app.state.client, app.state.loading = client, asyncio.Lock()
        yield


app = FastAPI(lifespan=lifespan)


async def top_classes(client: tensord.AsyncClient, photo: resnet18.Array) -> list[dict[str, Any]]:
    """From the decoded pixels to the ranking, the work is one request."""
    model = await client.model(MODEL_NAME)
    steps = client.pipeline()
    pixels = steps.normalize(resnet18.crop(steps, photo), resnet18.MEAN, resnet18.DEVIATION)
    batch = steps.reshape(pixels, shape=(1, 3, resnet18.SIDE, resnet18.SIDE))
    logits = steps.infer(model, {model.inputs[0].name: batch})
    probabilities, classes = await steps.run(steps.topk(steps.softmax(logits), k=TOP))
    labels = dict(enumerate(model.metadata.get("labels", "").splitlines()))
    return [
        {"class": index, "label": labels.get(index), "probability": probability}
        for index, probability in zip(classes[0].tolist(), probabilities[0].tolist(), strict=True)
    ]


async def load_if_missing(client: tensord.AsyncClient) -> None:
    """With replace=False, workers that do this together load one copy, and undo no replacement."""
    async with app.state.loading:
        if MODEL_NAME not in await client.models():
            with suppress(tensord.Disconnected, tensord.ShuttingDown):  # it has restarted again
                path = os.environ[MODEL_VARIABLE]
                await client.load(path, MODEL_NAME, replace=False)


async def read_photo(request: Request) -> resnet18.Array:
    body = io.BytesIO()
    async for chunk in request.stream():
        if body.tell() + len(chunk) > MAX_BODY_BYTES:
            raise HTTPException(413, f"a picture may have {MAX_BODY_BYTES >> 20} MiB")
        body.write(chunk)
    try:
        return await asyncio.to_thread(resnet18.read_photo, body, ["JPEG", "PNG"])
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as cause:
        raise HTTPException(400, f"expected a JPEG or PNG picture: {cause}") from cause


@app.post("/classify")
async def classify(request: Request) -> list[dict[str, Any]]:
    photo, client = await read_photo(request), app.state.client
    try:
        for _ in range(MAX_LOADS):
            with suppress(tensord.NotFound):  # a daemon that has restarted lacks the model
                return await top_classes(client, photo)
            await load_if_missing(client)
        return await top_classes(client, photo)
    except tensord.Error as cause:
        raise HTTPException(503, str(cause)) from cause


def main() -> None:
    parser = argparse.ArgumentParser(description="Serves POST /classify: a JPEG's top classes.")
    parser.add_argument(
        "--model", type=Path, metavar="FILE", help="an ImageNet classifier (default: ResNet-18)"
    )
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--workers", type=int, default=4)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not (path := options.model):
            import resnet18_onnx  # slow to import, and a worker never needs it

            resnet18_onnx.write(path := Path(folder, "resnet18.onnx"))
        with tensord.connect() as client:  # a wrong file fails now, and not in a request
            client.load(path, MODEL_NAME)
        os.environ[MODEL_VARIABLE] = str(path.absolute())
        uvicorn.run("service:app", host=options.host, port=options.port, workers=options.workers)


if __name__ == "__main__":
    try:
        main()
    except (tensord.Error, OSError, ValueError) as error:
        sys.exit(f"service: {error}")
