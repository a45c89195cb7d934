"""The usual way to serve a model in Python: FastAPI over ONNX Runtime, one process for each core.

It takes and gives the same JSON as the daemon. $MODEL is the file.
"""

import os

import numpy as np
import onnxruntime
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(os.environ["MODEL"], options)
app = FastAPI()


async def infer(request: Request) -> JSONResponse:
    """It skips FastAPI's validation and its thread pool, which only cost time here."""
    inputs = (await request.json())["inputs"]
    feeds = {x["name"]: np.array(x["data"], np.int64).reshape(x["shape"]) for x in inputs}
    [y] = session.run(None, feeds)
    output = {"name": "pooled", "datatype": "FP32", "shape": y.shape, "data": y.ravel().tolist()}
    return JSONResponse({"model_name": "pooled", "outputs": [output]})


app.add_api_route("/v2/models/pooled/infer", infer, methods=["POST"])
