"""The example web service, under several worker processes."""

import io
import json
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import pytest
import tensord
from conftest import CAT, EXAMPLES, accepts, eventually, free_port
from graphs import save_classifier
from PIL import Image


def jpeg(picture):
    picture.convert("RGB").save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


@contextmanager
def running_service(*flags):
    """Gives a function that posts a body, and returns the status and the answer."""
    port = free_port()

    def post(body):
        with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            connection.request("POST", "/classify", body)
            response = connection.getresponse()
            return response.status, json.load(response)

    def is_up():
        assert service.poll() is None
        return accepts(socket.AF_INET, ("127.0.0.1", port))

    command = [sys.executable, EXAMPLES / "service.py", "--port", str(port), "--workers", "2"]
    with subprocess.Popen([*command, *flags], stdout=subprocess.DEVNULL) as service:
        try:
            eventually(is_up, 300)
            yield post
        finally:
            service.terminate()


def test_no_request_fails_through_restarts_and_a_new_model(own_daemon, tmp_path):
    red, path = jpeg(Image.new("RGB", (640, 480), "red")), tmp_path / "classifier.onnx"
    answers, done = [], threading.Event()

    def keep_posting():
        while not done.is_set():
            answers.append(post(red))

    def expect_class(index):
        """Waits until requests that began after the last change have been answered."""
        count = len(answers) + 12
        eventually(lambda: len(answers) >= count, 120)
        assert post(red)[1][0]["class"] == index

    save_classifier(path, 3)
    with running_service("--model", path) as post, ThreadPoolExecutor(4) as pool:
        users = [pool.submit(keep_posting) for _ in range(4)]
        try:
            expect_class(3)
            own_daemon.restart()
            expect_class(3)
            save_classifier(path, 7)
            with tensord.connect() as client:
                client.load(path)
            expect_class(7)
            own_daemon.restart(signal.SIGKILL)
            expect_class(7)
        finally:
            done.set()
        for user in users:
            user.result()
        assert [post(body)[0] for body in (b"", b"no picture", red[:700])] == [400] * 3
        assert post(jpeg(Image.new("L", (1, 1))))[0] == 200
    assert [answer for answer in answers if answer[0] != 200 or len(answer[1]) != 5] == []


@pytest.mark.downloads
def test_the_default_model_recognises_the_cat(own_daemon):
    with running_service() as post:
        status, classes = post(jpeg(Image.open(CAT)))
    assert status == 200
    assert " cat" in classes[0]["label"]
