"""What the tests of zip archives and PyTorch checkpoints share."""

import mmap
import os
import random
import resource
import zipfile

import numpy as np

from . import PROGRAM, program
from .arrays import npy


def names_in(folder):
    """The names of the tensors in a mount."""
    folder = os.fspath(folder)
    return {
        os.path.relpath(os.path.join(parent, leaf), folder).removesuffix(".npy")
        for parent, _, leaves in os.walk(folder)
        for leaf in leaves
    }


def assert_shows(mounted, arrays):
    """The mount has these arrays and no others, each as the bytes that np.save writes."""
    assert names_in(mounted) == set(arrays)
    for name, array in arrays.items():
        same = (mounted / f"{name}.npy").read_bytes() == npy(array)
        assert same, f"{name}: {np.load(mounted / f'{name}.npy')!r} is not {array!r}"


def assert_any_range_reads(path, expected, count=60, seed=0):
    """Ranges of any alignment, in any order, by read and through a mapping."""
    rng = random.Random(seed)
    with open(path, "rb", buffering=0) as file:
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
            for _ in range(count):
                start, size = rng.randrange(len(expected)), int(2 ** rng.uniform(0, 18))
                assert os.pread(file.fileno(), size, start) == expected[start : start + size]
                start = rng.randrange(len(expected))
                assert mapped[start : start + size] == expected[start : start + size]


def write_zip(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def read_zip(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def is_sanitized():
    image = PROGRAM.read_bytes()
    return b"__asan_init" in image or b"__tsan_init" in image


def refusal(path, memory=256 << 20):
    """Why the program refuses a file, which it must do within a cap on memory and CPU time."""
    sanitized = is_sanitized()

    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60) if sanitized else (5, 5))
        if not sanitized:  # A sanitizer reserves terabytes.
            resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))

    done = program.run("ls", path, check=False, preexec_fn=cap)
    assert done.returncode == 1, done.stdout
    assert "out of memory" not in done.stderr
    return done.stderr
