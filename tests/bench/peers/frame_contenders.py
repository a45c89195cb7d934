"""A job of frame_jobs.py as the daemon runs it, and as OpenCV does in two ways."""

from collections.abc import Callable

import cv2
import numpy as np
from frame_jobs import JOBS, blob, blob_by_planes
from raw_client import Connection, encode


def prepare(who: str, name: str, seed: int, threads: int) -> Callable[[], np.ndarray]:
    job = JOBS[name]
    frame, out = job.memory(np.random.default_rng(seed)), np.empty(job.shape, np.float32)
    if who != "daemon":
        cv2.setNumThreads(threads)
        finish = blob if who == "cv_blob" else blob_by_planes
        return lambda: finish(job.opencv(frame), out)

    connection = Connection()
    steps = job.steps(connection.view(connection.share(frame)), connection.describe)
    request = encode("run", {"steps": steps}, {"out": connection.free_place()})
    result = connection.view(connection.call(request))

    def run() -> np.ndarray:
        connection.call(request)
        return result

    return run
