"""Starting the user's own daemon, apart from the process that happens to need it first."""

import fcntl
import importlib.util
import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue

from ._address import is_listening, is_private
from ._errors import Disconnected, TimedOut

_IDLE_SECONDS = "60"
_POLL_SECONDS = 0.005
_INHERITED_VARIABLES = ("PATH", "LD_LIBRARY_PATH")  # not OMP_NUM_THREADS or NOTIFY_SOCKET

# The shell bounds the log at about 1 MiB, and ends if the daemon does. Once the daemon listens, the
# shell is killed, so that the daemon is no child of this process.
_SHELL = ["/bin/sh", "-c", """trap '' XFSZ; ulimit -f 2048; "$@" & wait $!""", "sh"]


def ensure_daemon(path: str, seconds: float) -> None:
    """Returns once a daemon listens on the socket. Of many callers at once, one starts it."""
    folder, deadline = Path(path).parent, time.monotonic() + seconds
    if is_private(str(folder)) and is_listening(path):
        return
    program = _find_program(path)
    try:
        folder.mkdir(0o700, exist_ok=True)
        if not is_private(str(folder)):
            raise PermissionError(f"{folder} is not a folder that only this user can write to")
        with _locked(folder, deadline):
            if not is_listening(path):
                _start(program, path, deadline)
    except OSError as cause:
        kind = TimedOut if isinstance(cause, TimeoutError) else Disconnected
        raise kind(f"cannot start {program}: {cause}") from None


def _find_program(path: str) -> str:
    wheel = importlib.util.find_spec("tensord_programs")
    folders = [*((wheel and wheel.submodule_search_locations) or ()), *os.get_exec_path()]
    if program := shutil.which("tensord", path=os.pathsep.join(folders)):
        return os.path.abspath(program)
    raise Disconnected(
        f"no daemon listens on unix:{path}, and there is no `tensord` program to start: install "
        "tensord's wheel, put the program on the PATH, or set TENSORD_ADDRESS to a running daemon"
    )


def _pause(deadline: float, trouble: str) -> None:
    if time.monotonic() > deadline:
        raise TimeoutError(trouble)
    time.sleep(_POLL_SECONDS)


@contextmanager
def _locked(folder: Path, deadline: float) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            _pause(deadline, "another process is starting it, and has not finished")
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child that was forked meanwhile shares the lock
        os.close(descriptor)


def _start(program: str, path: str, deadline: float) -> None:
    log = Path(path).with_name("tensord.log")
    with suppress(FileNotFoundError):  # it may say why the last daemon ended
        log.replace(log.with_name("tensord.log.old"))
    idle_seconds = os.environ.get("TENSORD_IDLE_EXIT") or _IDLE_SECONDS
    shell = _spawn([program, "--listen", f"unix:{path}", "--idle-exit", idle_seconds], log)
    try:
        while True:
            has_ended = shell.poll() is not None
            if is_listening(path):
                return
            if has_ended:
                reason = log.read_text(errors="replace")[-1000:].strip()
                raise OSError(reason or f"it ended with the status {shell.returncode}")
            _pause(deadline, f"it is not listening yet; see {log}")
    finally:
        shell.kill()
        shell.wait()


def _spawn(command: list[str], log: Path) -> "subprocess.Popen[bytes]":
    """A child inherits the cores and the signal mask of a thread, so a new one resets those."""
    outcome: SimpleQueue[subprocess.Popen[bytes] | Exception] = SimpleQueue()
    environment = {key: os.environ[key] for key in _INHERITED_VARIABLES if key in os.environ}

    def spawn() -> None:
        try:
            signal.pthread_sigmask(signal.SIG_SETMASK, [])
            with suppress(OSError):  # the kernel leaves out those that the cgroup forbids
                os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))
            with log.open("ab") as output:
                shell = subprocess.Popen(
                    [*_SHELL, *command],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd="/",
                    env=environment,
                    start_new_session=True,
                )
            outcome.put(shell)
        except Exception as cause:
            outcome.put(cause)

    threading.Thread(target=spawn, name="tensord").start()
    if isinstance(result := outcome.get(), Exception):
        raise result
    return result
