"""File operations with none of Python's buffering, and checks of their results."""

import contextlib
import errno
import os
from pathlib import Path

import pytest

from .mounts import eventually

#: The flags of np.save and of a shell's ">".
REPLACE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC


@contextlib.contextmanager
def fails(*codes):
    """The block must raise OSError with one of these codes."""
    with pytest.raises(OSError) as caught:
        yield
    found = errno.errorcode.get(caught.value.errno, repr(caught.value))
    assert found in [errno.errorcode[code] for code in codes]


@contextlib.contextmanager
def opened(path, flags=os.O_RDONLY):
    """A descriptor. If the block raises, an error from the close does not hide that."""
    fd = os.open(path, flags, 0o644)
    try:
        yield fd
    except BaseException:
        with contextlib.suppress(OSError):
            os.close(fd)
        raise
    os.close(fd)


def write_all(fd, data):
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(fd, rest) :]


def read_all(fd):
    """The whole file, wherever the descriptor stands."""
    data = bytearray()
    while piece := os.pread(fd, 1 << 20, len(data)):
        data += piece
    return bytes(data)


def write(path, data, flags=REPLACE):
    with opened(path, flags) as fd:
        write_all(fd, data)


def read(path):
    """The file's bytes, or None if there is no such file."""
    try:
        with opened(path) as fd:
            return read_all(fd)
    except FileNotFoundError:
        return None


def tree(folder):
    """The bytes of every listed file, by relative path."""
    return {
        os.path.relpath(Path(parent, name), folder): read(Path(parent, name))
        for parent, _, names in os.walk(folder)
        for name in names
    }


def used(mount):
    """The bytes in use according to df."""
    status = os.statvfs(mount)
    return (status.f_blocks - status.f_bfree) * status.f_frsize


def refusal(mount, name):
    """The last line of .errors about a file. It may come from a release, which nobody waits for."""

    def lines():
        return [line for line in mount.errors().splitlines() if name in line]

    return eventually(lines, f"{name} in .errors")[-1]
