"""The daemon that starts by itself. Each test is a user with a runtime folder of its own."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import pytest
import tensord
from conftest import PROGRAM, eventually, in_child
from graphs import assert_agree, layer, rows

MODEL, COMPUTE = layer()
PING = "import tensord; tensord.connect().ping()"


class User:
    def __init__(self, folder):
        self.folder, self.socket = folder, folder / "tensord/tensord.sock"

    def daemons(self):
        """The ids of the processes that were told to listen on its socket."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (
                    f"\0--listen\0unix:{self.socket}\0".encode()
                    in (process / "cmdline").read_bytes()
                ):
                    found.append(int(process.name))
        return found

    def listen(self):
        self.socket.parent.mkdir(0o700, exist_ok=True)
        return socket.create_server(str(self.socket), family=socket.AF_UNIX)


@pytest.fixture
def user(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.delenv("TENSORD_ADDRESS", raising=False)
        monkeypatch.setenv("XDG_RUNTIME_DIR", folder)
        monkeypatch.setenv("HOME", "/proc")  # nobody can write there
        monkeypatch.setenv("PATH", str(Path(PROGRAM).absolute().parent))
        monkeypatch.setenv("TENSORD_IDLE_EXIT", "30")
        if os.path.exists("/run/tensord/tensord.sock"):
            pytest.skip("this machine has a daemon of its own")
        yield (user := User(Path(folder)))
        for daemon in user.daemons():
            os.kill(daemon, signal.SIGKILL)
        eventually(lambda: not user.daemons())


def check(session):
    scores, best = session.run(None, {"x": rows(2)})
    assert_agree({"scores": scores, "best": best}, COMPUTE(rows(2)))


def python(code, **options):
    return subprocess.Popen([sys.executable, "-c", code], text=True, **options)


def test_workers_that_start_together_get_one_daemon(user):
    workers = [python(f"{PING}; input()", stdin=subprocess.PIPE) for _ in range(6)]
    for worker in workers:
        worker.communicate("\n")
    assert [worker.returncode for worker in workers] == [0] * 6
    assert len(user.daemons()) == 1
    assert not user.socket.with_name("tensord.log.old").exists()


def test_it_ends_when_idle_unless_a_model_must_stay(user, monkeypatch):
    monkeypatch.setenv("TENSORD_IDLE_EXIT", "0.2")
    check(tensord.InferenceSession(MODEL.SerializeToString()))
    eventually(lambda: not user.daemons() and not user.socket.exists())
    with tensord.connect() as client:
        client.load(MODEL.SerializeToString(), "mine")
    threading.Event().wait(0.5)
    with tensord.connect(start=False) as client:
        assert list(client.models()) == ["mine"]
    subprocess.run(["tensorctl", "stop"], check=True, timeout=30)
    assert not user.socket.exists()


def test_it_takes_nothing_from_the_process_that_started_it(user):
    code = f"""
import os, signal
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
os.environ["OMP_THREAD_LIMIT"] = "1"
os.set_inheritable(os.open("mine", os.O_CREAT), True)
{PING}
print(flush=True), input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    starter = python(code, cwd=user.folder, start_new_session=True, **pipes)
    starter.stdout.readline()
    (daemon,) = user.daemons()
    process = Path(f"/proc/{daemon}")
    assert f"PPid:\t{starter.pid}\n" not in (process / "status").read_text()
    os.killpg(starter.pid, signal.SIGINT)  # as Ctrl-C does
    assert "KeyboardInterrupt" in starter.communicate(timeout=30)[1]
    with tensord.connect(start=False) as client:
        assert client.info()["threads"] > 1 or len(os.sched_getaffinity(0)) == 1
    assert (process / "cwd").resolve() == Path("/")
    assert user.folder / "mine" not in [link.resolve() for link in (process / "fd").iterdir()]
    assert "1048576" in next(
        x for x in (process / "limits").read_text().split("\n") if "file size" in x
    )
    os.kill(daemon, signal.SIGTERM)
    eventually(lambda: not user.daemons())


def test_a_stale_socket_is_replaced(user):
    user.listen().close()
    tensord.connect().close()


def test_a_client_that_comes_as_the_daemon_leaves_starts_another(user):
    def leave():
        for _ in range(3):  # the two probes, and the connection
            listener.accept()[0].close()
        listener.close()

    listener = user.listen()
    threading.Thread(target=leave, daemon=True).start()
    with tensord.connect() as client:
        client.ping()
    assert len(user.daemons()) == 1


def test_a_session_whose_daemon_has_died_starts_another_also_after_a_fork(user):
    session = tensord.InferenceSession(MODEL.SerializeToString())
    for attempt in (lambda: check(session), lambda: in_child(lambda: check(session))):
        check(session)
        os.kill(*user.daemons(), signal.SIGKILL)
        attempt()
    check(session)
    assert len(user.daemons()) == 1


def test_nothing_starts_at_an_address_that_was_given_or_if_forbidden(user, monkeypatch):
    with pytest.raises(tensord.Disconnected, match="start `tensord`"):
        tensord.InferenceSession(b"", start=False)
    with pytest.raises(tensord.Disconnected):
        tensord.connect(f"unix:{user.socket}")
    monkeypatch.setenv("TENSORD_ADDRESS", f"unix:{user.socket}")
    with pytest.raises(tensord.Disconnected):
        tensord.connect()
    assert not user.socket.parent.exists()


def test_a_failure_has_its_reason(user, monkeypatch):
    monkeypatch.setenv("TENSORD_IDLE_EXIT", "soon")
    with pytest.raises(tensord.Disconnected, match=r'--idle-exit: expected seconds.*"soon"'):
        tensord.connect()
    user.socket.parent.chmod(0o777)
    with pytest.raises(tensord.Disconnected, match="only this user"):
        tensord.connect()
    monkeypatch.setenv("PATH", str(user.folder))
    with pytest.raises(tensord.Disconnected, match="install tensord's wheel"):
        tensord.connect()


def test_without_a_runtime_folder_it_lies_in_tmp(user, monkeypatch):
    """The test has another user id, so that it cannot meet this user's real daemon."""
    monkeypatch.delenv("XDG_RUNTIME_DIR")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{os.defpath}")
    unshare = ["unshare", f"--map-user={(number := 2**30 + os.getpid())}"]
    if subprocess.run([*unshare, "true"], check=False).returncode != 0:
        pytest.skip("this user may not make namespaces")
    user.socket = Path(f"/tmp/tensord-{number}/tensord.sock")
    subprocess.run([*unshare, sys.executable, "-c", PING], check=True)
    assert len(user.daemons()) == 1
    shutil.rmtree(user.socket.parent)


def test_an_older_daemon_that_knows_no_source_or_precision_is_used(mock_client, tmp_path):
    refusal = [1, 2, ["invalid_argument", 'args: unknown key "source"'], None]
    description = {"inputs": [], "outputs": [], "metadata": {}, "max_batch": 1, "bytes": 0}
    (tmp_path / "m.onnx").write_bytes(b"model")
    client = mock_client(refusal, then=[[1, 3, None, description]])
    assert client.load(tmp_path / "m.onnx", replace=False).name == "m"
