"""Operators, stored tensors, pipelines and streams, on a Unix socket and on TCP."""

import inspect
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensord
from numpy.testing import assert_array_equal

random = np.random.default_rng(1)
CELL = np.ones((1, 1), np.uint8)
ENDLESS = 400_000  # as pads, 640 GB


def padded(x):
    return np.pad(x, [(0, 0)] * (x.ndim - 2) + [(1, 1)] * 2)


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
@pytest.mark.parametrize("shape", [(2, 3), (0, 4, 4), (3, 700, 700)])
def test_an_operator_is_a_method(client, dtype, shape):
    x = (100 * random.random(shape)).astype(dtype)
    for _ in range(2):  # the second knows the result's size
        y = client.pad(x, pads=1)
        assert_array_equal(y, padded(x), strict=True)
        assert y.flags.writeable
        assert y.data.format == x.data.format


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize("side", [5, 400])
@pytest.mark.parametrize(
    "view",
    [
        np.transpose,
        np.ndarray.tolist,
        memoryview,
        unaligned,
        lambda x: x[::-1, ::2],
        lambda x: x.astype(">f8"),
        lambda x: np.broadcast_to(x[0], x.shape),
    ],
)
def test_any_view_is_a_tensor(client, view, side):
    x = view(random.random((side, side)))
    assert_array_equal(client.pad(x, 1), padded(np.asarray(x)))


def test_scalars_and_dlpack_are_tensors(client):
    x = random.random((3, 3))
    assert_array_equal(client.mul(OnlyDLPack(x), np.float64(2)), 2 * x)
    assert_array_equal(client.cast(np.int64(7), np.uint8), np.uint8(7), strict=True)


@pytest.mark.parametrize("pads", [np.int8(1), (1, np.uint64(1)), np.ones(4, int), np.array(1)])
def test_numpy_values_are_arguments(client, pads):
    y = client.pad(CELL, pads=pads, value=np.float32(0), mode=None, timeout_ms=np.int32(60_000))
    assert_array_equal(y, padded(CELL))


def test_numpy_values_are_shapes_and_a_timeout_may_have_a_fraction(client):
    assert [client.empty(shape).shape for shape in (np.array(3), np.array([3]))] == [(3,), (3,)]
    assert_array_equal(client.pad(CELL, 1, timeout_ms=59_999.5), padded(CELL))


def test_help_comes_from_the_daemon(client):
    assert "max_pool" in dir(client)
    assert client.ops()["pad"]["summary"] in client.pad.__doc__
    assert inspect.signature(client.pad).parameters["mode"].default == "constant"
    assert not hasattr(client, "nothing")
    assert client.info()["protocol"] == 1


@pytest.mark.parametrize(
    ("call", "kind", "complaint"),
    [
        (lambda c: c.pad(CELL, 1, mode="odd"), tensord.InvalidArgument, "mode"),
        (lambda c: c.pad(CELL, 1, colour=1), tensord.InvalidArgument, "colour"),
        (lambda c: c.pad(CELL.astype("f2"), 1), tensord.InvalidArgument, "x: .*float16"),
        (lambda c: c.pad(CELL, 1 << 70), tensord.InvalidArgument, "send|range"),
        (lambda c: c.pad(CELL, object()), tensord.InvalidArgument, "cannot send"),
        (lambda c: c.pad(CELL, 1, store="a", stream=True), tensord.InvalidArgument, "exclude"),
        (lambda c: c.pad(CELL, 1, out=[0]), tensord.InvalidArgument, "out"),
        (lambda c: c.pad(tensord.Head(CELL.dtype, (1, 1)), 1), tensord.InvalidArgument, "dry run"),
        (lambda c: c.empty(-1), tensord.InvalidArgument, "negative"),
        (lambda c: c.pad(CELL, x=CELL), TypeError, "two values"),
        (lambda c: c.relu(CELL, 1), TypeError, "takes 1"),
        (lambda c: c.padd(CELL), tensord.UnknownMethod, "did you mean 'pad'"),
        (lambda c: c.get("absent"), tensord.NotFound, "absent"),
        (lambda c: c.pad(CELL, 1 << 30), tensord.TooLarge, "limit"),
    ],
)
def test_a_mistake_is_named_and_harmless(client, call, kind, complaint):
    with pytest.raises(kind, match=complaint):
        call(client)
    assert_array_equal(client.pad(CELL, 1), padded(CELL))


def test_a_dry_run_needs_no_elements(client):
    head = client.pad(tensord.Head(np.float32, (100_000, 100_000)), 1, dry_run=True)
    assert head == tensord.Head(np.dtype(np.float32), (100_002, 100_002))


@pytest.mark.parametrize("side", [2, 500])
def test_stored_tensors(client, side):
    x = random.random((side, side))
    kept = client.put(client.put("x", CELL), x)
    bigger = client.pad(kept, 1, store="y")
    assert client.list() == {"x": kept, "y": bigger}
    assert bigger.shape == (side + 2, side + 2)
    assert_array_equal(client.get(bigger), client.pad("x", 1))
    client.drop(kept)
    assert list(client.list()) == ["y"]


def test_a_pipeline_branches_stores_and_runs_again(client):
    x = random.standard_normal((300, 300))
    steps = client.pipeline()
    positive = steps.relu(x, store="positive")
    steps.pad(steps.add(positive, x), pads=1)
    for _ in range(2):
        assert_array_equal(steps.run(), padded(np.maximum(x, 0) + x))
        assert_array_equal(client.get("positive"), np.maximum(x, 0))
        x *= -1
    assert steps.run(dry_run=True).shape == (302, 302)
    with pytest.raises(tensord.InvalidArgument, match="own pipeline"):
        client.pipeline().relu(positive)


def test_a_stream_is_an_iterator_and_leaves_the_client_usable(client):
    x = random.random((1500, 1500))
    stream = client.pad(x, 1, stream=True)
    chunks = [client.relu(chunk) for chunk in stream]
    assert len(chunks) > 1
    assert_array_equal(np.concatenate(chunks).reshape(stream.shape), padded(x))
    assert list(stream) == []


def test_an_endless_stream_ends_when_dropped_closed_or_late(client):
    for _ in client.pad(CELL, ENDLESS, stream=True):
        break
    with client.pad(CELL, ENDLESS, stream=True) as stream:
        assert not next(stream).any()
    assert client.stats()["in_flight"] <= 1
    with pytest.raises(tensord.DeadlineExceeded):
        sum(chunk.size for chunk in client.pad(CELL, ENDLESS, stream=True, timeout_ms=5))


def test_threads_share_a_client(client):
    planes = [random.random((side, side)) for side in (3, 300) * 20]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(planes, pool.map(lambda x: client.pad(x, 1), planes), strict=True):
            assert_array_equal(y, padded(x))


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_child_cannot_spoil_its_parents_connection(client):
    client.empty(1)  # leaves a spare region
    if (child := os.fork()) == 0:
        try:
            for call in (client.ping, lambda: client.empty(1)):
                with pytest.raises(tensord.Disconnected, match="fork"):
                    call()
            client.close()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    client.ping()
