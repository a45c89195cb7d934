"""Running programs for the deployment tests. Every listener is their own, and local."""

import http.client
import os
import re
import shutil
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
BUILD = ROOT / "build/release"
BIN = BUILD / "bin"
PROGRAMS = ("tensord", "tensorctl", "tensord-bench")
SAMPLES = ROOT / "tests/tools/samples"
TOKEN = "open-sesame"
INFER = "infer model=means pixels=2x3x8x8"
PIXELS = {"name": "pixels", "datatype": "FP32", "shape": [1, 3, 8, 8], "data": list(range(192))}
MEANS = [31.5, 95.5, 159.5]


def run(*command, status=0, env=None, **options) -> str:
    """Returns all that the command printed."""
    done = subprocess.run(
        [str(word) for word in command],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {key: str(value) for key, value in (env or {}).items()},
        timeout=300,
        check=False,
        **options,
    )
    assert done.returncode == status, done.stdout
    return done.stdout


def eventually(condition, seconds=60):
    """Returns the condition's first true value. A refused connection counts as false."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if value := condition():
                return value
        except ConnectionError:
            pass
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


_used_ports = set()


def free_port() -> int:
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        if port not in _used_ports:
            _used_ports.add(port)
            return port


def accepts(port: int) -> bool:
    with socket.create_connection(("127.0.0.1", port)):
        return True


def fetch(port: int, path: str) -> tuple[int, str]:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def rewrite(source: Path, folder: Path, replacements: dict[str, str]) -> Path:
    """Copies a configuration, with the test's addresses in place of the examples."""
    text = source.read_text()
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    assert "192.0.2." not in text
    (folder / source.name).write_text(text)
    return folder / source.name


def model_folder(path: Path) -> Path:
    """Makes a folder with the model "means", which averages each channel of `pixels`."""
    path.mkdir(parents=True)
    shutil.copy(SAMPLES / "means.onnx", path)
    return path


def settings(unit: Path, key: str) -> list[str]:
    return re.findall(rf"^{key}=(.*)$", unit.read_text(), re.MULTILINE)


def commit_project(folder: Path) -> str:
    """Copies the project into a new git repository, and returns its URL."""
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns("build", "*.egg-info", ".*"))
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    run(*git, "init", "--initial-branch=main")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message=Everything")
    return folder.as_uri()


@dataclass
class Daemon:
    process: subprocess.Popen
    address: str  # of its Unix socket
    port: int
    metrics_port: int

    def stat(self, name: str) -> int:
        lines = run(BIN / "tensorctl", "--connect", self.address, "stats").splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))
