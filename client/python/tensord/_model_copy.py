"""A session's own copy of its model's files, so that the program may change or delete them.

The copy is one temporary file, which all of a user's sessions of that model map and hold a shared
lock on. So it takes no memory, and a file that nobody has locked was left by a killed process.
"""

import fcntl
import mmap
import os
import weakref
from contextlib import suppress
from pathlib import Path

import numpy as np

from ._address import is_private
from ._loading import Files


def copy_of(files: Files, digest: str) -> Files:
    try:
        whole = np.frombuffer(_map_copy(files, digest), np.uint8)
    except OSError:  # the disk is full or read-only
        return {location: contents.copy() for location, contents in files.items()}
    ends = np.cumsum([contents.size for contents in files.values()])
    return dict(zip(files, np.split(whole, ends[:-1]), strict=True))


def _map_copy(files: Files, digest: str) -> mmap.mmap:
    folder = Path(
        os.environ.get("TMPDIR") or "/var/tmp", f"tensord-models-{os.geteuid()}"
    ).absolute()
    folder.mkdir(0o700, exist_ok=True)
    if not is_private(str(folder)):
        raise PermissionError(folder)
    for other in folder.iterdir():
        with suppress(OSError), other.open("r+b") as file:
            _remove_if_unused(file.fileno(), other)
    path, size = folder / digest, sum(contents.size for contents in files.values())
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        if os.fstat(descriptor).st_size < size:  # others who do this write the same bytes
            with open(descriptor, "r+b", closefd=False) as file:
                file.writelines(contents.data for contents in files.values())
        mapping = mmap.mmap(descriptor, size, access=mmap.ACCESS_READ)
    except BaseException:
        _close_copy(descriptor, path, os.getpid())
        raise
    weakref.finalize(mapping, _close_copy, descriptor, path, os.getpid())
    return mapping


def _close_copy(descriptor: int, path: Path, process: int) -> None:
    if process == os.getpid():  # a forked child shares its parent's lock
        _remove_if_unused(descriptor, path)
    os.close(descriptor)


def _remove_if_unused(descriptor: int, path: Path) -> None:
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        path.unlink()
    fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would leave it to a forked child
