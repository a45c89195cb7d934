"""Shared memory, `out`, and how long arrays live."""

import gc
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import tensord
from conftest import eventually, in_child
from numpy.testing import assert_array_equal

random = np.random.default_rng(2)


@pytest.mark.parametrize("side", [3, 400])
def test_out_may_be_any_array_of_the_right_shape(client, side):
    x = client.empty((side, side))
    x[...] = random.standard_normal(x.shape)
    expected = np.maximum(x, 0)
    outs = [client.empty(x.shape), client.empty((2, *x.shape))[0], client.empty(x.shape).T]
    for out in [*outs, np.empty_like(x), np.empty(x.shape, ">f4"), x]:
        assert client.relu(x, out=out) is out
        assert_array_equal(out, expected)


def test_a_result_never_spills_from_out(client):
    x, room = np.ones((3, 3), np.float32), client.empty((3, 3, 3))
    room[...] = 7
    for out in (room[0], room[2], np.empty_like(x), client.empty((5, 5), np.float64)):
        with pytest.raises(tensord.InvalidArgument):
            client.pad(x, 1, out=out)
    assert (room[:2] == 7).all()


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[1:],
        lambda x: x[..., ::-1].transpose(2, 0, 1),
        lambda x: x[90:10:-3, 5:60, 1],
        lambda x: np.broadcast_to(x[7], (4, 90, 3)),
    ],
)
def test_a_view_of_shared_memory_goes_by_reference(local, view):
    x = local.empty((100, 90, 3))
    x[...] = random.random(x.shape)
    before = local.stats()["received_bytes"]
    assert_array_equal(local.neg(view(x)), -view(x))
    assert local.stats()["received_bytes"] - before < 1000
    assert local.is_shared(view(x))
    assert not local.is_shared(view(x.copy()))
    assert not local.is_shared(view(x.view(">f4")))


def test_big_arrays_avoid_the_socket(start_daemon):
    x = random.random((1000, 1000))
    with tensord.connect(start_daemon("--max-message", "64K").unix) as client:
        y = client.relu(x)
        assert client.is_shared(y)
        assert_array_equal(y, x)


def test_a_repeated_call_is_one_request_and_its_big_result_is_shared(local):
    x = random.random((10, 10))
    local.upsample_nearest(x, 40)
    local.upsample_nearest(x, 40)
    before = local.stats()["requests"]
    y = local.upsample_nearest(x + 1, 40)
    assert local.stats()["requests"] == before + 2
    assert local.is_shared(y)
    assert_array_equal(y, (x + 1).repeat(40, 0).repeat(40, 1))


def test_a_repeated_call_follows_a_stored_tensor_that_changes(start_daemon):
    with tensord.connect(start_daemon("--max-message", "64K").unix) as client:
        for count in (3, 5, 50_000, 90_000, 40_000, 0, 7):
            x = random.random(count)
            client.put("x", x)
            y = client.relu("x")
            assert_array_equal(y, x, strict=True)
            assert y.flags.writeable


def test_a_forked_child_keeps_a_result_that_its_parent_drops(local):
    x = random.random((400, 400))
    y = local.relu(x)
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        os.close(writing)
        os.read(reading, 1)
        os._exit(not np.array_equal(y, x))
    with open(reading), open(writing, "w"):
        del y
        for array in [local.empty(x.shape, x.dtype) for _ in range(3)]:
            array[...] = -1
    assert os.waitpid(child, 0)[1] == 0


def test_memory_is_reused_only_when_its_last_view_is_gone(local):
    x = random.random((400, 400))
    row = local.relu(x)[5]
    before = local.stats()["regions"]
    for _ in range(20):
        local.relu(x + 1)
    assert local.stats()["regions"] <= before + 1
    assert_array_equal(row, x[5])


def mapped_regions():
    gc.collect()
    return Path("/proc/self/maps").read_text().count("memfd:tensord")


def test_an_array_outlives_its_client_and_keeps_only_its_own_memory(daemon):
    x = random.random((400, 400))
    before = mapped_regions()
    with tensord.connect(daemon.unix) as client:
        y, other = client.relu(x), client.relu(x)
    del client, other
    assert mapped_regions() == before + 1
    assert_array_equal(y, x)


def test_there_are_more_arrays_than_regions(local):
    x = random.random((150, 150))
    results = [local.add(x, np.float64(i)) for i in range(80)]
    outs = [local.empty(x.shape, x.dtype) for _ in range(300)]
    assert all(map(local.is_shared, outs))
    for i, out in enumerate(outs):
        local.relu(results[i % 80], out=out)
    for i, out in enumerate(outs):
        assert_array_equal(out, x + i % 80)


def test_spare_regions_make_way_for_other_sizes(local):
    small = [local.empty(10) for _ in range(48)]
    del small
    assert local.is_shared(local.relu(np.ones((400, 400))))


def test_a_wrong_out_stores_nothing(client):
    client.put("w", np.zeros(4, np.float32))
    steps = client.pipeline()
    steps.add("w", 1, store="w")
    for out in (np.zeros(5, np.float32), client.empty(5), client.empty(4, np.int32)):
        with pytest.raises(tensord.InvalidArgument, match="out"):
            steps.run(out=out)
    assert steps.run(out=client.empty(4)).tolist() == [1] * 4


def test_results_and_staging_memory_are_given_back_without_another_call(start_daemon):
    address = start_daemon().unix
    with tensord.connect(address) as client, tensord.connect(address) as other:
        results = [client.relu(np.ones(10 << 20, np.float32)) for _ in range(2)]
        assert other.stats()["region_bytes"] >= 120 << 20
        before = mapped_regions()
        del results
        eventually(lambda: other.stats()["region_bytes"] == 0)
        assert mapped_regions() == before - 3


@pytest.mark.parametrize("closes", [True, False])
def test_a_result_that_outlives_its_client_holds_no_descriptor(daemon, closes):
    gc.collect()
    kept, before = [], len(os.listdir("/proc/self/fd"))
    for i in range(10):
        client = tensord.connect(daemon.unix)
        kept += [client.relu(np.full(1 << 16, i, np.float32)), client.empty(1)]
        if closes:
            client.close()
    del client
    assert len(os.listdir("/proc/self/fd")) == before
    assert [y[-1] for y in kept[::2]] == list(range(10))


def test_the_client_touches_shared_pages_before_the_daemon_does(local):
    x = local.empty(8 << 20, np.uint8)
    status = Path("/proc/self/smaps").read_text().split(f"{x.ctypes.data:x}-")[1].split()
    assert int(status[status.index("Rss:") + 1]) == 8 << 10


@pytest.mark.parametrize("closes", [True, False])
def test_after_a_fork_only_what_was_asked_to_be_shared_is(local, closes):
    results, asked = [local.relu(np.ones(count)) for count in (5, 100_000)], local.empty(1)
    asked[0] = 1
    if closes:
        local.close()

    def overwrite():
        for array in (*results, asked):
            assert (array == 1).all()
            array[...] = 2

    in_child(overwrite)
    assert [array.max() for array in (*results, asked)] == [1, 1, 2]
    if not closes:
        results[1] += 2
        assert (local.neg(results[1]) == -3).all()


def test_freeing_arrays_and_streams_runs_no_code_that_could_swallow_an_interrupt(local):
    x = np.ones(100_000)
    dropped = [local.relu(x), local.empty(3), local.relu(x, stream=True)]
    events = []
    sys.setprofile(lambda frame, event, _: events.append((event, frame.f_code.co_name)))
    del dropped[:]
    sys.setprofile(None)
    assert [name for event, name in events if event == "call"] == []


def test_a_small_result_reuses_a_large_spare_but_does_not_keep_it(local):
    local.relu(np.ones(8 << 20, np.float32))
    before = local.stats()["regions"]
    y = local.relu(np.full(1 << 16, 3, np.float32))
    assert local.stats()["regions"] == before

    def resident_kib():
        status = Path("/proc/self/smaps").read_text().split(f"{y.ctypes.data:x}-")[1].split()
        return int(status[status.index("Rss:") + 1])

    eventually(lambda: resident_kib() == 256)
    assert (y == 3).all()
