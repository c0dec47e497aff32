"""Partial updates, appends and concatenated arrays."""

import contextlib
import errno
import os
import struct

import numpy as np
import pytest

from support.arrays import assert_same, header, npy
from support.files import (
    REPLACE,
    fails,
    opened,
    read,
    read_all,
    refusal,
    tree,
    used,
    write,
    write_all,
)
from support.mounts import eventually
from support.processes import sh

APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND
A, B, C = np.arange(5.0), np.arange(3000, dtype=">i2").reshape(30, 100).T, np.array(True)


def patched(data, offset, piece):
    return data[:offset] + piece + data[offset + len(piece) :]


def test_update_makes_a_new_version(mnt, old, peer, arena):
    before, view = arena.version("x"), arena["x"]
    with open(mnt / "x.npy", "r+b", buffering=0) as file:
        file.seek(132)
        file.write(b"abcd")
        assert peer(read, mnt / "x.npy") == old
        assert read_all(file.fileno()) == patched(old, 132, b"abcd")
    assert peer(read, mnt / "x.npy") == patched(old, 132, b"abcd")
    assert arena.version("x") > before
    assert npy(view) == old


def test_dd_without_truncation(mnt, old):
    sh('printf abcd | dd of="$1" bs=4 seek=40 conv=notrunc status=none', mnt / "x.npy")
    assert read(mnt / "x.npy") == patched(old, 160, b"abcd")


def test_dd_that_truncates_after_the_header(mnt, old):
    sh('head -c 4000 /dev/zero | dd of="$1" bs=128 seek=1 status=none', mnt / "x.npy")
    assert read(mnt / "x.npy") == old[:128] + bytes(4000)
    assert mnt.errors() == ""


@pytest.mark.parametrize("flush", [True, False], ids=["flushed", "dropped"])
def test_mapped_update(mnt, old, peer, flush):
    expected = patched(old, 128 + 4 * 999, struct.pack("<i", -1))
    mapped = np.load(mnt / "x.npy", mmap_mode="r+")
    mapped[999] = -1
    assert peer(read, mnt / "x.npy") == old
    if flush:
        mapped.flush()
        assert peer(read, mnt / "x.npy") == expected
    del mapped
    assert read(mnt / "x.npy") == expected
    eventually(lambda: peer(read, mnt / "x.npy") == expected, "the commit")


def test_every_flush_of_a_mapping_is_a_version(mnt, old, peer):
    mapped = np.load(mnt / "x.npy", mmap_mode="r+")
    for number in range(5):
        mapped[:] = number
        mapped.flush()
        assert peer(read, mnt / "x.npy") == npy(np.full(1000, number, "<i4"))


def test_handle_that_wrote_nothing_commits_nothing(mnt, old, peer, arena):
    with opened(mnt / "x.npy", os.O_RDWR) as fd:
        assert read_all(fd) == old
        peer(np.save, mnt / "x.npy", A)
        version = arena.version("x")
        os.fsync(fd)
        assert read_all(fd) == old
    assert np.load(mnt / "x.npy", mmap_mode="r+").sum() == A.sum()
    assert peer(read, mnt / "x.npy") == npy(A)
    assert arena.version("x") == version
    assert mnt.errors() == ""


def test_writers_share_one_draft(mnt, old, peer):
    theirs = peer(os.open, mnt / "x.npy", os.O_RDWR)
    with opened(mnt / "x.npy", os.O_RDWR) as ours:
        peer(os.pwrite, theirs, b"aaaa", 128)
        os.pwrite(ours, b"bbbb", 132)
        assert os.pread(ours, 8, 128) == b"aaaabbbb"
        peer(os.close, theirs)
        os.pwrite(ours, b"cccc", 136)
    assert peer(read, mnt / "x.npy") == patched(old, 128, b"aaaabbbbcccc")


def fill_by_mapping(path, rows):
    for row in rows:
        mapped = np.load(path, mmap_mode="r+")
        mapped[row] = row + 1
        mapped.flush()


def fill_by_writing(path, rows):
    for row in rows:
        with opened(path, os.O_RDWR) as fd:
            os.pwrite(fd, np.full(300, row + 1, "<i4").tobytes(), 128 + 1200 * row)


@pytest.mark.parametrize("fill", [fill_by_mapping, fill_by_writing])
@pytest.mark.parametrize("creator", ["done", "mapped"])
def test_workers_that_fill_disjoint_rows_all_count(mnt, spawn, fill, creator):
    workers, path = [spawn() for _ in range(4)], mnt / "x.npy"
    mapped = np.lib.format.open_memmap(path, "w+", "<i4", (80, 300))
    mapped.flush()
    if creator == "done":
        del mapped
    for number, worker in enumerate(workers):
        worker.start(fill, path, range(number, 80, len(workers)))
    for worker in workers:
        worker.result()
    mapped = None
    expected = np.repeat(np.arange(1, 81, dtype="<i4"), 300).reshape(80, 300)
    assert_same(workers[0](np.load, path), expected)
    assert mnt.errors() == ""


def test_killed_updater_commits_what_it_left(mnt, old, peer):
    peer(os.pwrite, peer(os.open, mnt / "x.npy", os.O_RDWR), b"abcd", 128)
    peer.kill()
    eventually(lambda: read(mnt / "x.npy") == patched(old, 128, b"abcd"), "the commit")


@pytest.mark.parametrize("through", ["mount", "library"])
def test_update_of_a_replaced_tensor_is_stale(mnt, old, peer, arena, through):
    with fails(errno.ESTALE), opened(mnt / "x.npy", os.O_RDWR) as fd:
        os.pwrite(fd, b"abcd", 128)
        if through == "mount":
            peer(np.save, mnt / "x.npy", A)
        else:
            arena["x"] = A
        os.fsync(fd)
    assert refusal(mnt, "x.npy")
    assert read(mnt / "x.npy") == peer(read, mnt / "x.npy") == npy(A)


def test_later_update_does_not_join_a_stale_draft(mnt, old, peer, arena):
    stale = peer(os.open, mnt / "x.npy", os.O_RDWR)
    peer(os.pwrite, stale, b"abcd", 128)
    arena["x"] = A
    with opened(mnt / "x.npy", os.O_RDWR) as fd:
        os.pwrite(fd, b"12345678", 136)
    peer.kill()
    assert read(mnt / "x.npy") == patched(npy(A), 136, b"12345678")


def test_update_that_spoils_the_header_loses_nothing(mnt, old, peer):
    with fails(errno.EINVAL):
        write(mnt / "x.npy", b"hello there", os.O_WRONLY)
    assert peer(read, mnt / "x.npy") == old


def test_update_of_the_header_reshapes(mnt, old, peer):
    array = np.arange(1000, dtype="<i4").reshape(10, 100)
    write(mnt / "x.npy", npy(array)[:128], os.O_RDWR)
    assert peer(read, mnt / "x.npy") == npy(array)


@pytest.mark.parametrize("length", [80, 96, 128, 4096])
def test_appender_that_rewrites_the_header_in_place(mnt, peer, length):
    """As cnpy does, whose headers are padded to 16 bytes."""
    path = mnt / "x.npy"
    expected = header("<i2", (1, 4), length) + b"row 0..."
    write(path, expected)
    for rows in range(2, 12):
        assert peer(read, path) == expected
        row = f"row {rows:<4}".encode()
        with opened(path, os.O_RDWR) as fd:
            os.pwrite(fd, header("<i2", (rows, 4), length), 0)
            os.pwrite(fd, row, os.lseek(fd, 0, os.SEEK_END))
        expected = header("<i2", (rows, 4), length) + expected[length:] + row
    assert peer(read, path) == expected
    assert mnt.errors() == ""


def test_appender_that_writes_data_before_the_header(mnt, old, peer):
    longer = npy(np.arange(1500, dtype="<i4"))
    with opened(mnt / "x.npy", os.O_RDWR) as fd:
        os.pwrite(fd, longer[len(old) :], len(old))
        os.close(os.dup(fd))
        assert peer(read, mnt / "x.npy") == old
        os.pwrite(fd, longer[:128], 0)
    assert peer(read, mnt / "x.npy") == longer
    assert mnt.errors() == ""


def test_npy_append_array_grows_a_short_header(mnt, peer):
    appender = pytest.importorskip("npy_append_array")
    write(mnt / "x.npy", header("<f8", (5,), 80) + A.tobytes())
    appender.ensure_appendable(mnt / "x.npy", inplace=True)
    with appender.NpyAppendArray(mnt / "x.npy") as file:
        file.append(A)
    assert_same(peer(np.load, mnt / "x.npy"), np.concatenate([A, A]))


def test_concatenated_arrays_stay_one_file(mnt, arena, tmp_path):
    for name, array in zip("abc", (A, B, C)):
        np.save(tmp_path / name, array)
    sh('cat "$1"/[abc].npy > "$2"', tmp_path, mnt / "x.npy")
    assert tree(mnt) == {"x.npy": npy(A, B, C)}
    assert os.stat(mnt / "x.npy").st_size == len(npy(A, B, C))
    assert_same(np.load(mnt / "x.npy", mmap_mode="r"), A)
    assert sorted(arena) == ["x/0", "x/1", "x/2"]
    assert [npy(arena[f"x/{number}"]) for number in range(3)] == [npy(A), npy(B), npy(C)]


@pytest.mark.parametrize("shell", ["bash", "dash", "zsh"])
def test_shell_appends(mnt, tmp_path, shell):
    np.save(tmp_path / "b.npy", B)
    for count in 1, 2, 3:
        sh('cat "$1" >> "$2"', tmp_path / "b.npy", mnt / "x.npy", shell=shell)
        assert tree(mnt) == {"x.npy": npy(B) * count}


def test_np_save_appends(mnt, old, peer):
    for array in A, B, C:
        with open(mnt / "x.npy", "ab") as file:
            np.save(file, array)
    assert peer(read, mnt / "x.npy") == old + npy(A, B, C)


def append_many(path, data, count):
    for _ in range(count):
        write(path, data, APPEND)


def test_appends_of_several_processes_all_count(mnt, spawn):
    records = [npy(np.full(4, number)) for number in range(3)]
    write(mnt / "x.npy", npy(A))
    workers = [spawn() for _ in records]
    for worker, record in zip(workers, records):
        worker.start(append_many, mnt / "x.npy", record, 40)
    for worker in workers:
        worker.result()
    data = read(mnt / "x.npy")
    assert [data.count(record) for record in records] == [40, 40, 40]
    assert len(data) == len(npy(A)) + 40 * len(b"".join(records))


def test_cut_off_append_keeps_what_was_there(mnt, old, peer):
    with fails(errno.EINVAL):
        write(mnt / "x.npy", npy(B)[:1000], APPEND)
    assert peer(read, mnt / "x.npy") == old
    write(mnt / "x.npy", npy(A), APPEND)
    assert peer(read, mnt / "x.npy") == old + npy(A)


def test_appending_costs_what_is_appended(mount):
    mnt = mount("-o", "size=10M")
    large = npy(np.ones(2**20))
    write(mnt / "x.npy", large)
    with opened(mnt / "x.npy") as reader:  # With this open, a copy would not fit.
        append_many(mnt / "x.npy", npy(A), 20)
        assert used(mnt) < len(large) + 2**20
        assert read_all(reader) == large
    assert read(mnt / "x.npy") == large + npy(A) * 20


def test_update_of_one_concatenated_array(mnt, peer):
    data = npy(A, B, C)
    write(mnt / "x.npy", data)
    with opened(mnt / "x.npy", os.O_RDWR) as fd:
        os.pwrite(fd, b"ab", len(npy(A)) + 200)
    assert peer(read, mnt / "x.npy") == patched(data, len(npy(A)) + 200, b"ab")


def test_truncating_drops_concatenated_arrays(mnt, arena):
    write(mnt / "x.npy", npy(A, B, C))
    sh('truncate -s "$2" "$1"', mnt / "x.npy", len(npy(A, B)))
    assert read(mnt / "x.npy") == npy(A, B)
    assert sorted(arena) == ["x/0", "x/1"]


def test_save_replaces_all_concatenated_arrays(mnt, arena):
    with opened(mnt / "x.npy", APPEND) as fd:
        write_all(fd, npy(A, B, C))
    np.save(mnt / "x.npy", B)
    assert tree(mnt) == {"x.npy": npy(B)}
    assert list(arena) == ["x"]


def test_append_to_a_replaced_tensor_is_stale(mnt, old, peer, arena):
    with fails(errno.ESTALE), opened(mnt / "x.npy", APPEND) as fd:
        arena["x"] = A
        write_all(fd, npy(B))
    assert peer(read, mnt / "x.npy") == npy(A)


def test_update_outlasts_what_leaves_the_content_alone(mnt, old, peer):
    with opened(mnt / "x.npy", os.O_RDWR) as fd:
        os.pwrite(fd, b"abcd", 128)
        peer(os.chmod, mnt / "x.npy", 0o600)
        peer(os.utime, mnt / "x.npy")
        peer(os.mkdir, mnt / ".snapshots/s")
        peer(os.rename, mnt / "x.npy", mnt / "y.npy")
    assert peer(tree, mnt.path) == {"y.npy": patched(old, 128, b"abcd")}
    assert peer(os.stat, mnt / "y.npy").st_mode & 0o777 == 0o600
    assert tree(mnt / ".snapshots/s") == {"x.npy": old}


def test_refusal_of_one_writer_does_not_cost_another_its_bytes(mnt, old, peer):
    with opened(mnt / "x.npy", os.O_RDWR) as fd:
        os.pwrite(fd, b"abcd", 128)
        with fails(errno.EINVAL):
            peer(write, mnt / "x.npy", b"this is no array", os.O_WRONLY)
    assert peer(read, mnt / "x.npy") == patched(old, 128, b"abcd")


def test_cut_off_append_does_not_cost_an_updater_its_bytes_in_silence(mnt, old, peer):
    fd = os.open(mnt / "x.npy", os.O_RDWR)
    os.pwrite(fd, b"abcd", 128)
    with fails(errno.EINVAL):
        peer(write, mnt / "x.npy", npy(B)[:1000], APPEND)
    try:
        os.fsync(fd)
    except OSError:
        expected = old
    else:
        expected = patched(old, 128, b"abcd")
    with contextlib.suppress(OSError):
        os.close(fd)
    assert peer(read, mnt / "x.npy") == expected


def test_append_while_the_saver_still_has_the_file_open(mnt, peer):
    with opened(mnt / "x.npy", REPLACE) as fd:
        write_all(fd, npy(A))
        os.fsync(fd)
        peer(write, mnt / "x.npy", npy(B), APPEND)
    assert read(mnt / "x.npy") == peer(read, mnt / "x.npy") == npy(A, B)
