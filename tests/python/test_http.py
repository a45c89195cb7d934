"""--http, with Triton's clients, curl, the load tool, and bare sockets."""

import asyncio
import gzip
import http.client
import json
import re
import socket
import subprocess
import time
import zlib
from ast import literal_eval
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
import tensord
import tritonclient.http as triton
import tritonclient.http.aio as triton_aio
from conftest import PROGRAM, eventually, free_port, running_daemon
from graphs import assert_agree, layer, model_of, rows
from onnx import helper, parser, save
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

BIN = Path(PROGRAM).parent
DTYPES = [
    "bool",
    "uint8",
    "uint16",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
]
X = {"name": "x", "datatype": "FP32", "shape": [2, 2], "data": [1, 2.5, -3, 4e-3]}
PLAIN = json.dumps({"inputs": [X]}).encode()
INFER = "/v2/models/twice/infer"
SLOW = "/v2/models/slow/infer"
METADATA = {"names": "{0: 'a \"cat\"\\n'}", "größe": "7"}
LAYER, compute_layer = layer(width=4096)


def identities():
    kinds = {name: helper.np_dtype_to_tensor_dtype(np.dtype(name)) for name in DTYPES}
    model = model_of([helper.make_node("Identity", [k], [f"{k} out"]) for k in kinds], {}, {}, {})
    for name, kind in kinds.items():
        model.graph.input.append(helper.make_tensor_value_info(name, kind, ["n"]))
        model.graph.output.append(helper.make_tensor_value_info(f"{name} out", kind, ["n"]))
    return model


def slow():
    """Takes minutes, and little memory."""
    nodes = [helper.make_node("Tile", ["x", "repeats"], ["m0"])]
    nodes += [helper.make_node("MatMul", [f"m{i}"] * 2, [f"m{i + 1}"]) for i in range(1000)]
    nodes += [helper.make_node("ReduceMax", ["m1000"], ["y"])]
    return model_of(nodes, {"x": [2, 2]}, {"y": [1, 1]}, {"repeats": np.int64([1024, 1024])})


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    nodes = [helper.make_node("Add", ["x", "x"], ["y"])]
    twice = model_of(nodes, {"x": ["n", "m"]}, {"y": ["n", "m"]}, {})
    helper.set_model_props(twice, METADATA)
    for name, model in {
        "twice": twice,
        "a b%": identities(),
        "slow": slow(),
        "layer": LAYER,
    }.items():
        save(model, folder / f"{name}.onnx")
    return folder


@contextmanager
def serving(models, *flags):
    port = free_port()
    with running_daemon("--models", models, "--http", f"tcp:127.0.0.1:{port}", *flags) as daemon:
        daemon.port, daemon.url = port, f"127.0.0.1:{port}"
        figure(daemon, "models")  # waits until they are loaded
        yield daemon


@pytest.fixture(scope="module")
def served(models):
    with serving(models, "--max-message=16M", "--max-batch=layer=8") as daemon:
        yield daemon


def figure(daemon, name):
    with tensord.connect(daemon.unix) as client:
        return client.stats()[name]


def read(reply):
    assert reply.getheader("Content-Type") == "application/json"
    return reply.status, json.loads(reply.read(), parse_constant=pytest.fail)


def connect(daemon):
    return closing(http.client.HTTPConnection("127.0.0.1", daemon.port, timeout=60))


def ask(daemon, path, body=None, **headers):
    with connect(daemon) as link:
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        link.request("GET" if body is None else "POST", path, data, headers)
        return read(link.getresponse())


def head(path, length, more=""):
    headers = f"Host: localhost\r\nContent-Length: {length}\r\n{more}"
    return f"POST {path} HTTP/1.1\r\n{headers}\r\n".encode()


def send(daemon, data):
    link = socket.create_connection(("127.0.0.1", daemon.port), timeout=60)
    link.sendall(data)
    return link


def receive(link):
    with closing(http.client.HTTPResponse(link)) as reply:
        reply.begin()
        return read(reply)


def assert_doubled(answer):
    assert answer[0] == 200, answer
    assert answer[1]["outputs"] == [X | {"name": "y", "data": [2, 5, -6, 8e-3]}]


# Real clients.


def test_what_is_served(served):
    with triton.InferenceServerClient(served.url) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("a b%", "1") and not client.is_model_ready("twice", "2")
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        ports = client.get_model_metadata("layer")["inputs"]
        assert ports == [{"name": "x", "datatype": "FP32", "shape": [-1, 40]}]
        config = client.get_model_config("twice")
        assert config["output"] == [{"name": "y", "data_type": "TYPE_FP32", "dims": [-1, -1]}]
        assert literal_eval(config["parameters"]["metadata"]["string_value"]) == METADATA
        names = [entry["name"] for entry in client.get_model_repository_index()]
        assert names == ["a b%", "layer", "slow", "twice"]


def any_finite_values(dtype, count):
    bits = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, 8 * count, np.uint8)
    values = bits.view(dtype)[:count]
    return np.where(np.isfinite(values), values, values.dtype.type(0))


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize(("json_in", "json_out"), [(0, 0), (1, 2), (2, 1)])
@pytest.mark.parametrize("count", [0, 5001])
def test_every_datatype_keeps_its_bits(served, count, json_in, json_out, compression):
    """Of the tensors, none is JSON, or all are, or every second one."""
    feeds = {dtype: any_finite_values(dtype, count) for dtype in DTYPES}
    inputs, outputs = [], []
    for i, (name, x) in enumerate(feeds.items()):
        given = triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype))
        inputs += [given.set_data_from_numpy(x, not json_in or i % json_in > 0)]
        outputs += [triton.InferRequestedOutput(f"{name} out", not json_out or i % json_out > 0)]
    with triton.InferenceServerClient(served.url) as client:
        options = {"request_id": '"7"\n', "request_compression_algorithm": compression}
        result = client.infer("a b%", inputs, outputs=outputs[::-1], **options)
    assert result.get_response()["id"] == '"7"\n'
    for name, x in feeds.items():
        assert result.as_numpy(f"{name} out").tobytes() == x.tobytes()


def test_requests_of_tritons_asyncio_client_are_batched(served):
    async def infer_all(samples):
        async with triton_aio.InferenceServerClient(served.url) as client:
            inputs = (
                triton.InferInput("x", x.shape, "FP32").set_data_from_numpy(x) for x in samples
            )
            return await asyncio.gather(*(client.infer("layer", [x]) for x in inputs))

    def has_merged():
        samples = [row[None] for row in rows(64)]
        for x, result in zip(samples, asyncio.run(infer_all(samples)), strict=True):
            np.testing.assert_allclose(
                result.as_numpy("scores"), compute_layer(x)["scores"], atol=1e-4
            )
        return figure(served, "batches") < figure(served, "inferences")

    eventually(has_merged, 120)


# Each trip adds 1 to x. The model gives x after each trip, and where the last x is not 0.
COUNTER = """<ir_version: 8, opset_import: ["" : 17]>
counter (int64 trips, float[N] x) => (float[T, N] all, int64[1, K] places) <float one = {1}> {
    last, all = Loop(trips, "", x) <body = trip (int64 i, bool on, float[N] s) => (on, t, t) {
        t = Add(s, one)
    }>
    places = NonZero(last)
}"""


@pytest.mark.parametrize("binary", [False, True])
def test_values_decide_the_shapes_of_a_reply(tmp_path, binary):
    def infer(trips, x, names=("all", "places"), **options):
        inputs = [
            triton.InferInput("trips", [], "INT64").set_data_from_numpy(np.array(trips), binary),
            triton.InferInput("x", x.shape, "FP32").set_data_from_numpy(x, binary),
        ]
        outputs = [triton.InferRequestedOutput(name, binary) for name in names]
        result = client.infer("counter", inputs, outputs=outputs, **options)
        return {name: result.as_numpy(name) for name in names}

    save(parser.parse_model(COUNTER), tmp_path / "counter.onnx")
    with serving(tmp_path) as daemon, triton.InferenceServerClient(daemon.url) as client:
        with pytest.raises(InferenceServerException) as endless:
            infer(2**62, np.float32([0]), ["places"], timeout=50000)
        assert endless.value.status() == "504"
        for trips, values in [(1, [-1, 0, -2]), (2, [-1, 0, -2]), (3, [-3]), (2000, range(50))]:
            x = np.float32(values)
            sums = x + np.arange(1, trips + 1, dtype=np.float32)[:, None]
            assert_agree(infer(trips, x), {"all": sums, "places": np.array(sums[-1].nonzero())})


def test_curl_on_a_unix_socket_needs_no_token_and_may_wait_to_continue(models, tmp_path):
    (tmp_path / "token").write_text("sesame")
    flags = ["--http", f"unix:{tmp_path}/http", "--token-file", tmp_path / "token"]
    command = (
        f"curl -sSv --noproxy * --unix-socket {tmp_path}/http -HExpect:100-continue -d@-".split()
    )
    with serving(models, *flags):
        done = subprocess.run(
            [*command, f"http://any{INFER}"], input=PLAIN, capture_output=True, check=True
        )
    assert b"< HTTP/1.1 100 Continue" in done.stderr
    assert_doubled((200, json.loads(done.stdout)))


@pytest.mark.parametrize("transport", ["inline", "json"])
def test_the_load_tool(served, transport):
    def bench(call):
        flags = f"--connect http://{served.url} --connections 3 --depth 2 --requests 200 --json"
        command = [BIN / "tensord-bench", *f"{flags} --transport {transport} {call}".split()]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    before = figure(served, "inferences")
    report = json.loads(bench("infer model=layer x=3x40 outputs=scores").stdout)
    assert (report["requests"], report["errors"]) == (200, 0)
    assert figure(served, "inferences") - before >= 200
    refused = bench("infer model=layer x=3x41")
    assert "status 400" in refused.stderr and json.loads(refused.stdout)["errors"] == 1
    assert "status 404" in bench("infer model=other x=3").stderr
    for call in ("pad x=3x3", "infer model=layer x="):
        assert "infer model=NAME" in bench(call).stderr


def test_the_load_tool_takes_a_token_as_the_library_does(models, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("sesame")
    monkeypatch.setenv("TENSORD_TOKEN", " sesame\r\n")
    with serving(models, f"--token-file={tmp_path}/token") as daemon:
        words = f"--connect http://{daemon.url} --requests 3 infer model=layer x=3x40"
        subprocess.run([BIN / "tensord-bench", *words.split()], check=True)


# Bodies.

PRETTY = json.dumps({"inputs": [X]}, indent="\t")
SPELLINGS = {
    "nested": {"inputs": [X | {"data": [[1, 2.5], [-3, 4e-3]]}]},
    "data first": {"inputs": [dict(sorted(X.items()))]},
    "unknown keys": {"a": {"inputs": [[{}]]}, "parameters": {"priority": 1}, "inputs": [X]},
    "nulls": {"id": None, "inputs": [X | {"parameters": None}], "outputs": None},
    "unused parameters": {"parameters": {"sequence_id": 0}, "inputs": [X], "outputs": []},
    "floats for a shape": {"inputs": [X | {"shape": [2.0, 2e0]}]},
    "escapes": PLAIN.replace(b"name", rb"n\u0061me"),
    "from Windows": b"\xef\xbb\xbf" + PRETTY.replace("\n", "\r\n").encode() + b"\r\n",
    "long blanks": PLAIN.replace(b" ", b" " * 300000),
    "chunked": [PLAIN[i : i + 1] for i in range(len(PLAIN))],
}


@pytest.mark.parametrize("body", SPELLINGS.values(), ids=SPELLINGS)
def test_ways_to_write_a_request(served, body):
    assert_doubled(ask(served, INFER, body))


def test_a_number_may_straddle_two_slices(served):
    for blanks in range(16384 - len(PLAIN), 16385):
        assert_doubled(ask(served, INFER, b" " * blanks + PLAIN))


def test_a_reply_is_always_json(served):
    body = {"inputs": [X | {"data": [3e38, -1e39, 0.05, -0.0]}]}
    assert str(ask(served, INFER, body)[1]["outputs"][0]["data"]) == "[1e+39, -1e+39, 0.1, -0.0]"
    nan = {"name": "x", "datatype": "FP32", "shape": [1, 1], "parameters": {"binary_data_size": 4}}
    text = json.dumps({"inputs": [nan]}).encode()
    answer = ask(served, INFER, text + b"\xff" * 4, Inference_Header_Content_Length=len(text))
    assert answer[1]["outputs"][0]["data"] == [None]


def with_x(**changes):
    return {"inputs": [X | changes]}


WRONG = {
    "empty": (b"", 400, "expected a body"),
    "cut short": (PLAIN[:-3], 400, "premature EOF"),
    "a trailing comma": (PLAIN.replace(b"]}]", b",]}]"), 400, "at byte"),
    "UTF-16": (PLAIN.decode().encode("utf-16"), 400, "UTF-16"),
    "Python's NaN": (with_x(data=[float("nan")] * 4), 400, "not valid"),
    "an array": (b"[]", 400, "expected an object"),
    "no inputs": ({"instances": [1]}, 400, "no inputs"),
    "a missing input": ({"inputs": []}, 400, '"x" is missing'),
    "an input twice": ({"inputs": [X, X]}, 400, "twice"),
    "a key twice": (
        PLAIN.replace(b'"shape"', b'"shape": [], "shape"'),
        400,
        "shape is given twice",
    ),
    "no name": (with_x(name=None), 400, "inputs[0]: name is missing"),
    "too few": (with_x(data=[1, 2, 3]), 400, '"x": expected 4 elements'),
    "ragged": (with_x(data=[[1], [2, 3, 4]]), 400, "rows of 1 and of 3"),
    "a row among elements": (with_x(data=[1, [2, 3], 4]), 400, "element 1 is nested"),
    "elements after a row": (with_x(data=[[1, 2], 3, 4]), 400, "element 2 is nested"),
    "a deeper row": (with_x(data=[[1, 2], [[3, 4]]]), 400, "element 2 is nested"),
    "transposed": (with_x(shape=[2, 3], data=[[1, 2]] * 3), 400, "rows of 2"),
    "text": (with_x(data=[1, 2, 3, "4"]), 400, "element 3"),
    "null": (with_x(data=[1, None, 3, 4]), 400, "null"),
    "too large a number": (with_x(data=[1, 2, 3, 1e40]), 400, "FP32 cannot hold"),
    "a free axis": (with_x(shape=[-1, 2]), 400, "an axis"),
    "a datatype": (with_x(datatype="BYTES"), 400, "FP32"),
    "another datatype": (with_x(datatype="FP64"), 400, "float32"),
    "no binary data": (with_x(data=None, parameters={"binary_data_size": 16}), 400, "0 follow"),
    "a region": (with_x(parameters={"shared_memory_region": "r"}), 400, "shared_memory_region"),
    "an unknown output": (with_x() | {"outputs": [{"name": "z"}]}, 400, '"z"'),
    "a vast shape": (with_x(shape=[2**40, 2]), 413, "limit"),
    "deep nesting": (b'{"a":' * 100000, 413, "nested"),
    "a vast string": ({"id": "x" * 10**6}, 413, "string"),
    "many outputs": ({"outputs": [{"name": "y"}] * 20000}, 413, "outputs"),
    "a long body": (b" " * (17 << 20), 413, "limit"),
    "a long chunked body": ([b" " * (1 << 20)] * 17, 413, "limit"),
}


@pytest.mark.parametrize(("body", "status", "words"), WRONG.values(), ids=WRONG)
def test_a_wrong_body_costs_one_request(served, body, status, words):
    errors = figure(served, "errors")
    with connect(served) as link:
        link.request("POST", INFER, json.dumps(body) if isinstance(body, dict) else body)
        answer = read(link.getresponse())
        assert answer[0] == status and words in answer[1]["error"], answer
        link.request("POST", INFER, PLAIN)
        assert_doubled(read(link.getresponse()))
    assert figure(served, "errors") == errors + 1


def test_compressed_bodies(served):
    members = gzip.compress(PLAIN[:9]) + gzip.compress(PLAIN[9:])
    assert_doubled(ask(served, INFER, members, Content_Encoding="gzip"))
    assert ask(served, INFER, members[:-9], Content_Encoding="gzip")[0] == 400
    assert ask(served, INFER, PLAIN, Content_Encoding="br")[0] == 400
    bomb = zlib.compress(b" " * (17 << 20) + PLAIN)
    assert ask(served, INFER, bomb, Content_Encoding="deflate")[0] == 413


def test_a_length_over_the_limit_is_refused_before_its_body(served):
    with send(served, head(INFER, 1 << 40)) as link:
        assert receive(link)[0] == 413


def test_the_budget_covers_bodies_and_replies(models):
    def post(count):
        return ask(daemon, INFER, with_x(shape=[1, count], data=[1] * count))

    with serving(models, "--max-memory=16M") as daemon, tensord.connect(daemon.unix) as client:
        assert "binary_data" in post(1 << 20)[1]["error"] and post(3 << 20)[0] == 413
        client.init_uniform(shape=3 << 20, store="filler")
        assert post(1 << 19)[0] == 503
        client.drop("filler")
        assert post(1 << 19)[0] == 200


@pytest.mark.parametrize("path", ["/v2/models/0/config", "/v2/repository/index"])
def test_a_page_does_not_evict_the_model_that_it_describes(tmp_path, monkeypatch, path):
    """Each page is over 4 KiB, and only evicting a model could make room for it."""
    monkeypatch.setenv("MALLOC_PERTURB_", "165")
    model, _ = layer()
    helper.set_model_props(model, {"a": "x" * 20000, "b": "y" * 20000})
    save(model, file := tmp_path / "m.onnx")
    described = "0" if "config" in path else "z" * 255
    with serving(file, "--max-memory=16M") as daemon, tensord.connect(daemon.unix) as client:
        for i in range(15):  # so that the index outgrows its first block at the last name
            client.load(file, f"{i:a>255}")
        client.load(file, described, evictable=True)
        store_until_full(client, 16 << 20)
        status, _ = ask(daemon, path, None if "config" in path else b"")
        assert status == 503 and described in client.models()


def store_until_full(client, limit):
    def free():
        return limit - limit // 128 - client.stats()["memory_used"]

    client.init_uniform(shape=(free() - (64 << 10)) // 4, store="filler")
    while free() > 3500:
        client.put(f"filler {free()}", np.zeros(100, np.uint8))


# Paths and access.


def test_wrong_paths(served):
    for path in ("/v2/models/other/infer", "/v2/models/twice%00/infer", "/v2/models/", "/v1"):
        assert ask(served, path, PLAIN)[0] == 404
    with connect(served) as link:
        link.request("GET", INFER)
        reply = link.getresponse()
        assert (reply.status, reply.getheader("Allow")) == (405, "POST")


def test_a_web_page_cannot_reach_the_daemon(served):
    assert ask(served, INFER, PLAIN, Origin="null")[0] == 403
    for host in ("page.example", "localhost.example", "127.0.0.1.example:80", "[::2]"):
        assert ask(served, "/v2", Host=host)[0] == 403
    for host in ("LOCALHOST:1", "127.0.0.2", "[::1]:80"):
        assert ask(served, "/v2", Host=host)[0] == 200


def test_the_token(models, tmp_path):
    (tmp_path / "token").write_text("sesame\n")
    with serving(models, "--token-file", tmp_path / "token") as daemon:
        assert ask(daemon, "/v2/health/ready") == (200, {"live": True, "ready": True})
        assert ask(daemon, "/v2/models/other")[0] == ask(daemon, INFER, b" " * 10**7)[0] == 401
        for wrong in ("Bearer sesam", "Bearer ", "Basic sesame", "sesame"):
            assert ask(daemon, INFER, PLAIN, Authorization=wrong)[0] == 401
        assert_doubled(ask(daemon, INFER, PLAIN, Authorization="bearer sesame", Host="any"))
    with serving(models, "--token-file", tmp_path / "token", "--http-no-token") as daemon:
        assert_doubled(ask(daemon, INFER, PLAIN, Host="any"))
        assert ask(daemon, INFER, PLAIN, Origin="https://page.example")[0] == 403


def test_without_a_token_only_loopback_is_served(tmp_path):
    command = [PROGRAM, f"--listen=unix:{tmp_path}/s", f"--http=tcp:0.0.0.0:{free_port()}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 1 and "needs a token" in done.stderr


def test_http_at_the_other_protocols_address_is_told_so(served):
    with closing(http.client.HTTPConnection(served.tcp.removeprefix("tcp:"))) as link:
        link.request("POST", INFER, PLAIN)
        status, reply = read(link.getresponse())
    assert status == 400 and "--http" in reply["error"]


# Connections.


def test_pipelined_requests_are_answered_in_order(served):
    bodies = (json.dumps(with_x() | {"id": str(i)}).encode() for i in range(50))
    requests = b"".join(head(INFER, len(body)) + body for body in bodies)
    with send(served, requests + head("/", 0, "Connection: close\r\n")) as link:
        replies = b"".join(iter(lambda: link.recv(1 << 16), b""))
    assert re.findall(rb'"id":"(\d+)"', replies) == [b"%d" % i for i in range(50)]


def test_a_deadline_or_a_hang_up_ends_the_work(served):
    assert ask(served, SLOW, with_x() | {"parameters": {"timeout": 50000}})[0] == 504
    with send(served, head(SLOW, len(PLAIN)) + PLAIN):
        eventually(lambda: figure(served, "in_flight") == 1)
    eventually(lambda: figure(served, "in_flight") == 0)


def test_stalled_connections_are_closed_and_idle_ones_stay(models):
    large = json.dumps(with_x(shape=[1, 3 << 20], data=[0.1234567] * (3 << 20))).encode()
    starts = [
        b"",
        b"POST /",
        head(INFER, 9)[:-4],
        head(INFER, 9) + b"{",
        head(INFER, len(large)) + large,
    ]
    with serving(models, "--stall-timeout=0.5") as daemon, connect(daemon) as idle:
        idle.request("POST", INFER, PLAIN)
        assert_doubled(read(idle.getresponse()))
        stalled = [send(daemon, start) for start in starts]
        eventually(lambda: figure(daemon, "connections") == 2, 60)
        idle.request("POST", INFER, PLAIN)
        assert_doubled(read(idle.getresponse()))
        for link in stalled:
            link.close()


def test_one_connection_too_many(models):
    with serving(models, "--max-connections=3") as daemon:
        held = [send(daemon, head(INFER, len(PLAIN))) for _ in range(3)]
        eventually(lambda: ask(daemon, INFER, PLAIN)[0] == 503)
        for link in held:
            link.close()
        eventually(lambda: ask(daemon, INFER, PLAIN)[0] == 200)


def test_a_drain_refuses_new_requests_and_ends_those_in_flight(models):
    with serving(models, "--drain-timeout=600") as daemon, ThreadPoolExecutor() as pool:
        unfinished = pool.submit(ask, daemon, SLOW, PLAIN)
        eventually(lambda: figure(daemon, "in_flight") == 1)
        daemon.process.terminate()
        eventually(lambda: ask(daemon, "/v2/health/ready")[0] == 503)
        assert ask(daemon, "/v2/health/live")[0] == 200
        assert ask(daemon, INFER, PLAIN) == (503, {"error": "the daemon is shutting down"})
        time.sleep(0.1)
        assert not unfinished.done()
        daemon.process.terminate()
        assert unfinished.result()[0] == 503 and daemon.process.wait(60) == 0


def test_a_drain_delivers_a_reply_that_is_read_late(models):
    count = 2 << 20
    body = json.dumps(with_x(shape=[1, count], data=[0.1234567] * count)).encode()
    with serving(models) as daemon, send(daemon, head(INFER, len(body)) + body) as link:
        link.recv(1, socket.MSG_PEEK)
        daemon.process.terminate()
        eventually(lambda: ask(daemon, "/v2/health/ready")[0] == 503)
        assert len(receive(link)[1]["outputs"][0]["data"]) == count
        assert daemon.process.wait(60) == 0
