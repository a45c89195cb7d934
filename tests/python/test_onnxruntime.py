"""Beside ONNX Runtime itself: its exceptions, its IOBinding, and `python -m tensord`."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import tensord
from graphs import layer, model_of, rows
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as theirs

MODEL, COMPUTE = layer()
STRINGS = [helper.make_tensor_value_info(name, onnx.TensorProto.STRING, [1]) for name in "xy"]
UNSUPPORTED = helper.make_model(
    helper.make_graph([helper.make_node("StringConcat", "xx", "y")], "g", STRINGS[:1], STRINGS[1:]),
    opset_imports=[helper.make_opsetid("", 20)],
    ir_version=9,
)

PRELUDE = """
import os, sys, numpy as np, onnxruntime as ort
ort.set_default_logger_severity(3)
def inferences():
    import tensord
    return tensord.connect().stats()["inferences"]
X = {"x": np.float32([1, 2])}
"""


@pytest.fixture
def run(own_daemon, tmp_path):
    """Runs a program beside add.onnx, whose `w` has an initializer. Gives both its outputs."""
    ports = {"x": [2], "w": [2]}, {"y": [2]}, {"w": np.float32([10, 20])}
    adder = model_of([helper.make_node("Add", "xw", "y")], *ports)
    onnx.save(adder, tmp_path / "add.onnx", save_as_external_data=True, size_threshold=0)
    onnx.save(UNSUPPORTED, tmp_path / "text.onnx")

    def run_program(code, *words):
        (tmp_path / "app.py").write_text(PRELUDE + code)
        command = [sys.executable, *(words or ("-m", "tensord", "app.py"))]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines(), done.stderr

    return run_program


@pytest.mark.parametrize("handlers", [theirs, tensord.capi.onnxruntime_pybind11_state])
@pytest.mark.parametrize(
    ("model", "feed", "own", "name"),
    [
        ("absent.onnx", None, FileNotFoundError, "NoSuchFile"),
        (b"no model", None, tensord.InvalidArgument, "InvalidProtobuf"),
        (UNSUPPORTED.SerializeToString(), None, tensord.Unsupported, "NotImplemented"),
        (UNSUPPORTED.SerializeToString(), None, tensord.Unsupported, "Fail"),
        (MODEL.SerializeToString(), {"x": rows(1)[0]}, tensord.InvalidArgument, "InvalidArgument"),
    ],
    ids=range(5),
)
def test_a_handler_for_its_exceptions_catches_ours(daemon, handlers, model, feed, own, name):
    with pytest.raises(getattr(handlers, name)) as caught:
        tensord.InferenceSession(model, address=daemon.unix).run(None, feed)
    assert isinstance(caught.value, own) and str(caught.value)


def test_its_io_binding_takes_our_session_and_still_its_own(daemon):
    model = MODEL.SerializeToString()
    sessions = (
        tensord.InferenceSession(model, address=daemon.unix),
        onnxruntime.InferenceSession(model),
    )
    for session in sessions:
        binding = onnxruntime.IOBinding(session)
        binding.bind_ortvalue_input("x", onnxruntime.OrtValue.ortvalue_from_numpy(rows(2)))
        binding.bind_output("best")
        session.run_with_iobinding(binding)
        (best,) = binding.get_outputs()
        assert isinstance(best, onnxruntime.OrtValue)
        np.testing.assert_allclose(best.numpy(), COMPUTE(rows(2))["best"], atol=1e-4)


def test_a_binding_takes_onnx_types_and_gives_the_buffers_that_are_bound(daemon):
    model = MODEL.SerializeToString()
    for session in (
        onnxruntime.InferenceSession(model),
        tensord.InferenceSession(model, address=daemon.unix),
    ):
        binding, x, best = onnxruntime.IOBinding(session), rows(2), np.empty(2, np.float32)
        binding.bind_input("x", "cpu", 0, onnx.TensorProto.FLOAT, x.shape, x.ctypes.data)
        binding.bind_output("best", "cpu", 0, onnx.TensorProto.FLOAT, [2], best.ctypes.data)
        session.run_with_iobinding(binding)
        (kept,) = binding.get_outputs()
        x *= 2
        session.run_with_iobinding(binding)
        np.testing.assert_allclose(kept.numpy(), COMPUTE(x)["best"], atol=1e-4)


@pytest.mark.parametrize("dtype", tensord._tensors.DTYPES.values())
def test_a_value_takes_each_onnx_type(dtype):
    number = helper.np_dtype_to_tensor_dtype(dtype)
    assert tensord.OrtValue.ortvalue_from_shape_and_type([1], number).numpy().dtype == dtype


@pytest.mark.parametrize(
    "words",
    ["-m tensord app.py", "-Om tensord -m app", "-O -mtensord app.py", "-Omtensord app.py"],
)
def test_a_program_runs_as_it_would_and_so_do_its_children(run, words):
    code = """
import multiprocessing, subprocess
def work():
    print(ort.InferenceSession("add.onnx").run(None, X)[0], flush=True)
if __name__ == "__main__":
    print(sys.argv[1:], sys.flags.optimize, flush=True)
    for method in ("spawn", "fork"):
        child = multiprocessing.get_context(method).Process(target=work)
        child.start(), child.join()
    subprocess.run([sys.executable, "-c", "import app; app.work()"])
    print(inferences())
"""
    lines, complaints = run(code, *words.split(), "-m", "--help")
    assert lines == [f"['-m', '--help'] {int('O' in words)}", *["[11. 22.]"] * 3, "3"]
    assert not complaints


def test_the_environments_own_sitecustomize_still_runs(run, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("MINE = 7")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=":")
    assert run("import sitecustomize; print(sitecustomize.MINE)")[0] == ["7"]


def test_patching_from_within_keeps_subclasses_and_earlier_imports(run):
    code = """
import pickle, queue, tensord
from onnxruntime import InferenceSession, IOBinding
class Doubling(InferenceSession):
    def run(self, names, feed, options=None):
        return [2 * y for y in super().run(names, feed)]
earlier = InferenceSession("add.onnx")
tensord.patch_onnxruntime(), tensord.patch_onnxruntime()
print(earlier.run(None, X)[0], inferences())
providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
session = Doubling("add.onnx", ort.SessionOptions(), providers)
print(isinstance(session, ort.InferenceSession), session._providers, session.get_inputs()[0].name)
print(pickle.loads(pickle.dumps(session)).run(None, X)[0], inferences())
session = InferenceSession("add.onnx")
for binding in (IOBinding(session), session.io_binding()):
    binding.bind_cpu_input("x", X["x"]), binding.bind_output("y")
    session.run_with_iobinding(binding)
(y,) = session.run_with_ort_values(None, {"x": binding.get_outputs()[0]})
answers = queue.SimpleQueue()
session.run_async(None, X, lambda outputs, *_: answers.put(outputs[0]), None)
print(isinstance(y, ort.OrtValue), y.numpy(), answers.get(), inferences())
"""
    assert run(code, "app.py") == (
        [
            "[11. 22.] 0",
            "True ['CPUExecutionProvider'] x",
            "[22. 44.] 1",
            "True [21. 42.] [11. 22.] 5",
        ],
        "",
    )


@pytest.mark.parametrize(
    ("code", "answer", "reason"),
    [
        ("y = ort.InferenceSession('text.onnx').run(None, {'x': ['ab']})", "['abab']", "text.onnx"),
        (
            """
options, w = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(np.float32([5, 5]))
options.add_initializer("w", w)
y = ort.InferenceSession("add.onnx", options).run(None, X)""",
            "[6. 7.]",
            "initializers of its own",
        ),
        (
            """
ort.get_available_providers = lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"]
y = ort.InferenceSession("add.onnx", providers=[("CUDAExecutionProvider", {})]).run(None, X)""",
            "[11. 22.]",
            "asks for CUDA",
        ),
        (
            """
session = ort.InferenceSession("add.onnx")
binding = session.io_binding()
for name in os.listdir(): os.path.isfile(name) and os.remove(name)
session.run(None, X | {"w": X["x"]})
binding.bind_cpu_input("x", X["x"]), binding.bind_output("y")
session.run_with_iobinding(binding)
y = binding.copy_outputs_to_cpu()""",
            "[11. 22.]",
            "'w' has an initializer",
        ),
    ],
    ids=["operator", "options", "provider", "call"],
)
def test_what_the_daemon_cannot_run_stays_with_one_warning(run, code, answer, reason):
    lines, complaints = run(f"{code}\nprint(y[0], inferences())")
    assert lines == [f"{answer} 0"]
    assert complaints.count("tensord leaves") == 1 and reason in complaints
    assert "_patch.py" not in complaints  # it points at the program's own line


def test_a_call_that_is_too_large_for_the_daemon_stays(run, start_daemon, monkeypatch, tmp_path):
    monkeypatch.setenv("TENSORD_ADDRESS", start_daemon("--max-memory", "32M").unix)
    nodes = [helper.make_node("MatMul", "ab", "c"), helper.make_node("ReduceMax", "c", "y")]
    onnx.save(model_of(nodes, {"a": ["n", 1], "b": [1, "n"]}, {"y": [1, 1]}, {}), tmp_path / "m")
    code = """
session = ort.InferenceSession("m")
for n in (2, 4000, 2):
    (y,) = session.run(None, {"a": np.ones((n, 1), "f4"), "b": np.ones((1, n), "f4")})
    print(y, inferences())
"""
    lines, complaints = run(code)
    assert lines == ["[[1.]] 1"] * 3 and complaints.count("tensord leaves") == 1
