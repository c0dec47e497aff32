"""First reads through a mount, of an arena, a store and a log."""

import mmap
import os

import numpy as np
from files import against_tmpfs, large_array
from pairs import mounted, on_fresh_mount, paired, scratch, seconds

import npyfs

PAGE_OFFSETS = (0, 16, 32, 64, 4032, 4080)


def load_twice(folder, rounds=11):
    """np.load, 256 MiB, a version's first two reads together | tmpfs"""
    array = large_array()

    def load(path):
        np.load(path / "x.npy")
        np.load(path / "x.npy")

    return against_tmpfs(folder, lambda path: np.save(path / "x.npy", array), load, rounds)


def load_first_stored(folder, rounds=11):
    """np.load, 256 MiB, first read of a safetensors file | tmpfs"""
    from safetensors.numpy import save_file

    array = large_array()
    with scratch(folder) as tmpfs:
        np.save(tmpfs / "x.npy", array)
        save_file({"x": array}, tmpfs / "store")
        return paired(
            lambda: on_fresh_mount(lambda path: np.load(path / "x.npy"), tmpfs / "store"),
            lambda: seconds(lambda: np.load(tmpfs / "x.npy")),
            rounds,
        )


def read_at(path, size, offset):
    """The time to read an array's data into new memory, so far into a page."""
    with mmap.mmap(-1, size + mmap.PAGESIZE, mmap.MAP_PRIVATE) as memory, open(path, "rb") as file:
        memory.madvise(mmap.MADV_HUGEPAGE)  # As NumPy does.
        with memoryview(memory)[offset : offset + size] as buffer:
            return seconds(lambda: os.preadv(file.fileno(), [buffer], 128))


def read_any_offset(folder, rounds=5):
    """A first read of 256 MiB at the worst of six offsets in a page | at the best of them"""
    array = large_array()
    times = {offset: [] for offset in PAGE_OFFSETS}
    with mounted() as mount:
        for _ in range(rounds):
            for offset, samples in times.items():
                np.save(mount / "x.npy", array)
                samples.append(read_at(mount / "x.npy", array.nbytes, offset))
    ranked = sorted(times.values(), key=np.median)
    return list(zip(ranked[-1], ranked[0]))


def load_log(folder, rounds=5):
    """np.load of 20,000 small arrays from one file, first read | tmpfs"""
    count = 20_000

    def load(path):
        with open(path / "log.npy", "rb") as file:
            for _ in range(count):
                np.load(file)

    with scratch(folder) as tmpfs:
        with open(tmpfs / "log.npy", "wb") as file:
            for step in range(count):
                np.save(file, np.full(16, step, "float32"))
        npyfs.Arena(tmpfs / "arena").close()
        with mounted(tmpfs / "arena") as mount:
            (mount / "log.npy").write_bytes((tmpfs / "log.npy").read_bytes())
        return paired(
            lambda: on_fresh_mount(load, tmpfs / "arena"),
            lambda: seconds(lambda: load(tmpfs)),
            rounds,
        )


TARGETS = {load_twice: 1.4, load_first_stored: 1.1, read_any_offset: 1.3, load_log: 2}
