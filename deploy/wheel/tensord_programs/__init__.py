"""The wheel's programs lie in this folder, and these functions put them on the path.

It is apart from the package `tensord`, so that a command does not wait for NumPy to be imported.
"""

import os
import signal
import sys


def _execute(name: str) -> None:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), name), [name, *sys.argv[1:]])


def tensord() -> None:
    _execute("tensord")


def tensorctl() -> None:
    _execute("tensorctl")


def tensord_bench() -> None:
    _execute("tensord-bench")
