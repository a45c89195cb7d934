"""Finding the daemon and its token, by the same rules as libtensord."""

import codecs
import math
import os
import re
import socket
import stat
import struct

from ._errors import Disconnected, InvalidArgument, TimedOut

_SYSTEM_SOCKET = "/run/tensord/tensord.sock"
_MAX_TOKEN_BYTES = 4000
_MAX_PROBE_SECONDS = 60
_MAX_MILLISECONDS = 2**31 - 1
_TCP = re.compile(r"tcp:(?:\[([^][]+)\]|([^][:]+)):([0-9]{1,5})")


def is_private(folder: str) -> bool:
    """Whether no other user can have put a socket there."""
    try:
        status = os.lstat(folder)
    except OSError:
        return False
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not shared


def _own_socket() -> str:
    """Where the user's own daemon listens. Its folder may be absent, or not private."""
    runtime = os.environ.get("XDG_RUNTIME_DIR", "")
    has_runtime = os.path.isabs(runtime) and is_private(runtime)
    folder = f"{runtime}/tensord" if has_runtime else f"/tmp/tensord-{os.geteuid()}"
    return f"{folder}/tensord.sock"


def is_listening(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except OSError as cause:
            return isinstance(cause, BlockingIOError)  # its queue is full
        return True


def default_address(may_start: bool) -> tuple[str, bool]:
    """The address, and whether a daemon is to be started there whenever none listens."""
    if address := os.environ.get("TENSORD_ADDRESS"):
        return address, False
    own = _own_socket()
    if is_private(os.path.dirname(own)) and is_listening(own):
        return f"unix:{own}", may_start
    if is_listening(_SYSTEM_SOCKET) or (not may_start and os.path.exists(_SYSTEM_SOCKET)):
        return f"unix:{_SYSTEM_SOCKET}", False
    if may_start:
        return f"unix:{own}", True
    raise Disconnected(
        f"cannot connect to unix:{own} or unix:{_SYSTEM_SOCKET}: start `tensord`, or set "
        "TENSORD_ADDRESS to a running daemon"
    )


def find_token(token: str | None, token_file: str | os.PathLike[str] | None) -> bytes | None:
    if token is None and token_file is None:
        token = os.environ.get("TENSORD_TOKEN") or None
        token_file = os.environ.get("TENSORD_TOKEN_FILE") or None
    if token is not None:
        return os.fsencode(token).strip(b" \t\r\n")
    return None if token_file is None else _read_token(os.fspath(token_file))


def _read_token(path: str) -> bytes:
    with open(path, "rb") as file:
        text = file.readline(2 * _MAX_TOKEN_BYTES).removeprefix(codecs.BOM_UTF8)
    line = re.split(b"[\r\n]", text)[0].strip(b" \t")
    if not 0 < len(line) <= _MAX_TOKEN_BYTES or b"\0" in line:
        raise InvalidArgument(
            f"the first line of {path!r} holds no token of 1 to {_MAX_TOKEN_BYTES} bytes of UTF-8"
        )
    return line


def _dial_unix(path: str, timeout: float) -> socket.socket:
    sock = socket.socket(socket.AF_UNIX)
    try:
        # Only a blocking connect waits for room in the listener's queue, for as long as this says.
        limit = struct.pack("ll", *divmod(max(1, round(timeout * 1e6)), 1_000_000))
        sock.setblocking(True)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, limit)
        sock.connect(path)
    except BaseException:
        sock.close()
        raise
    return sock


def _dial_tcp(host: str, port: int, timeout: float, host_timeout: float) -> socket.socket:
    # A host that vanishes sends no reset. Keepalive probes make an idle connection expect
    # acknowledgements, and the user timeout bounds the wait for any acknowledgement.
    limit_ms = math.ceil(min(1000 * host_timeout, _MAX_MILLISECONDS))
    probe_seconds = min(max(limit_ms // 3000, 1), _MAX_PROBE_SECONDS)
    sock = socket.create_connection((host, port), timeout)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, probe_seconds)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, probe_seconds)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, limit_ms)
    return sock


def dial(address: str, timeout: float, host_timeout: float) -> socket.socket:
    timeout = min(timeout, _MAX_MILLISECONDS / 1000)
    try:
        if address.startswith("unix:") and (path := address.removeprefix("unix:")):
            return _dial_unix(path, timeout)
        if (tcp := _TCP.fullmatch(address)) and 0 < int(tcp[3]) < 65536:
            return _dial_tcp(tcp[1] or tcp[2], int(tcp[3]), timeout, host_timeout)
    except (TimeoutError, BlockingIOError):
        raise TimedOut(f"cannot connect to {address} within {timeout} s") from None
    except OSError as cause:
        raise Disconnected(f"cannot connect to {address}: {cause}") from cause
    raise InvalidArgument(f"expected unix:PATH or tcp:HOST:PORT, got {address!r}")
