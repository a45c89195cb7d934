"""Shared memory, `out`, and how long arrays live."""

import gc

import numpy as np
import pytest
import tensord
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


def test_only_packed_parts_of_shared_memory_go_by_reference(local):
    x = local.empty((4, 4))
    assert [local.is_shared(a) for a in (x, x[1:], x.T, x.copy())] == [True, True, False, False]


def test_big_arrays_avoid_the_socket(start_daemon):
    x = random.random((1000, 1000))
    with tensord.connect(start_daemon("--max-message", "64K").unix) as client:
        y = client.relu(x)
        assert client.is_shared(y)
        assert_array_equal(y, x)


def test_memory_is_reused_only_when_its_last_view_is_gone(local):
    x = random.random((400, 400))
    row = local.relu(x)[5]
    before = local.stats()["regions"]
    for _ in range(20):
        local.relu(x + 1)
    assert local.stats()["regions"] <= before + 1
    assert_array_equal(row, x[5])


def test_an_array_outlives_its_client(daemon):
    x = random.random((400, 400))
    with tensord.connect(daemon.unix) as client:
        y = client.relu(x)
    del client
    gc.collect()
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
