"""The units: checked by systemd's own tools, and their daemon run as systemd would run it."""

import os
import re
import signal
import socket
from pathlib import Path

from support import BIN, DEPLOY, INFER, eventually, fetch, free_port, model_folder, run, settings

SERVICE = DEPLOY / "systemd/tensord.service"


def test_the_installed_units_verify(prefix):
    units = sorted((prefix / "lib/systemd/system").iterdir())
    assert [unit.suffix for unit in units] == [".service", ".socket"]
    complaints = run("systemd-analyze", "verify", *units, env={"MANPATH": prefix / "share/man"})
    assert "tensord" not in complaints


def test_the_service_is_rated_ok():
    report = run("systemd-analyze", "security", "--offline=true", "--threshold=20", SERVICE)
    assert re.search(r"Overall exposure level.* (OK|SAFE|PERFECT)", report)


def test_the_log_can_name_a_clients_user():
    assert settings(SERVICE, "PrivateUsers") == []


def test_it_is_live_but_not_ready_until_its_models_are_loaded(start, sockets, tmp_path):
    """strace holds up the opening of the model's file, until it is killed."""
    folder, port, address = model_folder(tmp_path / "models"), free_port(), f"unix:{sockets}/socket"
    hold = ["-P", folder / "means.onnx", "--inject=openat:delay_enter=600s", "-o", "trace"]
    flags = [f"--listen={address}", f"--metrics=tcp:127.0.0.1:{port}", f"--models={folder}"]
    daemon = start("strace", "--daemonize", "-f", *hold, BIN / "tensord", *flags)
    eventually(lambda: fetch(port, "/healthz")[0] == 200 and (sockets / "socket").exists())
    tracer = re.search(r"TracerPid:\s+([1-9]\d*)", Path(f"/proc/{daemon.pid}/status").read_text())
    try:
        early = start(BIN / "tensorctl", "--connect", address, *INFER.split())
        assert fetch(port, "/readyz")[0] == 503
    finally:
        os.kill(int(tracer[1]), signal.SIGKILL)
    assert early.wait(60) == 0
    assert fetch(port, "/readyz")[0] == 200


def test_activation_readiness_and_stopping(start, sockets):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"{sockets}/notify")
        manager.settimeout(60)
        port = free_port()
        daemon = start(
            "systemd-socket-activate",
            f"--listen={sockets}/socket",
            f"--listen=127.0.0.1:{port}",
            f"--setenv=NOTIFY_SOCKET={sockets}/notify",
            BIN / "tensord",
        )
        eventually((sockets / "socket").exists)
        for address in (f"unix:{sockets}/socket", f"tcp:127.0.0.1:{port}"):
            assert run(BIN / "tensorctl", "--retries=5", "--connect", address, "ping") == "pong\n"
        assert b"READY=1" in manager.recv(1024)
        daemon.terminate()
        assert b"STOPPING=1" in manager.recv(1024)
        assert daemon.wait(60) == 0
    assert (sockets / "socket").exists(), "the socket is systemd's, and serves the next daemon"


def test_clients_find_the_service_without_a_flag(in_own_machine):
    [path] = settings(SERVICE.with_suffix(".socket"), "ListenStream")
    [flags] = re.findall('"TENSORD_FLAGS=(.*)"', SERVICE.read_text())
    output = in_own_machine(
        """systemd-socket-activate --listen "$1" tensord $2 &
        until [[ -S $1 ]]; do kill -0 $!; sleep 0.02; done
        tensorctl --retries 5 max_pool x=4x4 kernel=2""",
        path,
        flags,
    )
    assert "float32 [2, 2]" in output


def expand(names):
    """The system calls in these groups of systemd's."""
    calls = {name for name in names if not name.startswith("@")}
    for group in set(names) - calls:
        lines = run("systemd-analyze", "syscall-filter", group).splitlines()[1:]
        calls |= expand([line.strip() for line in lines if line.strip() and "#" not in line])
    return calls


def test_a_working_daemon_keeps_to_the_units_system_calls(start, sockets, tmp_path):
    allowed, denied = settings(SERVICE, "SystemCallFilter")
    permitted = expand(allowed.split()) - expand(denied.removeprefix("~").split())
    port, address = free_port(), f"unix:{sockets}/socket"
    flags = [f"--listen={address}", f"--metrics=tcp:127.0.0.1:{port}"]
    flags += ["--models", model_folder(tmp_path / "models")]
    daemon = start("strace", "--daemonize", "-f", "-o", "trace", BIN / "tensord", *flags)
    eventually(lambda: fetch(port, "/readyz")[0] == 200)
    for transport in ("inline", "stream", "shared"):
        load = f"--requests 3 --transport {transport} pad x=8x512x512 pads=1"
        run(BIN / "tensord-bench", "--connect", address, *load.split())
    daemon.send_signal(signal.SIGHUP)
    run(BIN / "tensorctl", "--connect", address, *INFER.split())
    fetch(port, "/metrics")
    os.kill(daemon.pid, signal.SIGTERM)
    assert daemon.wait(60) == 0
    eventually(lambda: "exit_group" in Path("trace").read_text())
    used = set(re.findall(r"^\d+ +(\w+)\(", Path("trace").read_text(), re.MULTILINE))
    assert "recvmsg" in used
    assert used - permitted == set()
