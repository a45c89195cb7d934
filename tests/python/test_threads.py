"""A plan is cut for the daemon's threads, which changes no bit of its results."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensord
from graphs import model_of
from onnx import helper


def network():
    """A 3x3 convolution, an inverted residual block, and a dense layer with a softmax."""
    rng = np.random.default_rng(0)
    shapes = {"w": (32, 32, 3, 3), "expand": (96, 32, 1, 1), "depth": (96, 1, 3, 3)}
    shapes |= {"project": (32, 96, 1, 1), "dense": (40, 200)}
    weights = {name: rng.standard_normal(shape, np.float32) / 8 for name, shape in shapes.items()}
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"], pads=[1] * 4),
        helper.make_node("Conv", ["a", "expand"], ["b"]),
        helper.make_node("Conv", ["b", "depth"], ["c"], pads=[1] * 4, group=96),
        helper.make_node("Conv", ["c", "project"], ["d"]),
        helper.make_node("MatMul", ["d", "dense"], ["e"]),
        helper.make_node("Softmax", ["e"], ["y"]),
    ]
    return model_of(nodes, {"x": [1, 32, 40, 40]}, {"y": [1, 32, 40, 200]}, weights)


def run_on(daemon):
    x = np.random.default_rng(1).standard_normal((1, 32, 40, 40), np.float32)
    with tensord.connect(daemon.unix, timeout=60) as client:
        model = client.load(network().SerializeToString(), "network")
        results, profile = model(x, profile=True)
        for _ in range(20):
            np.testing.assert_array_equal(model(x)["y"], results["y"])
    return results["y"], [phase for step in profile for phase in step["phases"]]


@pytest.mark.parametrize("threads", [5, 20])
def test_more_threads_get_more_items_and_the_same_bits(start_daemon, threads):
    alone, few = run_on(start_daemon("--threads", "1"))
    shared, many = run_on(start_daemon("--threads", str(threads)))
    np.testing.assert_array_equal(shared, alone)
    work = sum(items * ns for items, ns in few)
    longest_path = sum(-(-items // threads) * ns for items, ns in many)
    assert work / longest_path > 0.6 * threads


def test_threads_that_each_have_a_request_give_the_same_bits(start_daemon):
    daemon = start_daemon("--threads", "10")
    alone, _ = run_on(daemon)
    with ThreadPoolExecutor(16) as clients:
        for result, _ in clients.map(run_on, 16 * [daemon]):
            np.testing.assert_array_equal(result, alone)
