"""One table of cases for retries, regions and streams, which libtensord and Python must both pass.

Each client negates four numbers, against a daemon that meets each attempt as the case says.
"""

import ctypes
import mmap
import os
import socket
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import msgpack
import numpy as np
import pytest
import tensord
from conftest import MOCK_ARGUMENT, PROGRAM

X = np.float32([1, 2, 3, 4])
HEAD = {"dtype": "float32", "shape": [4]}

RETRIES = {"retries": 2}
SHARED = RETRIES | {"retry_shared": True}
TIMEOUT = SHARED | {"timeout_ms": 300}

# The call, the settings, what the daemon does with each attempt, and how the call ends.
CASES = [
    ("inline", {}, ["answer"], "ok"),
    ("inline", {}, ["overloaded"], "overloaded"),
    ("inline", {}, ["hang up"], "disconnected"),
    ("inline", RETRIES, ["overloaded", "hang up", "answer"], "ok"),
    ("inline", RETRIES, ["shutting_down", "answer"], "ok"),
    ("inline", RETRIES, ["overloaded"] * 3, "overloaded"),
    ("inline", RETRIES, ["invalid_argument"], "invalid_argument"),
    ("inline", RETRIES, ["deadline_exceeded"], "deadline_exceeded"),
    ("inline", RETRIES, ["nonsense"], "protocol"),
    ("inline", TIMEOUT, ["stay silent"], "timed_out"),
    ("public name", RETRIES, ["hang up", "answer"], "ok"),
    ("private name", RETRIES, ["hang up"], "disconnected"),
    ("private name", RETRIES, ["shutting_down"], "shutting_down"),
    ("store", RETRIES, ["hang up"], "disconnected"),
    ("shared input", {}, ["answer"], "ok"),
    ("shared input", RETRIES, ["hang up"], "disconnected"),
    ("shared input", SHARED, ["hang up", "answer"], "ok"),
    ("shared out", {}, ["answer"], "ok"),
    ("shared out", RETRIES, ["overloaded"], "overloaded"),
    ("shared out", SHARED, ["hang up", "shutting_down", "answer"], "ok"),
    ("shared out", TIMEOUT, ["stay silent"], "timed_out"),
    ("shared out", SHARED, ["nonsense"], "protocol"),
    ("inline", RETRIES, ["half a stream", "answer"], "ok"),
    ("stream", {}, ["answer"], "ok"),
    ("stream", RETRIES, ["hang up", "answer"], "ok"),
    ("stream", RETRIES, ["half a stream"], "disconnected"),
    ("stream", RETRIES, ["a gap in the stream"], "protocol"),
]


class ScriptedDaemon:
    def __init__(self, path, script):
        self.script, self.last_out = list(script), None
        self.listener = socket.create_server(path, family=socket.AF_UNIX)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                peer = self.listener.accept()[0]
                threading.Thread(target=self._serve, args=[peer], daemon=True).start()

    def _serve(self, peer):
        unpacker, regions = msgpack.Unpacker(), []
        with peer, suppress(ConnectionError):
            while (received := socket.recv_fds(peer, 1 << 16, 1))[0]:
                for descriptor in received[1]:
                    regions.append(mmap.mmap(descriptor, 0))
                    os.close(descriptor)
                unpacker.feed(received[0])
                for _, number, method, params in unpacker:
                    for message in self._reply(number, method, params, regions):
                        if message is None:
                            return
                        peer.sendall(msgpack.packb(message))

    def _reply(self, number, method, params, regions):
        """The messages, of which None hangs up."""
        options = params[1] if len(params) > 1 else {}
        if method != "neg" or options.get("dry_run"):
            ops = {"neg": {"summary": "", "args": [MOCK_ARGUMENT]}}
            known = {"ops": ops, "attach": {"region": len(regions)}, "neg": HEAD}
            return [[1, number, None, known.get(method)]]

        def array(place):
            return np.frombuffer(regions[place["region"] - 1], np.float32, 4, place["offset"])

        x = params[0]["x"]
        x = (
            X
            if isinstance(x, str)
            else array(x)
            if "region" in x
            else np.frombuffer(x["data"], "f4")
        )
        data, self.last_out = (-x).tobytes(), array(options["out"]) if "out" in options else None
        begin, end = [2, "begin", [number, HEAD]], [1, number, None, HEAD]
        halves = [[2, "chunk", [number, at, data[at : at + 8]]] for at in (0, 8)]
        match action := self.script.pop(0):
            case "answer" if self.last_out is not None:
                self.last_out[...] = -x
                return [end]
            case "answer" if options.get("stream"):
                return [begin, *halves, end]
            case "answer":
                return [[1, number, None, HEAD | {"data": data}]]
        return {
            "hang up": [None],
            "stay silent": [],
            "nonsense": [[7]],
            "half a stream": [begin, halves[0], None],
            "a gap in the stream": [begin, halves[1], end],
        }.get(action, [[1, number, [action, "as the script says"], None]])


NAMES = {"public name": "public/x", "private name": "x"}


def call_python(address, call, retries=0, retry_shared=False, timeout_ms=None):
    """Gives the code, the array that the result is in, and a function that closes the client."""
    timeout = timeout_ms and timeout_ms / 1000
    client = tensord.connect(address, retries=retries, retry_shared=retry_shared, timeout=timeout)
    x, out = NAMES.get(call, X), client.empty(4) if call == "shared out" else np.empty_like(X)
    if call == "shared input":
        x = client.empty(4)
        x[...] = X
    try:
        if call == "stream":
            out[...] = np.concatenate(list(client.neg(x, stream=True)))
        else:
            client.neg(x, **({"store": "public/y"} if call == "store" else {"out": out}))
    except tensord.Error as error:
        return error.code, out, client.close
    return "ok", out, client.close


def struct(**fields):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


INT, INT64, POINTER, SIZE = ctypes.c_int, ctypes.c_int64, ctypes.c_void_p, ctypes.c_size_t
Tensor = struct(dtype=INT, rank=INT, shape=INT64 * 8, data=POINTER)
Error = struct(code=INT, message=ctypes.c_char * 508)
Arg = struct(kind=INT, name=POINTER, pointer=POINTER, value=INT64)
Settings = struct(
    size=SIZE,
    tokens=POINTER * 2,
    connect_timeout_ms=INT,
    reply_timeout_ms=INT,
    retries=INT,
    backoff_ms=INT,
    host_timeout_ms=INT,
    retry_shared=ctypes.c_bool,
)
ChunkCallback = ctypes.CFUNCTYPE(ctypes.c_bool, POINTER, POINTER, SIZE, POINTER, SIZE)


def load_library():
    library = ctypes.CDLL(str(Path(PROGRAM).parents[1] / "client/libtensord.so"))
    for name in ("tensor_arg", "named_arg", "into", "store", "stream", "on_chunk"):
        getattr(library, f"td_{name}").restype = Arg
    library.td_connect_with.restype, library.td_code_name.restype = POINTER, ctypes.c_char_p
    library.td_call.restype = ctypes.c_bool
    return library


def call_c(address, call, retries=0, retry_shared=False, timeout_ms=0):
    td, error, at = load_library(), Error(), ctypes.byref
    given = {"retries": retries, "retry_shared": retry_shared, "reply_timeout_ms": timeout_ms}
    settings = Settings(size=ctypes.sizeof(Settings), **given)
    client = POINTER(td.td_connect_with(address.encode(), at(settings), None))

    def tensor(is_shared):
        array = X.copy()
        described = Tensor(1, 1, (4,), array.ctypes.data)
        if is_shared:
            td.td_alloc(client, at(described), None)
            array = np.ctypeslib.as_array((ctypes.c_float * 4).from_address(described.data))
            array[...] = X
        return described, array

    @ChunkCallback
    def take_chunk(context, whole, offset, chunk, size):
        return bool(ctypes.memmove(y.data + offset, chunk, size))

    (x, _elements), (y, out) = tensor(call == "shared input"), tensor(call == "shared out")
    name = NAMES.get(call, "").encode()
    args = [td.td_named_arg(b"x", name) if name else td.td_tensor_arg(b"x", at(x))]
    if call == "store":
        args += [td.td_store(b"public/y")]
    elif call == "stream":
        args += [td.td_on_chunk(take_chunk, None)]
    else:
        args += [td.td_into(at(y)), *([] if call == "shared out" else [td.td_stream(True)])]
    is_ok = td.td_call(client, b"neg", (Arg * 4)(*args), None, at(error))
    return "ok" if is_ok else td.td_code_name(error.code).decode(), out, lambda: td.td_close(client)


@pytest.mark.parametrize("client", [call_c, call_python])
@pytest.mark.parametrize(("call", "settings", "script", "ending"), CASES, ids=str)
def test_a_case(client, call, settings, script, ending):
    with tempfile.TemporaryDirectory() as folder:
        daemon = ScriptedDaemon(f"{folder}/socket", [*script, "answer"])
        code, out, close = client(f"unix:{folder}/socket", call, **settings)
        assert (code, daemon.script) == (ending, ["answer"])
        if ending == "ok":
            assert out.tolist() == (-X).tolist()
        elif script[-1] in ("stay silent", "nonsense") and call == "shared out":
            out[...], daemon.last_out[...] = 7, 0  # the daemon writes late
            assert (out == 7).all()
        close()
        daemon.listener.shutdown(socket.SHUT_RDWR)
        daemon.listener.close()
