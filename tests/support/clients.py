"""Clients that peers run in a loop. Writers save stamped arrays, and readers check them."""

import io
import itertools
import mmap
import subprocess

import numpy as np

from .arrays import stamp_of, stamped
from .files import opened


def load(path):
    return stamp_of(np.load(path))


def load_mapped(path):
    """With one open. np.load makes three, and a version of another shape may land between them."""
    with opened(path) as fd, mmap.mmap(fd, 0, access=mmap.ACCESS_READ) as mapped:
        return stamp_of(np.load(io.BytesIO(mapped[:])))


def load_copied(path):
    copied = subprocess.run(["cp", path, "/dev/stdout"], capture_output=True, check=False)
    assert copied.returncode == 0, copied.stderr
    return stamp_of(np.load(io.BytesIO(copied.stdout)))


def save(path, stamp):
    np.save(path, stamped(stamp))


class Board:
    """Counters that a process shares with the peers that it makes later, and a flag to stop them.

    A peer is sent its arguments by value, so it finds the memory through the class.
    """

    _memory = mmap.mmap(-1, 4096)
    counters = np.frombuffer(_memory, "i8")[1:]
    _stopping = np.frombuffer(_memory, "i8")[:1]

    @classmethod
    def start(cls):
        cls._stopping[0] = 0

    @classmethod
    def stop(cls):
        cls._stopping[0] = 1

    @classmethod
    def count(cls, slot):
        """Yields the counter's next values, storing each once its loop body is done."""
        for number in itertools.count(int(cls.counters[slot]) + 1):
            if cls._stopping[0]:
                return
            yield number
            cls.counters[slot] = number
