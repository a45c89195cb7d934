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
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            other.unlink()
    path, size = folder / digest, sum(contents.size for contents in files.values())
    try:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            if os.fstat(file.fileno()).st_size < size:  # others who do this write the same bytes
                file.writelines(contents.data for contents in files.values())
                file.flush()
            mapping = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)  # it holds the lock
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    weakref.finalize(mapping, path.unlink, missing_ok=True)
    return mapping
