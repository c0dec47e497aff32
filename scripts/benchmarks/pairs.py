"""Timing a piece of work beside its peer, and the mounts and folders for that."""

import contextlib
import mmap
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

MIB = 1 << 20
PROGRAM = Path(os.environ.get("NPYFS_BUILD", Path(__file__).parents[2] / "build")) / "npyfs"


def seconds(work):
    start = time.perf_counter()
    result = work()  # Freeing it is not part of the work.
    end = time.perf_counter()
    del result
    return end - start


def stir_memory(size):
    """Uses and frees memory. A virtual machine gives free pages back to its host within seconds,
    and whichever side touched them next would pay many times the cost of its own work."""
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE):
        np.ones(size, "uint8")  # NumPy asks for huge pages, which come from another list.


def paired(ours, peer, rounds):
    """Both sides return their own time. Each goes first in half of the rounds."""
    pairs = []
    for number in range(rounds):
        order = -1 if number % 2 else 1
        pairs.append(tuple([side() for side in (ours, peer)[::order]][::order]))
    return pairs


def timed_pairs(ours, peer, rounds):
    return paired(lambda: seconds(ours), lambda: seconds(peer), rounds)


@contextlib.contextmanager
def scratch(folder):
    with tempfile.TemporaryDirectory(prefix="npyfs-bench-", dir=folder) as path:
        yield Path(path)


@contextlib.contextmanager
def mounted(*arguments, program=PROGRAM):
    """A mount with default options."""
    with scratch(None) as path:
        subprocess.run([program, *arguments, path], check=True)
        try:
            yield path
        finally:
            subprocess.run([program, "unmount", path], check=True)


def on_fresh_mount(work, *arguments):
    """The time of `work(mount)`, which finds nothing read before."""
    with mounted(*arguments) as mount:
        return seconds(lambda: work(mount))
