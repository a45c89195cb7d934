"""`precision`, through each way of giving it."""

import pickle
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensord
from conftest import PROGRAM
from graphs import model_of
from onnx import helper

K, N = 96, 64
RANDOM = np.random.default_rng(0)
TRAINED = RANDOM.standard_normal((K, N), np.float32)
X = RANDOM.standard_normal((20, K), np.float32)


def product(weight):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    return model_of(nodes, {"x": ["n", K]}, {"y": ["n", N]}, {"w": weight})


def error_of(y, weight=TRAINED):
    exact = np.einsum("ij,jk", X.astype(float), weight)
    return np.linalg.norm(y - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("bits, least, most", [(32, 0, 1e-6), (16, 0, 3e-4), (8, 1e-3, 2e-2)])
def test_each_precision_has_its_error(client, bits, least, most):
    model = client.load(product(TRAINED).SerializeToString(), "m", precision=bits)
    assert model.precision == bits
    assert least <= error_of(model(X)["y"]) < most
    assert (model(X[3:4])["y"] == model(X)["y"][3:4]).all()


@pytest.mark.parametrize(
    "weight", [abs(TRAINED), np.round(TRAINED * 500), TRAINED * (abs(TRAINED) > 1)]
)
def test_a_table_keeps_its_bits(client, weight):
    model = client.load(product(weight).SerializeToString(), "m", precision=8)
    assert error_of(model(X)["y"], weight) < 1e-6


def test_another_precision_is_refused(client):
    with pytest.raises(tensord.InvalidArgument, match="precision: expected 32, 16 or 8, got 4"):
        client.load(product(TRAINED).SerializeToString(), "m", precision=4)


def test_a_session_takes_its_precision_from_the_environment(daemon, monkeypatch):
    def error(**keywords):
        file = product(TRAINED).SerializeToString()
        session = tensord.InferenceSession(file, address=daemon.unix, **keywords)
        return error_of(pickle.loads(pickle.dumps(session)).run(None, {"x": X})[0])

    monkeypatch.setenv("TENSORD_PRECISION", "8")
    assert error() > 1e-3 > 1e-6 > error(precision=32)
    monkeypatch.setenv("TENSORD_PRECISION", "half")
    with pytest.raises(tensord.InvalidArgument, match="TENSORD_PRECISION"):
        error()


def test_a_folder_and_tensorctl_compare(start_daemon, tmp_path):
    onnx.save(product(TRAINED), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", X)
    daemon = start_daemon("--models", str(tmp_path), "--precision", "m=8")
    words = ["compare", f"model={tmp_path}/m.onnx", f"x={tmp_path}/x.npy"]
    printed = subprocess.check_output(
        [Path(PROGRAM).with_name("tensorctl"), "--connect", daemon.unix, *words]
    )
    rows = [line.split() for line in printed.decode().splitlines()[1:]]
    assert [row[0] for row in rows] == ["32", "16", "8"]
    with tensord.connect(daemon.unix) as client:
        assert list(client.models()) == ["m"]
        assert float(rows[2][-1]) == pytest.approx(error_of(client.model("m")(X)["y"]), rel=0.06)
