"""Getting in, and daemons that are absent, silent, dying or talking nonsense."""

import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensord
from conftest import PROGRAM, eventually, slow_pipeline

X = np.ones(1)
HEAD = {"dtype": "int64", "shape": [2]}
BEGIN, END = [2, "begin", [2, HEAD]], [1, 2, None, HEAD]


def test_the_address_is_checked(tmp_path):
    for address in ("nowhere", "unix:", "tcp:127.0.0.1", "tcp:127.0.0.1:65536", "tcp:::1:80"):
        with pytest.raises(tensord.InvalidArgument, match="unix:PATH"):
            tensord.connect(address)
    with pytest.raises(tensord.Disconnected, match="cannot connect"):
        tensord.connect(f"unix:{tmp_path}/absent")


@pytest.mark.parametrize("key", ["timeout", "connect_timeout"])
def test_a_timeout_is_above_0_and_may_be_endless(daemon, key):
    for address in (daemon.unix, daemon.tcp):
        with tensord.connect(address, **{key: np.inf}) as client:
            client.ping()
    for seconds in (0, -1, np.nan):
        with pytest.raises(tensord.InvalidArgument, match=f"^{key}: "):
            tensord.connect(daemon.unix, **{key: seconds})


def test_a_deadline_may_be_endless(daemon):
    with tensord.connect(daemon.unix) as client:
        assert client.relu(X, timeout_ms=np.inf) == 1
        with pytest.raises(tensord.InvalidArgument, match=r"^timeout_ms: "):
            client.relu(X, timeout_ms=np.nan)


def test_the_default_address_is_the_users_own(start_daemon, tmp_path, monkeypatch):
    monkeypatch.delenv("TENSORD_ADDRESS", raising=False)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    (tmp_path / "tensord").mkdir(0o700)
    own = start_daemon("--threads", "3").unix.removeprefix("unix:")
    (tmp_path / "tensord/tensord.sock").symlink_to(own)
    with tensord.connect() as client:
        assert client.info()["threads"] == 3


def test_the_token(start_daemon, tmp_path, monkeypatch):
    file = tmp_path / "token"
    file.write_text("sesame\n")
    monkeypatch.setenv("TENSORD_ADDRESS", start_daemon("--token-file", str(file)).tcp)
    monkeypatch.delenv("TENSORD_TOKEN", raising=False)
    monkeypatch.delenv("TENSORD_TOKEN_FILE", raising=False)
    for token, complaint in ((None, "set TENSORD_TOKEN_FILE"), ("barley", "token")):
        with pytest.raises(tensord.Unauthenticated, match=complaint):
            tensord.connect(token=token)
    tensord.connect(token="sesame").close()
    for text in ("sesame", "\ufeffsesame\r\n", "sesame\rmore", " sesame\t \n"):
        file.write_bytes(text.encode())
        tensord.connect(token_file=file).close()
    monkeypatch.setenv("TENSORD_TOKEN_FILE", str(file))
    tensord.connect().close()
    for contents in (b"\n", b"s" * 4001, "sesame".encode("utf-16")):
        file.write_bytes(contents)
        with pytest.raises(tensord.InvalidArgument, match="no token"):
            tensord.connect()
    monkeypatch.setenv("TENSORD_TOKEN", "sesame ")
    tensord.connect().close()


def test_a_request_over_the_limit_gets_the_daemons_reason(start_daemon):
    with tensord.connect(start_daemon("--max-message", "64K").tcp) as client:
        with pytest.raises(tensord.TooLarge):
            client.relu(np.zeros(2_000_000))
        with pytest.raises(tensord.Disconnected, match="closed"):
            client.ping()


def test_a_new_operator_works_even_if_chunks_split_elements(mock_client):
    data = np.array([5, 6]).tobytes()
    chunks = [[2, "chunk", [2, 0, data[:3]]], [2, "news", []], [2, "chunk", [2, 3, data[3:]]]]
    stream = mock_client(BEGIN, *chunks, END).novel(X, stream=True)
    assert np.concatenate(list(stream)).tolist() == [5, 6]


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("overloaded", tensord.Overloaded),
        ("cancelled", tensord.Cancelled),
        ("unsupported", tensord.Unsupported),
        ("shutting_down", tensord.ShuttingDown),
        ("from_the_future", tensord.Error),
    ],
)
def test_each_code_has_its_class(mock_client, code, kind):
    with pytest.raises(tensord.Error, match="why") as caught:
        mock_client(BEGIN, [1, 2, [code, "why"], None]).novel(X)
    assert (type(caught.value), caught.value.code) == (kind, code)


@pytest.mark.parametrize(
    "script",
    [
        [b"\xc1"],
        [b"HTTP/1.1 400"],
        [b"\xdd\xff\xff\xff\xff"],
        [[1, 9, None, None]],
        [[1, 2, "oops", None]],
        [[1, 2, None, "pong"]],
        [[2, "begin", [2, {"dtype": "object", "shape": [1]}]]],
        [[2, "begin", [2, {"dtype": "int64", "shape": [-1]}]]],
        [[2, "chunk", None]],
        [BEGIN, END],
        [BEGIN, [2, "chunk", [2, 8, bytes(8)]]],
        [BEGIN, [2, "chunk", [2, 0, bytes(17)]]],
        [BEGIN, [2, "chunk", [2, 0, bytes(16)]], [1, 2, None, HEAD | {"shape": [1, 2]}]],
    ],
)
def test_nonsense_is_a_protocol_error(mock_client, script):
    client = mock_client(*script)
    with pytest.raises(tensord.ProtocolError):
        client.novel(X)
    with pytest.raises(tensord.Disconnected, match="closed"):
        client.ping()


@pytest.mark.parametrize("data", [None, "sixteen letters.", bytes(15)])
def test_an_inline_result_must_have_its_elements(mock_client, data):
    client = mock_client([1, 2, None, HEAD], then=[[1, 3, None, HEAD | {"data": data}]])
    with pytest.raises(tensord.ProtocolError, match="elements"):
        client.novel("stored")


def test_a_daemon_that_dies_in_mid_result(mock_client):
    with pytest.raises(tensord.Disconnected):
        mock_client(BEGIN, b"\x93\x02", hang_up=True).novel(X)


def test_a_silent_daemon_times_out(mock_client):
    client = mock_client(timeout=0.01)
    with pytest.raises(tensord.TimedOut):
        client.novel(X)
    with pytest.raises(tensord.Disconnected, match="no reply"):
        client.ping()


@pytest.mark.parametrize("timeout", [None, 1e9, float("inf")])
def test_a_timeout_may_be_as_good_as_none(daemon, timeout):
    with tensord.connect(daemon.unix, timeout=timeout) as client:
        assert client.relu(X) == 1


def test_an_interrupt_reaches_the_caller(mock_client):
    client = mock_client()
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        client.novel(X)
    signal.signal(signal.SIGALRM, previous)


SIGPIPE_PROGRAM = """
import signal, sys, tensord
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
client = tensord.connect(sys.argv[1])
print(flush=True), input()
try:
    client.empty(1)
except tensord.Disconnected:
    sys.exit(7)
"""


def test_passing_memory_to_a_dead_daemon_raises_no_signal(start_daemon):
    daemon = start_daemon()
    command = [sys.executable, "-c", SIGPIPE_PROGRAM, daemon.unix]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        daemon.stop(signal.SIGKILL)
        program.communicate(b"\n")
    assert program.returncode == 7


def test_a_tcp_host_that_takes_nothing_is_given_up(start_daemon):
    daemon = start_daemon()
    with tensord.connect(daemon.tcp, host_timeout=0.3, timeout=60) as client:
        probing = client._transport._connections[0]._socket
        assert probing.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 1
        daemon.process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(tensord.Disconnected, match="timed out"):
                client.relu(np.ones(4 << 20))
        finally:
            daemon.process.send_signal(signal.SIGCONT)


def test_tensorctl_waits_for_a_drain_no_longer_than_its_timeout(own_daemon):
    command = [Path(PROGRAM).with_name("tensorctl"), "--timeout", "0.5", "stop"]
    with ThreadPoolExecutor() as pool, tensord.connect() as busy, tensord.connect() as other:
        pool.submit(slow_pipeline(busy).run)
        eventually(lambda: other.stats()["in_flight"] > 0)
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "still finishing" in done.stderr
