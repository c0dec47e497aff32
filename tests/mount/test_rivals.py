"""Several drafts of one name: which a process joins, which it sees, and which wins."""

import errno
import os

import numpy as np
import pytest
from numpy.lib.format import open_memmap

from support.arrays import assert_same, npy
from support.files import fails, opened, read, refusal, write, write_all

APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND
A, B, C = np.arange(5.0), np.arange(3000, dtype=">i2"), np.array(True)


@pytest.fixture(params=["missing", "empty"])
def path(request, mnt):
    """A name that holds no array."""
    if request.param == "empty":
        (mnt / "x.npy").touch()
    return mnt / "x.npy"


def test_idle_handle_on_a_new_name_does_not_make_an_append_replace(path, peer):
    with opened(path, os.O_RDWR | os.O_CREAT):
        peer(write, path, npy(A))
        peer(write, path, npy(B), APPEND)
    assert peer(read, path) == npy(A, B)


def test_file_of_mkstemp_is_saved_by_name_and_then_mapped(path, peer):
    with opened(path, os.O_RDWR | os.O_CREAT):
        np.save(path, A)
        mapped = np.load(path, mmap_mode="r+")
        assert_same(np.array(mapped), A)
        mapped += 1
        del mapped
    assert peer(read, path) == npy(A + 1)


def test_append_to_a_new_name_does_not_replace_what_came_meanwhile(mnt, path, arena, peer):
    fd = os.open(path, APPEND)
    arena["x"] = A
    write_all(fd, npy(B))
    with fails(errno.ESTALE):
        os.close(fd)
    assert "replaced" in refusal(mnt, "x.npy")
    assert peer(read, path) == npy(A)


def test_empty_file_that_came_meanwhile_parts_no_appenders(path, peer):
    with opened(path, APPEND) as fd:
        peer(write, path, b"")
        peer(write, path, npy(A), APPEND)
        write_all(fd, npy(B))
    assert peer(read, path) == npy(A, B)


def test_save_is_read_back_although_an_older_mapping_is_open(mnt, path, peer):
    mapped = open_memmap(path, "w+", "<f8", (10_000,))
    np.save(path, B)
    assert read(path) == npy(B)
    del mapped
    assert peer(read, path) == npy(B)
    assert "replaced" in refusal(mnt, "x.npy")


def test_mapping_is_made_again_while_the_last_is_open(path, peer):
    for size in range(10_000, 10_040):
        mapped = open_memmap(path, "w+", "<f8", (size,))
        mapped[:] = size
        assert np.load(path).shape == (size,)
    del mapped
    assert peer(read, path) == npy(np.full(size, float(size)))


def test_later_mapping_wins_whichever_is_released_last(path, peer):
    first = open_memmap(path, "w+", "<f8", (10_000,))
    second = open_memmap(path, "w+", "<f8", (20_000,))
    second[:] = 2
    del second, first
    assert peer(read, path) == npy(np.full(20_000, 2.0))


def test_appenders_share_a_draft_that_was_renamed_onto_a_tensor(mnt, old, peer):
    with opened(mnt / "new", APPEND) as fd:
        os.rename(mnt / "new", mnt / "x.npy")
        write_all(fd, npy(A))
        peer(write, mnt / "x.npy", npy(B), APPEND)
        write_all(fd, npy(C))
    assert peer(read, mnt / "x.npy") == npy(A, B, C)
