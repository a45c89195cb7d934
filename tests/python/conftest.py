"""Daemons for the tests: the real one, $TENSORD, and one that follows a script."""

import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
import traceback
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgpack
import pytest
import tensord

ROOT = Path(__file__).parents[2]
PROGRAM = os.environ.get("TENSORD", ROOT / "build/release/bin/tensord")
EXAMPLES = ROOT / "client/python/examples"
CAT = ROOT / "docs/images/cat.png"


def accepts(family, address):
    with socket.socket(family) as probe:
        return probe.connect_ex(address) == 0


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "ignore:.*multi-threaded:DeprecationWarning")
    config.addinivalue_line("markers", "downloads: needs a model from Hugging Face")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def in_child(action):
    """Forks, and expects the action to return there."""
    if (child := os.fork()) == 0:
        try:
            action()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def slow_pipeline(client):
    """Takes minutes, and little memory."""
    steps = client.pipeline()
    x = steps.init_uniform(shape=(2048, 2048))
    for _ in range(4000):
        x = steps.matmul(x, x)
    steps.sum(x)
    return steps


class Daemon:
    def __init__(self, folder, flags):
        self._path, self._port = f"{folder}/socket", free_port()
        self.unix, self.tcp = f"unix:{self._path}", f"tcp:127.0.0.1:{self._port}"
        self._command = [PROGRAM, "--listen", self.unix, "--listen", self.tcp, *flags]

    def start(self):
        self.process = subprocess.Popen(self._command)
        eventually(self._is_up)

    def _is_up(self):
        assert self.process.poll() is None
        tcp = ("127.0.0.1", self._port)
        return accepts(socket.AF_UNIX, self._path) and accepts(socket.AF_INET, tcp)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        assert self.process.wait() in (0, -signal.SIGKILL)

    def restart(self, how=signal.SIGTERM):
        self.stop(how)
        self.start()


@contextmanager
def running_daemon(*flags):
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(folder, flags)
        try:
            daemon.start()
            yield daemon
        finally:
            daemon.stop()


@pytest.fixture(scope="session")
def daemon():
    with running_daemon() as running:
        yield running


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


@pytest.fixture
def own_daemon(start_daemon, monkeypatch):
    """A new daemon, which this process and its children find by default."""
    daemon = start_daemon()
    monkeypatch.setenv("TENSORD_ADDRESS", daemon.unix)
    return daemon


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

        def start(*script, then=(), hang_up=False, timeout=60, retries=0):
            path = f"{stack.enter_context(tempfile.TemporaryDirectory())}/socket"
            listener = socket.create_server(path, family=socket.AF_UNIX)
            args = (listener, [script, then], hang_up)
            thread = threading.Thread(target=play, args=args, daemon=True)
            thread.start()
            stack.callback(thread.join)
            return stack.enter_context(
                tensord.connect(f"unix:{path}", timeout=timeout, retries=retries)
            )

        yield start
