"""Once a call has raised, for whatever reason, the daemon leaves the caller's memory alone."""

import asyncio
import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest
import tensord
from conftest import eventually


@contextmanager
def stopped(daemon):
    """Afterwards, the daemon does what it was sent meanwhile."""
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)


def await_idle(daemon):
    with tensord.connect(daemon.unix) as other:
        other.neg(np.ones(1))
        eventually(lambda: other.stats()["in_flight"] == 0)


@pytest.mark.parametrize("cause", ["timeout", "interrupt", "close"])
def test_a_blocking_call(start_daemon, cause):
    daemon = start_daemon()
    client = tensord.connect(daemon.unix, timeout=0.3 if cause == "timeout" else None)
    x, out = np.ones(8, np.float32), client.empty((2, 8))
    client.neg(x, out=out[0])
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with stopped(daemon):
        with pytest.raises((tensord.TimedOut, KeyboardInterrupt, tensord.Disconnected)):
            if cause == "interrupt":
                signal.setitimer(signal.ITIMER_REAL, 0.1)
            if cause == "close":
                threading.Timer(0.1, client.close).start()
            client.neg(x, out=out[1])
        out[1] = 7
    signal.signal(signal.SIGALRM, previous)
    await_idle(daemon)
    assert out.tolist() == [[-1] * 8, [7] * 8]


def test_a_put_that_timed_out_stores_nothing_that_came_later(start_daemon):
    daemon = start_daemon()
    with tensord.connect(daemon.unix, timeout=0.3) as client:
        x = client.empty(8)
        x[...] = 1
        with stopped(daemon):
            with pytest.raises(tensord.TimedOut):
                client.put("public/x", x)
            x[...] = 7
    await_idle(daemon)
    with tensord.connect(daemon.unix) as other:
        assert "public/x" not in other.list() or other.get("public/x").tolist() == [1] * 8


@pytest.mark.parametrize("cancellations", [1, 20])
def test_a_task_that_is_cancelled_while_the_daemon_writes(daemon, cancellations):
    async def main():
        async with await tensord.connect_async(daemon.unix) as client:
            x, out = await client.empty((2048, 2048)), await client.empty((2048, 2048))
            x[...], out[...] = 1, 0
            task = asyncio.create_task(client.matmul(x, x, out=out))
            while not out[::64, ::64].any():
                await asyncio.sleep(0.001)
            for _ in range(cancellations):
                task.cancel()
                await asyncio.sleep(0)
            await asyncio.wait([task])
            out[...] = 7
            await_idle(daemon)
            assert (out == 7).all() and client.is_shared(out)

    asyncio.run(main())


def test_a_task_that_is_cancelled_while_the_daemon_hangs(start_daemon):
    async def main():
        async with await tensord.connect_async(daemon.unix) as client:
            x, out = np.ones(8, np.float32), await client.empty((2, 8))
            with stopped(daemon):
                neighbour = asyncio.create_task(client.neg(x, out=out[0]))
                with pytest.raises(asyncio.TimeoutError):
                    await asyncio.wait_for(client.neg(x, out=out[1]), 0.05)
                out[1] = 7
            await neighbour
            await_idle(daemon)
            assert out.tolist() == [[-1] * 8, [7] * 8]

    daemon = start_daemon()
    asyncio.run(main())


def test_cancelled_tasks_use_up_no_regions(start_daemon):
    async def main():
        async with await tensord.connect_async(start_daemon().unix) as client:
            for _ in range(100):
                task = asyncio.create_task(client.neg(np.ones(1 << 16)))
                for _ in range(2):
                    await asyncio.sleep(0)
                task.cancel()
                await asyncio.wait([task])
                empty = asyncio.create_task(client.empty(1 << 20))
                await asyncio.sleep(0)
                empty.cancel()
                await client.ping()
            assert (await client.stats())["regions"] < 8

    asyncio.run(main())
