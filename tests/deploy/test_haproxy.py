"""Three daemons behind HAProxy, of which one is drained and one is killed under load."""

import json
import os
import signal
import subprocess

import pytest
from support import BIN, DEPLOY, INFER, accepts, eventually, free_port, model_folder, rewrite, run

CONNECTIONS = 6
POOL = "max_pool x=4x32x32 kernel=2"


@pytest.fixture
def daemons(start_daemon, tmp_path):
    folders = [model_folder(tmp_path / name) for name in ("one", "two", "three")]
    return [start_daemon("--threads=1", f"--models={folder}") for folder in folders]


@pytest.fixture
def start_balancer(daemons, start, tmp_path):
    def start_one(**env):
        port = free_port()
        addresses = {
            f"192.0.2.{11 + i}:7470 port 7471": f"127.0.0.1:{each.port} port {each.metrics_port}"
            for i, each in enumerate(daemons)
        }
        addresses |= {f"bind :{example}": f"bind 127.0.0.1:{port}" for example in (7470, 7472)}
        configuration = rewrite(DEPLOY / "haproxy/haproxy.cfg", tmp_path, addresses)
        start("haproxy", "-f", configuration, env=os.environ | env)
        eventually(lambda: accepts(port))
        return port

    return start_one


def await_load(daemon):
    """Asking is a request too, so this looks for many between two looks."""
    eventually(lambda: -daemon.stat("requests") + daemon.stat("requests") > 10)


def lose_two_under_load(daemons, address, start, call, *flags):
    """Returns the load tool's report."""
    load = f"--connections {CONNECTIONS} --depth 4 --duration 120 --warmup 0 --json"
    bench = start(
        BIN / "tensord-bench",
        f"--connect={address}",
        *flags,
        *f"{load} {call}".split(),
        stdout=subprocess.PIPE,
    )
    drained, killed, survivor = daemons
    for daemon in daemons:
        await_load(daemon)
    drained.process.terminate()
    assert drained.process.wait(60) == 0
    killed.process.kill()
    killed.process.wait()
    if flags:
        eventually(lambda: survivor.stat("connections") > CONNECTIONS)
    await_load(survivor)
    bench.send_signal(signal.SIGINT)
    return json.loads(bench.communicate(timeout=60)[0])


@pytest.mark.parametrize(
    ("call", "transport"), [(POOL, "inline"), (POOL, "stream"), (INFER, "inline")]
)
def test_with_retries_no_request_fails(daemons, start_balancer, start, call, transport):
    flags = ["--retries=8", f"--transport={transport}"]
    report = lose_two_under_load(daemons, f"tcp:127.0.0.1:{start_balancer()}", start, call, *flags)
    assert (report["errors"], report["failures"]) == (0, {})
    assert report["retries"] > 0
    assert (daemons[-1].stat("inferences") > 0) == (call == INFER)


def test_without_retries_every_failure_is_a_clear_error(daemons, start_balancer, start):
    report = lose_two_under_load(daemons, f"tcp:127.0.0.1:{start_balancer()}", start, POOL)
    assert 0 < report["errors"] < report["requests"]
    assert set(report["failures"]) <= {"disconnected", "shutting_down"}


def test_no_http_request_is_lost(start_daemon, start, tmp_path):
    """The load tool repeats nothing over HTTP, so only the balancer can."""
    folder, port = model_folder(tmp_path / "models"), free_port()
    addresses = {f"192.0.2.{11 + i}:7480": f"127.0.0.1:{free_port()}" for i in range(3)}
    flags = ["--threads=1", f"--models={folder}"]
    daemons = [start_daemon(*flags, f"--http=tcp:{each}") for each in addresses.values()]
    addresses["bind :7480"] = f"bind 127.0.0.1:{port}"
    start("haproxy", "-f", rewrite(DEPLOY / "haproxy/http.cfg", tmp_path, addresses))
    eventually(lambda: accepts(port))
    report = lose_two_under_load(daemons, f"http://127.0.0.1:{port}", start, INFER)
    assert report["requests"] > 40 and (report["errors"], report["failures"]) == (0, {})


def make_certificate(path):
    subject = "-subj /CN=tensord.example -addext subjectAltName=DNS:tensord.example"
    key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    run("openssl", "req", "-x509", *f"{key} {subject}".split(), "-keyout", path, "-out", path)
    return str(path)


def test_tls_reaches_only_the_balancer_that_is_trusted(start_balancer, start, tmp_path):
    certificate = make_certificate(tmp_path / "balancer.pem")
    balancer_port = start_balancer(TENSORD_CERTIFICATE=certificate)
    for authority, status in ((certificate, 0), (make_certificate(tmp_path / "other.pem"), 1)):
        port = free_port()
        addresses = {
            "bind 127.0.0.1:7470": f"bind 127.0.0.1:{port}",
            "192.0.2.10:7472": f"127.0.0.1:{balancer_port}",
        }
        configuration = rewrite(DEPLOY / "haproxy/client-tls.cfg", tmp_path, addresses)
        start("haproxy", "-f", configuration, env=os.environ | {"TENSORD_AUTHORITY": authority})
        eventually(lambda port=port: accepts(port))
        load = f"--connect tcp:127.0.0.1:{port} --requests 20 pad x=64x64 pads=1"
        run(BIN / "tensord-bench", *load.split(), status=status)
