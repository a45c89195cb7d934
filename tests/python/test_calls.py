"""Operators, stored tensors, pipelines and streams, on a Unix socket and on TCP."""

import inspect
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensord
from conftest import eventually, slow_pipeline
from numpy.testing import assert_array_equal

random = np.random.default_rng(1)
PIXEL = np.ones((1, 1), np.uint8)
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
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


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
    y = client.pad(PIXEL, pads=pads, value=np.float32(0), mode=None, timeout_ms=np.int32(60_000))
    assert_array_equal(y, padded(PIXEL))


def test_numpy_values_are_shapes_and_a_timeout_may_have_a_fraction(client):
    assert [client.empty(shape).shape for shape in (np.array(3), np.array([3]))] == [(3,), (3,)]
    assert_array_equal(client.pad(PIXEL, 1, timeout_ms=59_999.5), padded(PIXEL))


def test_help_comes_from_the_daemon(client):
    assert "max_pool" in dir(client)
    assert client.ops()["pad"]["summary"] in client.pad.__doc__
    assert inspect.signature(client.pad).parameters["mode"].default == "constant"
    assert not hasattr(client, "nothing")
    assert client.info()["protocol"] == 1


@pytest.mark.parametrize(
    ("call", "kind", "complaint"),
    [
        (lambda c: c.pad(PIXEL, 1, mode="odd"), tensord.InvalidArgument, "mode"),
        (lambda c: c.pad(PIXEL, 1, colour=1), tensord.InvalidArgument, "colour"),
        (lambda c: c.pad(PIXEL.astype("c8"), 1), tensord.InvalidArgument, "x: .*complex64"),
        (lambda c: c.pad(PIXEL, 1 << 70), tensord.InvalidArgument, "send|range"),
        (lambda c: c.pad(PIXEL, object()), tensord.InvalidArgument, "cannot send"),
        (lambda c: c.pad(PIXEL, 1, store="a", stream=True), tensord.InvalidArgument, "exclude"),
        (lambda c: c.pad(PIXEL, 1, out=[0]), tensord.InvalidArgument, "out"),
        (lambda c: c.pad(tensord.Head(PIXEL.dtype, (1, 1)), 1), tensord.InvalidArgument, "dry run"),
        (lambda c: c.empty(-1), tensord.InvalidArgument, "negative"),
        (lambda c: c.pad(PIXEL, x=PIXEL), TypeError, "two values"),
        (lambda c: c.relu(PIXEL, 1), TypeError, "takes 1"),
        (lambda c: c.padd(PIXEL), tensord.UnknownMethod, "did you mean 'pad'"),
        (lambda c: c.get("absent"), tensord.NotFound, "absent"),
        (lambda c: c.pad(PIXEL, 1 << 30), tensord.TooLarge, "limit"),
    ],
)
def test_a_mistake_is_named_and_harmless(client, call, kind, complaint):
    with pytest.raises(kind, match=complaint):
        call(client)
    assert_array_equal(client.pad(PIXEL, 1), padded(PIXEL))


def test_a_dry_run_needs_no_elements(client):
    head = client.pad(tensord.Head(np.float32, (100_000, 100_000)), 1, dry_run=True)
    assert head == tensord.Head(np.dtype(np.float32), (100_002, 100_002))


@pytest.mark.parametrize("side", [2, 500])
def test_stored_tensors(client, side):
    x = random.random((side, side))
    kept = client.put(client.put("x", PIXEL), x)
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
    for _ in client.pad(PIXEL, ENDLESS, stream=True):
        break
    with client.pad(PIXEL, ENDLESS, stream=True) as stream:
        assert not next(stream).any()
    assert client.stats()["in_flight"] == 0
    with pytest.raises(tensord.DeadlineExceeded):
        sum(chunk.size for chunk in client.pad(PIXEL, ENDLESS, stream=True, timeout_ms=5))


def test_threads_share_a_client(client):
    planes = [random.random((side, side)) for side in (3, 300) * 20]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(planes, pool.map(lambda x: client.pad(x, 1), planes), strict=True):
            assert_array_equal(y, padded(x))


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


DTYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "?"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("side", [3, 400])
def test_every_dtype_travels_and_is_listed(client, dtype, side):
    x = random.integers(0, 3, (side, side)).astype(dtype)
    assert_array_equal(client.pad(x.T, 1), padded(x.T), strict=True)
    assert_array_equal(client.cast(x.astype("f8"), x.dtype), x, strict=True)
    assert client.put("x", x) == client.list()["x"]


def test_a_number_takes_the_dtype_of_the_other_tensor(client):
    x = np.arange(4, dtype=np.float32)
    assert_array_equal(client.mul(x, 2), 2 * x, strict=True)
    assert_array_equal(client.sub(0.5, x), 0.5 - x, strict=True)
    assert_array_equal(client.where(x > 1, x, 7), np.where(x > 1, x, np.float32(7)), strict=True)
    assert client.where(x > 1, 1.5, 0.0).tolist() == [0, 0, 1.5, 1.5]
    assert client.add(np.array([1]), 2**62 + 1).tolist() == [2**62 + 2]
    assert client.mul(2.0, 3.0) == 6
    with pytest.raises(tensord.InvalidArgument):
        client.add(np.ones(1, np.int32), 0.5)


def test_a_list_of_tensors(client):
    parts = [random.random((n, 100)) for n in (1, 300, 0, 200)]
    given = [*parts[:3], client.put("last", parts[3]), parts[0]]
    assert_array_equal(client.concat(tensors=given, axis=0), np.concatenate([*parts, parts[0]]))
    assert_array_equal(client.concat(parts[0], parts[1], 0), np.concatenate(parts[:2]))
    inspect.signature(client.concat).bind(tensors=given, axis=0)
    with pytest.raises(tensord.InvalidArgument, match="list of tensors"):
        client.concat(tensors="last", axis=0)


@pytest.mark.parametrize("count", [3, 20_000])
def test_several_results(client, count):
    x = random.random((count, 7))
    indices = np.argsort(-x)[:, :2]
    values = np.take_along_axis(x, indices, 1)
    top = client.topk(x, 2)
    assert list(top) == ["values", "indices"]
    assert_array_equal(top["values"], values)
    assert_array_equal(top["indices"], indices)
    assert client.topk(x, 2, dry_run=True)["indices"] == tensord.Head(indices.dtype, (count, 2))

    steps = client.pipeline()
    best, where = step = steps.topk(x, 2, store=[None, "where"])
    assert (step, step["indices"]) == (best, where)
    negative = steps.neg(step)
    first, second = steps.run([where, negative])
    assert_array_equal(first, indices)
    assert_array_equal(second, -values)
    assert_array_equal(client.get("where"), indices)
    outs = {"b": client.empty(values.shape, values.dtype), "a": np.empty_like(indices)}
    assert steps.run({"a": where, "b": best}, out=outs)["b"] is outs["b"]
    assert_array_equal(outs["a"], indices)
    assert_array_equal(outs["b"], values)
    with pytest.raises(tensord.InvalidArgument, match="this pipeline"):
        client.pipeline().run([best])
    with pytest.raises(tensord.InvalidArgument, match="each of"):
        client.topk(x, 2, out=values)


def test_a_profile_lists_the_steps(client):
    x = random.random((200, 200))
    steps = client.pipeline()
    steps.softmax(steps.matmul(x, x))
    for _ in range(2):
        y, profile = steps.run(profile=True)
        assert_array_equal(y, steps.run())
        assert [step["op"] for step in profile] == ["matmul", "softmax"]
        assert profile[0]["time_ns"] > 0


def test_a_thread_does_not_wait_for_anothers_request(client):
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(slow_pipeline(client).run)
        eventually(lambda: client.stats()["memory_used"] > 16 << 20)
        assert_array_equal(client.pad(PIXEL, 1), padded(PIXEL))
        assert not slow.done()
        client.close()
        with pytest.raises(tensord.Disconnected):
            slow.result()


def test_threads_send_and_receive_more_than_the_socket_holds(start_daemon):
    planes = [random.random((700, 700)) for _ in range(4)] * 3
    address = start_daemon("--max-memory", "128M").tcp
    with tensord.connect(address, timeout=60, retries=20) as client, ThreadPoolExecutor(6) as pool:
        for x, y in zip(planes, pool.map(client.neg, planes), strict=True):
            assert_array_equal(y, -x)


def test_other_calls_leave_a_long_stream_unread(client):
    with client.pad(client.put("x", PIXEL), ENDLESS, stream=True) as stream:
        before = client.stats()["sent_bytes"]
        for _ in range(100):
            client.relu(np.ones(1))
            time.sleep(0.002)
        assert client.stats()["sent_bytes"] - before < 64 << 20
        assert not next(stream).any()


def test_a_stream_that_other_calls_overfill_is_cancelled(client):
    client.put("x", PIXEL)
    stream = client.pad("x", ENDLESS, stream=True)
    eventually(lambda: client.get("x") and client.stats()["in_flight"] == 0)
    with pytest.raises(tensord.TooLarge, match="unread"):
        for _ in stream:
            pass
    client.ping()


def test_a_dropped_stream_ends_without_another_call(daemon, client):
    client.pad(PIXEL, ENDLESS, stream=True)
    with tensord.connect(daemon.unix) as other:
        eventually(lambda: other.stats()["in_flight"] == 0)
