"""Daemons for the tests: the real one, $TENSORD, and one that follows a script."""

import os
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import msgpack
import pytest
import tensord

PROGRAM = os.environ.get("TENSORD", Path(__file__).parents[2] / "build/release/bin/tensord")


def accepts(family, address):
    with socket.socket(family) as probe:
        return probe.connect_ex(address) == 0


@contextmanager
def running_daemon(*flags):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/socket"
        unix, tcp = f"unix:{path}", f"tcp:127.0.0.1:{port}"
        with subprocess.Popen([PROGRAM, "--listen", unix, "--listen", tcp, *flags]) as process:
            try:
                while not (
                    accepts(socket.AF_UNIX, path) and accepts(socket.AF_INET, ("127.0.0.1", port))
                ):
                    assert process.poll() is None
                    time.sleep(0.005)
                yield SimpleNamespace(unix=unix, tcp=tcp)
            finally:
                process.terminate()
        assert process.returncode == 0


@pytest.fixture(scope="session")
def daemon():
    with running_daemon() as addresses:
        yield addresses


@pytest.fixture
def start_daemon():
    with ExitStack() as stack:
        yield lambda *flags: stack.enter_context(running_daemon(*flags))


@pytest.fixture(params=["unix", "tcp"])
def client(daemon, request):
    with tensord.connect(getattr(daemon, request.param), timeout=60) as connected:
        yield connected


@pytest.fixture
def local(daemon):
    with tensord.connect(daemon.unix, timeout=60) as connected:
        yield connected


MOCK_ARGUMENT = {"name": "x", "type": "tensor", "required": True, "summary": "anything"}
MOCK_OPS = {"novel": {"summary": "No client has heard of it.", "args": [MOCK_ARGUMENT]}}


def play(listener, scripts, hang_up):
    """Answers `ops`, which is the request 1, and then sends a script for each later request."""
    with listener, listener.accept()[0] as peer, suppress(ConnectionError):
        for messages in ([[1, 1, None, MOCK_OPS]], *filter(None, scripts)):
            peer.recv(1 << 16)
            peer.sendall(
                b"".join(m if isinstance(m, bytes) else msgpack.packb(m) for m in messages)
            )
        while not hang_up and peer.recv(1 << 16):
            pass


@pytest.fixture
def mock_client():
    with ExitStack() as stack:

        def start(*script, then=(), hang_up=False, timeout=60):
            path = f"{stack.enter_context(tempfile.TemporaryDirectory())}/socket"
            listener = socket.create_server(path, family=socket.AF_UNIX)
            args = (listener, [script, then], hang_up)
            thread = threading.Thread(target=play, args=args, daemon=True)
            thread.start()
            stack.callback(thread.join)
            return stack.enter_context(tensord.connect(f"unix:{path}", timeout=timeout))

        yield start
