"""Reconnecting, and which requests are repeated."""

import signal
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest
import tensord
from conftest import eventually, in_child, slow_pipeline
from numpy.testing import assert_array_equal

SMALL, BIG = np.arange(4.0), np.arange(100_000.0)


@pytest.fixture
def own(start_daemon):
    return start_daemon()


def test_without_retries_a_client_stays_closed(own):
    with tensord.connect(own.unix) as client:
        own.restart()
        for _ in range(2):
            with pytest.raises(tensord.Disconnected):
                client.ping()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("family", ["unix", "tcp"])
def test_no_request_fails_through_restarts(own, family, how):
    done, counts = threading.Event(), [0] * 4

    def work(i):
        x = (SMALL, BIG)[i % 2]
        while not done.is_set():
            assert_array_equal(client.neg(client.add(x, counts[i])), -x - counts[i])
            counts[i] += 1

    def all_advance():
        before = list(counts)
        eventually(lambda: any(map(Future.done, workers)) or min(np.subtract(counts, before)) > 2)

    with tensord.connect(getattr(own, family), retries=20) as client, ThreadPoolExecutor(4) as pool:
        workers = [pool.submit(work, i) for i in range(4)]
        try:
            for _ in range(2):
                all_advance()
                own.restart(how)
            all_advance()
        finally:
            done.set()
        for worker in workers:
            worker.result()


@pytest.mark.parametrize(
    "call",
    [
        lambda c: c.put("public/x", SMALL),
        lambda c: c.neg(SMALL, store="public/x"),
        lambda c: c.neg("private"),
        lambda c: c.drop("public/x"),
        lambda c: c.list(),
        lambda c: c.load(b"model", "name"),
        lambda c: c.unload("name"),
    ],
)
def test_a_request_with_state_is_never_repeated(own, call):
    with tensord.connect(own.unix, retries=20, retry_shared=True) as client:
        own.restart()
        with pytest.raises(tensord.Disconnected):
            call(client)
        assert client.list() == {}


@pytest.mark.parametrize("shared", ["x", "out"])
@pytest.mark.parametrize("retry_shared", [False, True])
def test_a_request_in_shared_memory_is_repeated_only_with_the_setting(own, shared, retry_shared):
    with tensord.connect(own.unix, retries=20, retry_shared=retry_shared) as client:
        arrays = {"x": np.empty(4), "out": np.empty(4)} | {shared: client.empty(4, float)}
        arrays["x"][...] = SMALL
        own.restart()
        if not retry_shared:
            with pytest.raises(tensord.Disconnected):
                client.neg(**arrays)
        assert_array_equal(client.neg(**arrays), -SMALL)
        assert client.stats()["regions"] == 1


def test_a_request_that_timed_out_is_not_repeated_nor_one_that_it_cut_off_in_mid_write(own):
    settings = {"timeout": 1, "retries": 20, "retry_shared": True}
    with tensord.connect(own.unix, **settings) as client, ThreadPoolExecutor(2) as pool:
        steps, out = slow_pipeline(client), client.empty(())
        first = pool.submit(steps.run)
        eventually(lambda: client.stats()["memory_used"] > 16 << 20)
        client._transport._connections[0].timeout = None
        second = pool.submit(steps.run, out=out)
        with pytest.raises(tensord.TimedOut):
            first.result()
        with pytest.raises(tensord.Disconnected, match="no reply"):
            second.result()
        client.ping()


def test_retries_run_out(own):
    with tensord.connect(own.unix, retries=3, backoff=0.001) as client:
        own.stop()
        with pytest.raises(tensord.Disconnected, match="cannot connect"):
            client.ping()
        own.start()
        client.ping()
    with pytest.raises(tensord.Disconnected, match="was closed"):
        client.ping()
    with pytest.raises(tensord.InvalidArgument, match="retries"):
        tensord.connect(own.unix, retries=-1)


def test_overloaded_is_repeated_on_the_same_connection(mock_client):
    client = mock_client([1, 2, ["overloaded", "full"], None], then=[[1, 3, None, {}]], retries=1)
    assert client.stats() == {}


def test_a_client_with_retries_works_in_a_forked_child(daemon):
    with tensord.connect(daemon.unix, retries=1) as client:
        y = client.neg(BIG)
        client.put("mine", SMALL)
        in_child(lambda: assert_array_equal(client.neg(y), BIG))
        assert_array_equal(client.get("mine"), SMALL)
