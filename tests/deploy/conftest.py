import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")
from support import BIN, BUILD, TOKEN, Daemon, eventually, fetch, free_port, run  # noqa: E402


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    """Works outside the checkout, and never reaches a daemon that the test has not started."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENSORD_ADDRESS", "unix:nobody")
    monkeypatch.setenv("TENSORD_TOKEN", TOKEN)
    monkeypatch.delenv("NOTIFY_SOCKET", raising=False)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin")


@pytest.fixture
def sockets():
    """A folder with a path short enough for Unix sockets."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def start():
    """Starts a process, which ends with the test."""
    started = []

    def start_one(*command, **options):
        started.append(subprocess.Popen([str(word) for word in command], text=True, **options))
        return started[-1]

    yield start_one
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def start_daemon(start, sockets):
    (sockets / "token").write_text(f"{TOKEN}\n")

    def start_one(*flags, program=BIN / "tensord"):
        port, metrics_port = free_port(), free_port()
        address = f"unix:{sockets}/{port}"
        process = start(
            program,
            f"--listen={address}",
            f"--listen=tcp:127.0.0.1:{port}",
            f"--metrics=tcp:127.0.0.1:{metrics_port}",
            f"--token-file={sockets}/token",
            *flags,
        )
        eventually(lambda: fetch(metrics_port, "/readyz")[0] == 200)
        return Daemon(process, address, port, metrics_port)

    return start_one


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", folder)
    return folder


@pytest.fixture(scope="session")
def in_own_machine():
    """Runs a script with a network, a /run, a /var/lib and processes of its own, so that it can use
    the real ports and paths. It does not see a daemon that the user runs."""
    unshare = ["unshare", "--map-root-user", "--mount", "--net", "--pid", "--fork", "--kill-child"]
    if subprocess.run([*unshare, "true"], check=False).returncode != 0:
        pytest.skip("this user may not make namespaces")

    def run_script(script, *arguments):
        setup = """ip link set lo up; unset TENSORD_ADDRESS
        mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /var/lib
        [[ ! -d /tmp/tensord-0 ]] || mount -t tmpfs -o mode=700 tmpfs /tmp/tensord-0"""
        env = {"XDG_RUNTIME_DIR": "/run", "PATH": f"{BIN}:{os.environ['PATH']}"}
        return run(*unshare, "bash", "-ec", f"{setup}\n{script}", "script", *arguments, env=env)

    return run_script
