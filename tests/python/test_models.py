"""Loading models, and calling them alone and as steps."""

import os

import numpy as np
import onnx
import pytest
import tensord
from graphs import assert_agree, layer, model_of, rows
from numpy.testing import assert_array_equal

MODEL, COMPUTE = layer()


@pytest.fixture
def model(client):
    return client.load(MODEL.SerializeToString(), name="layer")


def test_a_file_is_loaded_described_and_unloaded(client, tmp_path):
    proto = layer(width=2000)[0]
    onnx.helper.set_model_props(proto, {"classes": "cat, dog"})
    onnx.save(proto, tmp_path / "wide.onnx")
    loaded = client.load(tmp_path / "wide.onnx", max_batch=4)
    for model in (loaded, client.model("wide"), client.models()["wide"]):
        assert model.inputs == [tensord.Port("x", np.dtype("float32"), ("batch", 40))]
        assert [port.shape for port in model.outputs] == [("batch", 2000), (None,)]
        assert (model.metadata, model.max_batch) == ({"classes": "cat, dog"}, 4)
    client.unload(loaded)
    for call in (lambda: client.model("wide"), lambda: loaded(rows(1))):
        with pytest.raises(tensord.NotFound, match="wide"):
            call()


@pytest.mark.parametrize("count", [1, 2000])
def test_a_model_is_called_in_any_way(client, model, count):
    x = rows(count)
    for got in (model(x), model(x=x), model({"x": x}), client.infer("layer", {"x": x})):
        assert_agree(got, COMPUTE(x))
    assert_agree(model(np.asfortranarray(x), outputs=["best"]), {"best": COMPUTE(x)["best"]})
    assert model(x, dry_run=True)["scores"].shape == (count, 30)
    out = client.empty((count, 30))
    assert model(x, outputs=["scores"], out=out)["scores"] is out
    assert_array_equal(out, model(x)["scores"])


def test_a_call_follows_a_model_that_is_replaced(client, model):
    for width in (30, 100, 5000, 2, 30):
        proto, compute = layer(width=width)
        client.load(proto.SerializeToString(), "layer")
        assert_agree(model(rows(400)), compute(rows(400)))
    kept = client.load(layer(width=3)[0].SerializeToString(), "layer", replace=False)
    assert kept.outputs[0].shape == ("batch", 30)


def test_a_model_is_a_step(client, model):
    x = rows(3)
    steps = client.pipeline()
    outputs = steps.infer(model, {"x": steps.neg(x)})
    label = steps.argmax(steps.infer("layer", {"x": x}), axis=1)
    got = steps.run({"best": outputs["best"], "label": label})
    assert_array_equal(got["best"], model(-x)["best"])
    assert_array_equal(got["label"], COMPUTE(x)["scores"].argmax(1))
    with pytest.raises(KeyError, match="scores"):
        outputs["score"]


def test_any_number_of_results_may_be_kept(start_daemon):
    x = rows(2000)
    with tensord.connect(start_daemon("--max-message", "64K").unix) as client:
        model = client.load(MODEL.SerializeToString(), "layer")
        kept = [model(x * i)["best"] if i % 2 else model(x * i)["scores"] for i in range(140)]
        assert all(y.max() == pytest.approx(i * kept[1].max(), 1e-4) for i, y in enumerate(kept))


@pytest.mark.parametrize(
    ("call", "kind", "complaint"),
    [
        (lambda c, m: m(), tensord.InvalidArgument, "x.*missing"),
        (lambda c, m: m(rows(1).astype("f8")), tensord.InvalidArgument, "float32"),
        (lambda c, m: m(rows(1), outputs=["worst"]), tensord.InvalidArgument, "worst"),
        (lambda c, m: m(rows(1), stream=True), tensord.InvalidArgument, "map"),
        (lambda c, m: m(rows(1), store="y"), tensord.InvalidArgument, "map"),
        (lambda c, m: m(rows(1), rows(1)), TypeError, "takes 1"),
        (lambda c, m: m(rows(1), x=rows(1)), TypeError, "two values"),
        (lambda c, m: c.infer(m, rows(1)), tensord.InvalidArgument, "dict"),
        (lambda c, m: c.load(b"no model", "layer"), tensord.InvalidArgument, "ONNX|model"),
        (lambda c, m: c.load(b"no name"), tensord.InvalidArgument, "name"),
        (lambda c, m: c.load("absent.onnx"), FileNotFoundError, "absent"),
    ],
)
def test_a_mistake_is_named_and_harmless(client, model, call, kind, complaint):
    with pytest.raises(kind, match=complaint):
        call(client, model)
    assert_agree(model(rows(1)), COMPUTE(rows(1)))


def test_a_missing_operator_is_named(local):
    odd = model_of([onnx.helper.make_node("Det", ["x"], ["y"])], {"x": [2, 2]}, {"y": []}, {})
    with pytest.raises(tensord.Unsupported, match="Det"):
        local.load(odd.SerializeToString(), "odd")


def test_only_a_regular_file_is_read(local, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(tensord.InvalidArgument, match="regular file"):
            local.load(path)


def test_external_data_is_read_from_beside_the_model_and_nowhere_else(client, tmp_path):
    (folder := tmp_path / "model").mkdir()
    proto, compute = layer(width=2000)
    onnx.save(proto, path := folder / "split.onnx", save_as_external_data=True, location="weights")
    (folder / "weights").rename(tmp_path / "blob")
    with pytest.raises(FileNotFoundError, match="weights"):
        client.load(path)
    (folder / "weights").symlink_to(tmp_path / "blob")
    with pytest.raises(tensord.InvalidArgument, match=r"'weights'.*model's folder"):
        client.load(path)
    path.symlink_to(path.rename(tmp_path / "graph"))  # as in a model hub's cache
    assert_agree(client.load(path)(rows(2)), compute(rows(2)))
    with pytest.raises(tensord.InvalidArgument, match="by its path"):
        client.load(path.read_bytes(), "split")
    for location in ("../blob", str(tmp_path / "blob")):
        proto.graph.initializer[0].external_data[0].value = location
        path.write_bytes(proto.SerializeToString())
        with pytest.raises(tensord.InvalidArgument, match="model's folder"):
            client.load(path)


def test_a_default_name_is_never_taken_from_another_file(own_daemon, tmp_path):
    def save(folder, seed):
        (tmp_path / folder).mkdir(exist_ok=True)
        path = tmp_path / folder / "model.onnx"
        (tmp_path / folder / "w").unlink(missing_ok=True)
        onnx.save(layer(seed)[0], path, save_as_external_data=True, location="w")
        return path

    def assert_is(seed):
        assert_agree(client.model("model")(rows(1)), layer(seed)[1](rows(1)))

    with tensord.connect() as client:
        client.load(save("mine", 1))
        for replace in (None, False):
            with pytest.raises(tensord.InvalidArgument, match=r"mine/model\.onnx.*name="):
                client.load(save("theirs", 2), replace=replace)
        assert client.load(save("a copy", 1)).name == "model"
        client.load(save("mine", 3), replace=False)
        assert_is(1)
        client.load(save("mine", 3))
        assert_is(3)
        assert client.load(save("mine", 3), max_batch=2).max_batch == 2
        client.load(save("theirs", 2), replace=True)
        assert_is(2)


@pytest.mark.parametrize("folder", ["c#", f"{'d' * 200}/{'e' * 100}"], ids=["hash", "long"])
def test_a_file_may_replace_its_own_model_whatever_its_path(own_daemon, tmp_path, folder):
    (tmp_path / folder).mkdir(parents=True)
    with tensord.connect() as client:
        for seed, replace in enumerate((True, None, None)):
            onnx.save(layer(seed)[0], path := tmp_path / folder / "m.onnx")
            assert_agree(client.load(path, replace=replace)(rows(1)), layer(seed)[1](rows(1)))


def test_a_model_that_is_loaded_again_to_stay_is_not_evicted(start_daemon, tmp_path):
    onnx.save(layer(0, 50_000)[0], path := tmp_path / "m.onnx")
    with tensord.connect(start_daemon("--max-memory", "48M").unix) as client:
        client.load(path, evictable=True)
        client.load(path)
        for i in range(7):
            client.load(path, f"other {i}", evictable=True)
        assert "m" in client.models() and "other 0" not in client.models()


def test_an_absolute_path_needs_no_current_folder(local, tmp_path, monkeypatch):
    onnx.save(layer()[0], tmp_path / "m.onnx", save_as_external_data=True)
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    assert_agree(local.load(tmp_path / "m.onnx", "homeless")(rows(1)), layer()[1](rows(1)))


def test_a_graph_is_never_sent_with_the_data_of_another_version(local, tmp_path, monkeypatch):
    for seed in (1, 2):
        (tmp_path / str(seed)).mkdir()
        onnx.save(layer(seed)[0], tmp_path / f"{seed}/m.onnx", save_as_external_data=True)
    (tmp_path / "current").symlink_to("1")
    (tmp_path / "next").symlink_to("2")
    (data,) = set(os.listdir(tmp_path / "1")) - {"m.onnx"}
    (tmp_path / "2" / data).write_bytes(bytes((tmp_path / "1" / data).stat().st_size))
    read = os.readv

    def read_and_switch(*args):
        if (tmp_path / "next").is_symlink():
            (tmp_path / "next").rename(tmp_path / "current")
        return read(*args)

    monkeypatch.setattr(os, "readv", read_and_switch)
    with pytest.raises(tensord.InvalidArgument, match="changed while"):
        local.load(tmp_path / "current/m.onnx", "switched")


def test_results_that_follow_their_inputs_need_no_dry_run_and_no_new_region(client):
    proto, compute = layer(width=400)
    model = client.load(proto.SerializeToString(), "layer")
    for count in (1000, 1001):
        model(rows(count))
    before = client.stats()["requests"]
    for count in range(1100, 2100, 100):
        assert_agree(model(rows(count)), compute(rows(count)))
    assert client.stats()["requests"] - before == 10 + 1
