"""The asyncio client."""

import asyncio
import functools

import numpy as np
import pytest
import tensord
from conftest import slow_pipeline
from graphs import assert_agree, layer, rows
from numpy.testing import assert_array_equal

PIXEL = np.ones((1, 1), np.uint8)


def in_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), 60))

    return run


@pytest.fixture(params=["unix", "tcp"])
def address(daemon, request):
    return getattr(daemon, request.param)


async def until(client, condition):
    while not condition(await client.stats()):
        await asyncio.sleep(0.01)


def test_it_has_all_the_methods_of_the_blocking_client():
    def public(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert public(tensord.AsyncClient) == public(tensord.Client)


@in_loop
async def test_tasks_share_a_client(address, tmp_path):
    proto, compute = layer()
    (tmp_path / "shared.onnx").write_bytes(proto.SerializeToString())
    async with await tensord.connect_async(address) as client:
        model = await client.load(tmp_path / "shared.onnx", max_batch=8)
        inputs = [rows(count) for count in (1, 2, 3000) * 70]
        for x, got in zip(inputs, await asyncio.gather(*map(model, inputs)), strict=True):
            assert_agree(got, compute(x))
        assert (await client.model("shared")).inputs == model.inputs
        await client.unload(model)
        assert "shared" not in await client.models()


@in_loop
async def test_stored_tensors_pipelines_and_errors(address):
    async with await tensord.connect_async(address) as client:
        x, out = np.arange(1e6), await client.empty(1_000_000, float)
        steps = client.pipeline()
        steps.add(steps.neg(stored := await client.put("x", x)), 1)
        assert await steps.run(out=out) is out
        assert_array_equal(out, 1 - x)
        assert await client.list() == {"x": stored}
        await client.drop("x")
        with pytest.raises(tensord.NotFound):
            await client.get("x")


@in_loop
async def test_a_stream_is_read_at_its_consumers_pace(address):
    async with await tensord.connect_async(address) as client:
        chunks = [chunk async for chunk in await client.pad(PIXEL, 2000, stream=True)]
        assert_array_equal(np.concatenate(chunks), np.pad(PIXEL, 2000).ravel())
        before = (await client.stats())["sent_bytes"]
        async with await client.pad(PIXEL, 400_000, stream=True) as stream:
            await asyncio.sleep(0.3)
            assert (await client.stats())["sent_bytes"] - before < 64 << 20
            assert not (await anext(stream)).any()
        assert (await client.stats())["in_flight"] == 0


@in_loop
async def test_cancelling_a_task_cancels_its_request_and_no_other(address):
    async with await tensord.connect_async(address) as client:
        await client.put("x", PIXEL)
        slow = asyncio.create_task(slow_pipeline(client).run())
        await until(client, lambda stats: stats["memory_used"] > 16 << 20)
        slow.cancel()
        await until(client, lambda stats: stats["in_flight"] == 0)
        assert slow.cancelled()
        assert await client.get("x") == 1


@in_loop
async def test_a_timeout_closes_the_connection(daemon):
    async with await tensord.connect_async(daemon.unix, timeout=0.2) as client:
        with pytest.raises(tensord.TimedOut):
            await slow_pipeline(client).run()
        with pytest.raises(tensord.Disconnected, match="no reply"):
            await client.ping()


@in_loop
async def test_tasks_outlast_a_restart_and_end_on_one_connection(start_daemon):
    daemon, x = start_daemon(), np.arange(100_000.0)
    async with await tensord.connect_async(daemon.unix, retries=20) as client:
        await client.neg(x)
        daemon.restart()
        for y in await asyncio.gather(*(client.neg(x) for _ in range(10))):
            assert_array_equal(y, -x)
        await until(client, lambda stats: stats["connections"] == 1)
