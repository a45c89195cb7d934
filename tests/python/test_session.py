"""InferenceSession. The expected descriptions are those that ONNX Runtime 1.32 gives."""

import json
import os
import pickle
import queue
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensord
from conftest import PROGRAM, eventually, in_child
from graphs import assert_agree, layer, model_of, rows
from numpy.testing import assert_array_equal

MODEL, COMPUTE = layer()


@pytest.fixture(params=["unix", "tcp"])
def session(daemon, request):
    return tensord.InferenceSession(
        MODEL.SerializeToString(), address=getattr(daemon, request.param)
    )


def check(session, count, compute=COMPUTE):
    scores, best = session.run(None, {"x": rows(count)})
    assert_agree({"scores": scores, "best": best}, compute(rows(count)))


def test_it_describes_the_model(own_daemon, tmp_path):
    proto = layer()[0]
    proto.producer_name, proto.domain, proto.model_version = "maker", "org.example", 300
    proto.doc_string, proto.graph.doc_string = "A layer.", "Its graph."
    onnx.helper.set_model_props(proto, {"stride": "32"})
    onnx.save(proto, tmp_path / "layer.onnx")
    options = tensord.SessionOptions()
    options.log_severity_level = 3
    options.add_free_dimension_override_by_name("batch", 1)
    providers = ["CUDAExecutionProvider", ("CPUExecutionProvider", {})]
    session = tensord.InferenceSession(tmp_path / "layer.onnx", options, providers, None, other=1)
    assert session.get_inputs() == [tensord.NodeArg("x", "tensor(float)", ["batch", 40])]
    assert [(y.name, y.shape) for y in session.get_outputs()] == [
        ("scores", ["batch", 30]),
        ("best", [None]),
    ]
    assert session.get_modelmeta() == tensord.ModelMetadata(
        {"stride": "32"}, "maker", "org.example", 300, "A layer.", "example", "Its graph."
    )
    assert session.get_providers() == tensord.get_available_providers() == ["CPUExecutionProvider"]
    assert session._providers == list(session._provider_options) == session.get_providers()
    assert session.get_session_options() is options


def test_it_takes_what_onnx_runtime_takes(session):
    x = rows(2)
    scores, best = session.run([], {"x": x}, tensord.RunOptions())
    value = tensord.OrtValue.ortvalue_from_numpy(x)
    for given in (x.tolist(), list(x.astype("f8")), np.asfortranarray(x), value):
        got = session.run(output_names=("best", "scores", "best"), input_feed={"x": given})
        for y, expected in zip(got, (best, scores, best), strict=True):
            assert_array_equal(y, expected, strict=True)
    assert_array_equal(session.run_with_ort_values(["best"], {"x": value})[0].numpy(), best)
    assert session.run(None, {"x": rows(0)})[0].shape == (0, 30)


@pytest.mark.parametrize(
    ("arguments", "kind", "complaint"),
    [
        ((None, {}), ValueError, "x"),
        ((None, {"x": rows(1), "y": rows(1)}), ValueError, "y"),
        ((None, {"x": rows(1).astype("f8")}), ValueError, "float64"),
        ((None, {"x": [[1], [2, 3]]}), ValueError, "x: "),
        ((None, {"x": "a name"}), ValueError, "x: "),
        ((["worst"], {"x": rows(1)}), ValueError, "worst"),
        (("best", {"x": rows(1)}), TypeError, "list"),
        (
            (None, {"x": rows(1)}, tensord.RunOptions(terminate=True)),
            tensord.Cancelled,
            "terminate",
        ),
    ],
)
def test_a_mistake_is_named_and_harmless(session, arguments, kind, complaint):
    with pytest.raises(kind, match=complaint):
        session.run(*arguments)
    check(session, 1)


def test_an_output_that_is_listed_twice_comes_twice(daemon):
    proto = layer()[0]
    proto.graph.output.insert(0, MODEL.graph.output[0])
    session = tensord.InferenceSession(proto.SerializeToString(), address=daemon.unix)
    assert [y.name for y in session.get_outputs()] == ["scores", "scores", "best"]
    assert [y.shape for y in session.run(None, {"x": rows(2)})] == [(2, 30), (2, 30), (2,)]


def test_results_are_ordinary_arrays(session):
    x = rows(2000)
    kept = [session.run(["scores"], {"x": x})[0] for _ in range(70)]
    expected = kept[0].copy()
    for i, y in enumerate(kept):
        y += i
    del session
    for i, y in enumerate(pickle.loads(pickle.dumps(kept))):
        assert_array_equal(y, expected + i)


def test_io_binding_and_callbacks(session):
    x, best = rows(3), np.empty(3, np.float32)
    binding = tensord.IOBinding(session)
    binding.bind_input("x", "cpu", 0, x.dtype, x.shape, x.ctypes.data)
    binding.bind_output("scores")
    binding.bind_output("best", "cpu", 0, best.dtype, best.shape, best.ctypes.data)
    session.run_with_iobinding(binding)
    assert_agree({"scores": binding.copy_outputs_to_cpu()[0], "best": best}, COMPUTE(x))
    binding.bind_cpu_input("x", rows(1))
    with pytest.raises(ValueError, match="is bound"):
        session.run_with_iobinding(binding)

    answers = queue.SimpleQueue()
    session.run_async(["best"], {"x": x}, lambda *answer: answers.put(answer), "mine")
    (got,), user_data, error = answers.get(timeout=60)
    assert (got.tolist(), user_data, error) == (best.tolist(), "mine", "")


def test_profiling_writes_a_trace(own_daemon, tmp_path):
    options = tensord.SessionOptions(enable_profiling=True, profile_file_prefix=f"{tmp_path}/p")
    session = tensord.InferenceSession(MODEL.SerializeToString(), options)
    check(session, 1)
    events = json.loads(Path(session.end_profiling()).read_text())
    assert "amax" in [event["args"]["op_name"] for event in events]


def test_threads_and_a_forked_child_share_a_session(session):
    with ThreadPoolExecutor(6) as pool:
        results = pool.map(lambda count: check(session, count), [1, 2, 2000] * 30)
        in_child(lambda: check(session, 2000))
        assert len(list(results)) == 90


def test_sessions_share_a_model_by_its_whole_content(own_daemon, tmp_path):
    for seed, name in ((1, "a"), (1, "b"), (2, "c")):
        (tmp_path / name).mkdir()
        proto, compute = layer(seed)
        onnx.save(proto, tmp_path / name / "m.onnx", save_as_external_data=True, location="w")
        check(tensord.InferenceSession(tmp_path / name / "m.onnx"), 2, compute)
    with tensord.connect() as client:
        assert len(client.models()) == 2


def test_it_loads_again_what_the_daemon_has_lost_even_if_the_files_are_gone(own_daemon, tmp_path):
    onnx.save(layer()[0], tmp_path / "m.onnx", save_as_external_data=True, location="w")
    session = tensord.InferenceSession(str(tmp_path / "m.onnx"), max_batch=4)
    for file in tmp_path.iterdir():
        file.unlink()
    check(session, 2000)
    own_daemon.restart(signal.SIGKILL)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda count: check(session, count), [1, 2000] * 4))
    with tensord.connect() as client:
        (model,) = client.models().values()
        assert model.max_batch == 4
        client.unload(model)
    check(session, 1)


@pytest.mark.parametrize("has_disk", [True, False])
def test_it_outlasts_many_files_and_an_export_in_place(own_daemon, tmp_path, monkeypatch, has_disk):
    def save(value):
        nodes = [onnx.helper.make_node("Add", [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(20)]
        weights = {f"w{i}": np.full(4, value, np.float32) for i in range(20)}
        proto = model_of(nodes, {"x0": [4]}, {"x20": [4]}, weights)
        for name in weights:
            (tmp_path / name).write_bytes(b"")
        flags = {"all_tensors_to_one_file": False, "size_threshold": 0}
        onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, **flags)

    monkeypatch.setenv("TMPDIR", str(tmp_path if has_disk else tmp_path / "absent"))
    save(1)
    session = tensord.InferenceSession(tmp_path / "m.onnx")
    save(2)
    own_daemon.restart()
    assert session.run(None, {"x0": [0] * 4})[0].tolist() == [20] * 4


def test_sessions_share_one_copy_of_the_files_and_leave_none(own_daemon, tmp_path, monkeypatch):
    def be_killed_with_a_session():
        session = tensord.InferenceSession(layer(1)[0].SerializeToString())
        os._exit(session is None)

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    in_child(be_killed_with_a_session)
    (left,) = tmp_path.glob("*/*")
    sessions = [tensord.InferenceSession(MODEL.SerializeToString()) for _ in range(3)]
    (copy,) = tmp_path.glob("*/*")
    in_child(sessions.clear)
    sessions.pop()
    assert copy.exists() and not left.exists()
    del sessions
    assert not list(tmp_path.glob("*/*"))


def test_after_a_burst_of_threads_it_gives_its_memory_back(own_daemon):
    session, x = tensord.InferenceSession(MODEL.SerializeToString()), rows(50_000)
    with tensord.connect() as client, ThreadPoolExecutor(8) as pool:
        own_daemon.process.send_signal(signal.SIGSTOP)  # so that the calls overlap
        calls = [pool.submit(lambda: len(session.run(None, {"x": x}))) for _ in range(8)]
        time.sleep(0.3)
        own_daemon.process.send_signal(signal.SIGCONT)
        assert [call.result() for call in calls] == [2] * 8
        eventually(lambda: client.stats()["region_bytes"] <= 32 << 20)


def test_more_sessions_than_fit_in_the_daemon_take_turns(start_daemon):
    address = start_daemon("--max-memory", "48M").unix
    layers = [layer(seed, 50_000) for seed in range(7)]
    sessions = [tensord.InferenceSession(p.SerializeToString(), address=address) for p, _ in layers]
    for session, (_, compute) in zip(sessions, layers, strict=True):
        check(session, 1, compute)


def test_no_daemon_is_a_quick_error(tmp_path):
    with pytest.raises(tensord.Disconnected, match="cannot connect"):
        tensord.InferenceSession(b"", address=f"unix:{tmp_path}/absent")


def test_a_scalar_input_takes_one_element_of_any_rank(daemon):
    proto = model_of([onnx.helper.make_node("Neg", "x", "y")], {"x": []}, {"y": []}, {})
    session = tensord.InferenceSession(proto.SerializeToString(), address=daemon.unix)
    for x in (2, [2], np.float32([[2]]), np.float32(2)):
        assert session.run(None, {"x": x})[0].tolist() == -2
    with pytest.raises(ValueError, match="x"):
        session.run(None, {"x": [1, 2]})


@pytest.mark.parametrize("constant", [False, True])
def test_an_index_out_of_range_names_its_node_once(daemon, constant):
    make = onnx.helper.make_node
    nodes = [
        make("Shape" if constant else "Cast", "x", "i", **({} if constant else {"to": 7})),
        make("Gather", "wi", "g", name="lookup"),
        make("Softmax", "g", "y"),
    ]
    proto = model_of(nodes, {"x": ["n"]}, {"y": None}, {"w": np.ones((3, 64), np.float32)})
    session = tensord.InferenceSession(proto.SerializeToString(), address=daemon.unix)
    with pytest.raises(tensord.InvalidArgument, match=r'^Gather "lookup": [^"]*5 is out of'):
        session.run(None, {"x": np.full(5, 5, np.float32)})


def test_it_and_its_errors_can_be_pickled(own_daemon, tmp_path):
    onnx.save(MODEL, path := tmp_path / "m.onnx")
    for source in (MODEL.SerializeToString(), path):
        pickled = pickle.dumps(tensord.InferenceSession(source))
        check(session := pickle.loads(pickled), 2)
    with pytest.raises(ValueError) as caught:
        session.run(None, {})
    assert type(pickle.loads(pickle.dumps(caught.value))) is tensord.InvalidArgument
    onnx.save(layer(1)[0], path)
    with pytest.raises(tensord.InvalidArgument, match="changed"):
        pickle.loads(pickled)


def test_the_daemon_knows_where_its_model_came_from(own_daemon, tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    tensord.InferenceSession(tmp_path / "m.onnx")
    listed = subprocess.check_output([Path(PROGRAM).with_name("tensorctl"), "models"], text=True)
    assert f"source   {tmp_path}/m.onnx\n" in listed


def test_a_served_session_follows_the_daemons_folder(start_daemon, tmp_path):
    onnx.save(MODEL, tmp_path / "layer.onnx")
    daemon = start_daemon("--models", str(tmp_path))
    session = tensord.InferenceSession.served("layer", address=daemon.unix)
    assert session.get_inputs() == [tensord.NodeArg("x", "tensor(float)", ["batch", 40])]
    check(pickle.loads(pickle.dumps(session)), 2)
    onnx.save(layer(width=5)[0], tmp_path / "layer.onnx")
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: session.run(None, {"x": rows(1)})[0].shape == (1, 5))
    with pytest.raises(tensord.NotFound, match="other"):
        tensord.InferenceSession.served("other", address=daemon.unix)


def test_small_calls_may_be_followed_by_any_other(start_daemon):
    daemon = start_daemon("--max-message", "1M")
    proto, compute = layer(width=3000)
    session = tensord.InferenceSession(proto.SerializeToString(), address=daemon.unix)
    for count in (1, 1, 2, 50, 1, 1, 500, 1, 1):
        check(session, count, compute)
    daemon.restart()
    check(session, 1, compute)


def test_a_decoders_cache_goes_back_in_without_a_copy(own_daemon):
    nodes = [
        onnx.helper.make_node("Concat", [f"x{i}", "new"], [f"y{i}"], axis=0) for i in range(60)
    ]
    inputs, outputs = ({f"{side}{i}": [None, 64] for i in range(60)} for side in "xy")
    proto = model_of(nodes, inputs | {"new": [1, 64]}, outputs, {})
    session = tensord.InferenceSession(proto.SerializeToString())
    cache = [np.full((20, 64), i, np.float32) for i in range(60)]
    for step in range(100):
        new = np.full((1, 64), step, np.float32)
        cache = session.run(None, dict(zip(inputs, cache, strict=True)) | {"new": new})
        assert all(session._model._first.memory.locate(x) for x in cache)
    assert cache[59][:, 0].tolist() == [59] * 20 + list(range(100))
