"""Files of an arena against files of tmpfs."""

import os
import subprocess

import numpy as np
from pairs import MIB, mounted, on_fresh_mount, paired, scratch, seconds, timed_pairs

import npyfs


def large_array():
    return np.random.default_rng(0).random(256 * MIB // 4, "float32")


def against_tmpfs(folder, prepare, work, rounds):
    """`prepare(path)` runs before each `work(path)`, with a folder of either kind."""

    def once(path):
        prepare(path)
        return seconds(lambda: work(path))

    with scratch(folder) as tmpfs, mounted() as mount:
        return paired(lambda: once(mount), lambda: once(tmpfs), rounds)


def repeated(folder, work, rounds, array):
    """For work on x.npy that has been done twice before."""

    def prepare(path):
        if not (path / "x.npy").exists():
            np.save(path / "x.npy", array)
            work(path)
            work(path)

    return against_tmpfs(folder, prepare, work, rounds)


def save_over(folder, rounds=15):
    """np.save, 256 MiB, over an existing name | tmpfs"""
    array = large_array()
    return repeated(folder, lambda path: np.save(path / "x.npy", array), rounds, array)


def save_cold(folder, rounds=11):
    """The same into a new, cold arena | a new tmpfs file"""
    array = large_array()

    def save(path):
        np.save(path / "x.npy", array)

    def peer():
        with scratch(folder) as tmpfs:
            return seconds(lambda: save(tmpfs))

    return paired(lambda: on_fresh_mount(save), peer, rounds)


def load_first(folder, rounds=15):
    """np.load, 256 MiB, a version's first read | tmpfs"""
    array = large_array()
    return against_tmpfs(
        folder,
        lambda path: np.save(path / "x.npy", array),
        lambda path: np.load(path / "x.npy"),
        rounds,
    )


def load_second(folder, rounds=9):
    """The same, its second read | tmpfs"""
    array = large_array()

    def prepare(path):
        np.save(path / "x.npy", array)
        np.load(path / "x.npy")

    return against_tmpfs(folder, prepare, lambda path: np.load(path / "x.npy"), rounds)


def load_again(folder, rounds=21):
    """The same, read again after that | tmpfs"""
    return repeated(folder, lambda path: np.load(path / "x.npy"), rounds, large_array())


def sum_mapped(folder, rounds=21):
    """The same, summed through mmap | tmpfs"""
    return repeated(folder, lambda path: np.load(path / "x.npy", "r").sum(), rounds, large_array())


def copy_out(folder, rounds=11):
    """cp of 256 MiB out of the mount, first read | tmpfs"""
    array = large_array()
    with scratch(folder) as out:

        def prepare(path):
            (out / "x.npy").unlink(missing_ok=True)
            np.save(path / "x.npy", array)

        def copy(path):
            subprocess.run(["cp", path / "x.npy", out], check=True)

        return against_tmpfs(folder, prepare, copy, rounds)


def save_500(path):
    array = np.arange(1024, dtype="float32")
    for i in range(500):
        np.save(f"{path}/{i}.npy", array)


def load_small(folder, rounds=15):
    """500 np.load of 4 KiB, first reads | tmpfs"""
    return against_tmpfs(
        folder, save_500, lambda path: [np.load(f"{path}/{i}.npy") for i in range(500)], rounds
    )


def save_small(folder, rounds=15):
    """500 np.save of 4 KiB | tmpfs"""
    return against_tmpfs(folder, lambda path: None, save_500, rounds)


def empty_request(folder, rounds=15):
    """1,000 requests that the daemon answers with no work (isatty) | tmpfs"""

    def ask(path):
        with open(path / "x.npy", "rb") as file:
            for _ in range(1000):
                os.isatty(file.fileno())

    return repeated(folder, ask, rounds, np.zeros(1))


def list_long(folder, rounds=7):
    """ls -l of 100,000 tensors | tmpfs"""
    names = [f"layer{i}.weight" for i in range(100_000)]
    array = np.zeros(4, "float32")

    def ls(path):
        subprocess.run(["ls", "-l", path], check=True, stdout=subprocess.DEVNULL)

    with scratch(folder) as tmpfs, scratch(folder) as path:
        for name in names:
            np.save(os.path.join(tmpfs, f"{name}.npy"), array)
        with npyfs.Arena(path / "arena") as arena:
            arena.update(dict.fromkeys(names, array))
        with mounted(path / "arena") as mount:
            return timed_pairs(lambda: ls(mount), lambda: ls(tmpfs), rounds)


TARGETS = {
    save_over: 0.5,
    save_cold: 1.3,
    load_first: 1.1,
    load_second: 1.0,
    load_again: 1.0,
    sum_mapped: 1.0,
    copy_out: 1.3,
    load_small: 3,
    save_small: 5,
    empty_request: None,
    list_long: 3,
}
