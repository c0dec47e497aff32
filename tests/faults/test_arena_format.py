"""Arenas outlive the program that wrote them, and older programs leave newer ones alone.

format-1.tar.gz was written by npyfs 1.0.0 and is never made again: every later version must find
in it what is expected here. Its last commits are still in the catalog's log.
"""

import errno
import os
import stat
import subprocess
from pathlib import Path

import numpy as np
import pytest

import npyfs
from support.arrays import assert_same, header, npy

LONG_NAME = "long/" + "n" * 300
UNCHANGED = {
    LONG_NAME: np.int8(-3),
    "log/0": np.arange(3, dtype="<i4"),
    "log/1": np.ones((2, 2), "<f4"),
    "run/empty": np.zeros((0, 3), "<f2"),
    "run/fortran": np.asfortranarray(np.arange(6, dtype=">i2").reshape(2, 3)),
    "run/half": np.array([1, 2, -1], "<f4"),
    "run/records": np.array([(1, b"ab")], [("a", "<u2"), ("b", "S3")]),
    "short": np.array([5, 6], "u1"),
}
IN_SNAPSHOT = {
    **UNCHANGED,
    "gone": np.array([True, False]),
    "inputs/x": np.array([1, 2, 3], "<f4"),
    "run/w": np.arange(20_000, dtype="<i4") % 7,
}
PRESENT = {
    **UNCHANGED,
    "inputs/x": np.array([4, 5, 6], "<f4"),
    "log/2": np.float64(0.5),
    "run/w": np.arange(20_000, dtype="<i4") % 5,
}


@pytest.fixture
def path(shm):
    archive = Path(__file__).with_name("format-1.tar.gz")
    subprocess.run(["tar", "--no-same-owner", "-xzf", archive, "-C", shm], check=True)
    return shm / "arena"


def assert_holds(store, expected):
    assert sorted(store) == sorted(expected)
    for name, array in expected.items():
        assert_same(store[name], np.asarray(array))


def test_format_1_reads_and_takes_changes(cli, path):
    cli("check", path)
    with npyfs.Arena(path, create=False) as arena:
        assert_holds(arena, PRESENT)
        assert arena.snapshots() == ["then"]
        assert_holds(arena.open_snapshot("then"), IN_SNAPSHOT)
        assert arena.tensor("run/half").dtype == "bfloat16"
        assert arena.usage().capacity == 64 << 20

        shared = arena.share("inputs/x", (3,), "float32")
        before = arena.version()
        assert arena.update({"inputs/x": np.full(3, 7, "f4"), "new": np.arange(3)}) == before + 1
        assert list(shared) == [7, 7, 7]
        arena.drop_snapshot("then")
    cli("check", path)


def test_format_1_mounts(mount, path):
    mnt = mount("--arena", path)
    assert (mnt / "log.npy").read_bytes() == npy(*(PRESENT[f"log/{i}"] for i in range(3)))
    assert (mnt / "short.npy").read_bytes() == header("|u1", (2,), 80) + b"\5\6"
    status = (mnt / "short.npy").stat()
    assert (stat.S_IMODE(status.st_mode), status.st_mtime_ns) == (0o640, 10**18)
    assert (mnt / "waiting").read_bytes() == b""
    assert os.listdir(mnt / "folder") == []


def test_a_newer_format_is_refused_untouched(path):
    def everything():
        return {file: (file.read_bytes(), file.stat().st_ctime_ns) for file in path.iterdir()}

    (path / "npyfs-arena").write_text("format 2\nand more\n")
    before = everything()
    with pytest.raises(OSError, match="format 2, expected at most 1") as refusal:
        npyfs.Arena(path, size=1 << 20)
    assert refusal.value.errno == errno.EPROTONOSUPPORT
    assert everything() == before
