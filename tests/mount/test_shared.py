"""Shared tensors: a job's own memory, seen and filled through the mount."""

import contextlib
import errno
import os
import time

import numpy as np
import pytest

from support.arrays import assert_same, npy
from support.files import REPLACE, fails, opened, read, read_all, refusal, write, write_all
from support.processes import sh

VALUES = np.arange(24, dtype="<f4").reshape(8, 3)


@pytest.fixture
def memory(arena):
    shared = arena.share("inputs/x", (8, 3), "float32")
    shared[:] = -1
    return shared


@pytest.fixture
def path(mnt, memory):
    return mnt / "inputs/x.npy"


def test_reads_show_the_memory_as_it_is_now(memory, path):
    with opened(path) as fd:
        for number in range(4):
            memory[:] = number
            assert read(path) == read_all(fd) == npy(memory)


def test_each_mapping_starts_from_the_present_memory(memory, path):
    for number in range(4):
        memory[:] = number
        assert (np.load(path, mmap_mode="r") == number).all()


def test_mtime_is_always_now(path):
    for _ in range(3):
        time.sleep(0.02)
        before = time.time_ns()
        assert os.stat(path).st_mtime_ns >= before - 10**7


@pytest.mark.parametrize(
    "array", [VALUES, np.asfortranarray(VALUES), VALUES.astype(">f4")], ids=["c", "fortran", "big"]
)
@pytest.mark.parametrize("script", ['cat "$1" > "$2"', 'cp "$1" "$2.tmp" && mv "$2.tmp" "$2"'])
def test_saving_fills_the_same_memory(arena, memory, path, tmp_path, array, script):
    np.save(tmp_path / "x.npy", array)
    seen = arena.version("inputs/x")
    sh(script, tmp_path / "x.npy", path)
    assert arena.wait("inputs/x", after=seen, timeout=5) > seen
    assert_same(memory, VALUES)
    memory += 1
    assert read(path) == npy(VALUES + 1)
    assert os.listdir(path.parent) == ["x.npy"]


def test_memory_is_filled_only_once_complete(memory, path):
    with opened(path, REPLACE) as fd:
        write_all(fd, npy(VALUES)[:-4])
        assert (memory == -1).all()
        write_all(fd, npy(VALUES)[-4:])
    assert_same(memory, VALUES)


def test_cut_off_stream_leaves_the_memory(memory, path):
    with fails(errno.EINVAL):
        write(path, npy(VALUES)[:-4])
    assert (memory == -1).all()


@pytest.mark.parametrize(
    ("array", "found", "expected"),
    [(VALUES.reshape(4, 6), "4,6", "8,3"), (VALUES.astype("<i4"), "int32", "float32")],
    ids=["shape", "type"],
)
def test_mismatch_is_refused_with_both_named(mnt, memory, path, array, found, expected):
    with fails(errno.EINVAL), opened(path, REPLACE) as fd:
        os.write(fd, npy(array)[:128])
        pytest.fail("the header was accepted")
    line = refusal(mnt, "inputs/x.npy").replace(" ", "")
    assert found in line and expected in line
    np.save(mnt / "other.npy", array)
    with fails(errno.EINVAL):
        os.rename(mnt / "other.npy", path)
    assert read(mnt / "other.npy") == npy(array)
    assert (memory == -1).all()


def test_float32_is_rounded_into_a_widened_float(mnt, arena):
    memory = arena.share("w", (3,), "bfloat16")
    np.save(mnt / "w.npy", np.array([1, 1 + 2**-8, 1 + 3 * 2**-8], "<f4"))
    assert memory.tobytes() == bytes.fromhex("803f 803f 823f")
    assert np.load(mnt / "w.npy").tolist() == [1, 1, 1 + 2**-6]


def test_partial_update_stores_only_what_it_wrote(memory, path):
    with opened(path, os.O_RDWR) as fd:
        os.pwrite(fd, np.float32(5).tobytes(), 128 + 4)
        memory[:] = 2
    assert memory.ravel().tolist() == [2, 5] + [2] * 22


def test_mapped_update_stores_only_what_it_changed(memory, path):
    mapped = np.load(path, mmap_mode="r+")
    mapped[0, 1] = 5
    memory[:] = 2
    mapped.flush()
    assert memory.ravel().tolist() == [2, 5] + [2] * 22


def test_snapshot_copies_it(mnt, memory):
    memory[:] = VALUES
    os.mkdir(mnt / ".snapshots/s")
    memory[:] = 0
    assert read(mnt / ".snapshots/s/inputs/x.npy") == npy(VALUES)


def hold(arena_path, held=[]):  # noqa: B006 (it keeps the tensor alive)
    import npyfs

    held.append(npyfs.Arena(arena_path).share("x", (8, 3), "float32"))
    held[0][:] = VALUES


def test_unlink_is_busy_while_a_job_holds_it(mnt, arena_path, peer):
    peer(hold, arena_path)
    with fails(errno.EBUSY):
        os.unlink(mnt / "x.npy")
    peer.kill()
    with opened(mnt / "x.npy") as viewer:
        os.unlink(mnt / "x.npy")
        assert read_all(viewer) == npy(VALUES)
    assert os.listdir(mnt) == []


def test_killed_daemon_does_not_disturb_the_job(mnt, arena, memory, path):
    arena["w"] = VALUES
    view = arena["w"]
    fd = os.open(path, REPLACE)
    write_all(fd, npy(VALUES)[:-4])
    mnt.kill()
    with contextlib.suppress(OSError):
        os.close(fd)
    arena["w"] = -VALUES
    assert (memory == -1).all()
    assert_same(view, VALUES)
    assert_same(arena["w"], -VALUES)
