"""When written bytes become the tensor, and who sees them until then."""

import contextlib
import errno
import mmap
import os
import tempfile

import numpy as np
import pytest

from support.arrays import npy
from support.files import REPLACE, fails, opened, read, read_all, tree, used, write, write_all
from support.mounts import eventually
from support.processes import sh
from support.users import require_namespaces

ARRAY = np.arange(1, 50_001.0)
NEW = npy(ARRAY)


@pytest.mark.parametrize("commit", [os.fsync, os.fdatasync, lambda fd: os.close(os.dup(fd))])
def test_others_see_the_old_version_until_a_close_or_fsync(mnt, old, peer, commit):
    path = mnt / "x.npy"
    with opened(path, REPLACE) as fd:
        for piece in b"", NEW[:128], NEW[128:5000], NEW[5000:]:
            write_all(fd, piece)
            assert peer(read, path) == old
            assert peer(os.stat, path).st_size == len(old)
        commit(fd)
        assert peer(read, path) == NEW


def test_fsync_of_half_an_array_commits_nothing(mnt, old, peer):
    with opened(mnt / "x.npy", REPLACE) as fd:
        write_all(fd, NEW[:5000])
        os.fsync(fd)
        assert peer(read, mnt / "x.npy") == old
        write_all(fd, NEW[5000:])
    assert peer(read, mnt / "x.npy") == NEW


def test_writing_on_after_a_commit_leaves_that_version_whole(mnt, peer):
    path = mnt / "x.npy"
    with opened(path, REPLACE) as fd:
        write_all(fd, NEW)
        os.fsync(fd)
        reader = peer(os.open, path, os.O_RDONLY)
        os.pwrite(fd, bytes(8), 128)
        assert peer(read, path) == NEW
    assert peer(read_all, reader) == NEW
    assert peer(read, path) == NEW[:128] + bytes(8) + NEW[136:]


def test_one_save_is_one_commit(mnt, old, arena):
    before = arena.version("x")
    np.save(mnt / "x.npy", ARRAY)
    assert arena.version("x") == before + 1


def test_new_name_shows_only_once_complete(mnt, peer):
    path = mnt / "x.npy"
    with opened(path, REPLACE) as fd:
        for piece in NEW[:128], NEW[128:5000], NEW[5000:]:
            write_all(fd, piece)
            assert peer(read, path) is None
            assert peer(os.listdir, mnt.path) == []
    assert peer(tree, mnt.path) == {"x.npy": NEW}


def test_new_name_that_is_never_complete_holds_nothing(mnt, peer, arena):
    with fails(errno.EINVAL):
        write(mnt / "x.npy", NEW[:5000])
    assert read(mnt / "x.npy") is peer(read, mnt / "x.npy") is None
    assert list(arena) == []


def test_writer_sees_its_draft_through_its_handle(mnt, old):
    with opened(mnt / "x.npy", os.O_RDWR | os.O_TRUNC) as fd:
        assert os.fstat(fd).st_size == 0
        write_all(fd, NEW[:5000])
        assert os.fstat(fd).st_size == 5000
        assert read_all(fd) == NEW[:5000]
        write_all(fd, NEW[5000:])


def test_two_savers_of_one_name_do_not_mix(mnt, old, peer, spawn):
    other, other_data = spawn(), npy(-np.arange(30_000))
    path = mnt / "x.npy"
    with opened(path, REPLACE) as fd:
        write_all(fd, NEW[:5000])
        other_fd = other(os.open, path, REPLACE)
        other(write_all, other_fd, other_data[:9000])
        write_all(fd, NEW[5000:])
    assert peer(read, path) == NEW
    other(write_all, other_fd, other_data[9000:])
    other(os.close, other_fd)
    assert peer(read, path) == read(path) == other_data


def test_two_savers_of_one_new_name_do_not_mix(mnt, peer):
    path, other_data = mnt / "x.npy", npy(np.arange(7))
    with opened(path, REPLACE) as fd:
        write_all(fd, NEW[:5000])
        peer(write, path, other_data)
        assert peer(read, path) == other_data
        write_all(fd, NEW[5000:])
    assert peer(read, path) == NEW


def test_two_saves_in_one_process_do_not_mix(mnt, old, peer):
    path, other_data = mnt / "x.npy", npy(np.arange(7))
    with opened(path, REPLACE) as fd:
        write_all(fd, NEW[:5000])
        write(path, other_data)
        assert peer(read, path) == other_data
        write_all(fd, NEW[5000:])
    assert peer(read, path) == NEW


def test_a_process_reads_back_a_header_that_it_closed(mnt, old, peer):
    """open_memmap closes a file that has only its header, and opens it again."""
    path = mnt / "x.npy"
    write(path, NEW[:128], os.O_RDWR | os.O_TRUNC)
    assert peer(read, path) == old
    assert read(path) == NEW[:128]
    write(path, NEW[128:], os.O_RDWR | os.O_APPEND)
    assert peer(read, path) == NEW


def test_header_left_by_a_dead_process_gives_its_space_back(mnt, old, peer):
    before = used(mnt)
    peer(write, mnt / "x.npy", NEW[:128], os.O_RDWR | os.O_TRUNC)
    peer.kill()
    assert read(mnt / "x.npy") == old
    eventually(lambda: used(mnt) == before, "the draft's space")


def test_open_memmap_shows_nothing_until_it_is_flushed(mnt, old, peer):
    mapped = np.lib.format.open_memmap(mnt / "x.npy", "w+", ARRAY.dtype, ARRAY.shape)
    assert peer(read, mnt / "x.npy") == old
    mapped[:] = ARRAY
    assert peer(read, mnt / "x.npy") == old
    mapped.flush()
    assert peer(read, mnt / "x.npy") == NEW


def extend_by_seeking(fd):
    os.pwrite(fd, b"\0", len(NEW) - 1)


def extend_by_truncating(fd):
    os.ftruncate(fd, len(NEW))


@pytest.mark.parametrize("extend", [extend_by_seeking, extend_by_truncating])
@pytest.mark.parametrize("end", ["fsync", "release"])
def test_draft_with_gaps(mnt, old, peer, extend, end):
    path = mnt / "x.npy"
    for _ in range(2):  # Leave used memory behind: gaps must not show it.
        write(mnt / "used.npy", NEW)
    os.unlink(mnt / "used.npy")
    expected = NEW[:1000].ljust(len(NEW), b"\0")
    with opened(path, os.O_RDWR | os.O_TRUNC) as fd:
        write_all(fd, NEW[:1000])
        extend(fd)
        os.close(os.dup(fd))
        assert peer(read, path) == old
        if end == "fsync":
            os.fsync(fd)
            assert peer(read, path) == expected
    assert read(path) == expected
    eventually(lambda: peer(read, path) == expected, "the commit")


def test_filled_gaps_commit_at_a_close(mnt, old, peer):
    with opened(mnt / "x.npy", REPLACE) as fd:
        for start, stop in (0, 128), (9000, None), (5000, 9000), (128, 5000):
            os.pwrite(fd, NEW[start:stop], start)
        os.close(os.dup(fd))
        assert peer(read, mnt / "x.npy") == NEW


def test_mapped_stores_after_the_close_count(mnt, peer):
    with opened(mnt / "x.npy", os.O_RDWR | os.O_CREAT) as fd:
        os.ftruncate(fd, len(NEW))
        mapped = mmap.mmap(fd, 0)
    mapped[:] = NEW
    mapped.close()
    assert read(mnt / "x.npy") == NEW
    eventually(lambda: peer(read, mnt / "x.npy") == NEW, "the commit")


def test_truncate_and_start_again(mnt, old, peer):
    with opened(mnt / "x.npy", REPLACE) as fd:
        write_all(fd, npy(np.arange(10**5))[:70_000])
        os.ftruncate(fd, 0)
        os.pwrite(fd, NEW, 0)
    assert peer(read, mnt / "x.npy") == NEW


@pytest.mark.parametrize("size", [0, 100, 200, 10**6])
def test_truncating_a_tensor_loses_nothing(mnt, old, size):
    sh('truncate -s "$2" "$1"', mnt / "x.npy", size, check=False)
    with contextlib.suppress(OSError):
        os.truncate(mnt / "x.npy", size)
    assert read(mnt / "x.npy") == old


@pytest.mark.parametrize("script", ['touch "$1"', ': > "$1"', '/bin/true > "$1"'])
def test_empty_file_is_listed_and_is_no_tensor(mnt, arena, peer, script):
    path = mnt / "x.npy"
    sh(script, path)
    eventually(lambda: tree(mnt) == {"x.npy": b""}, "the empty file")
    assert os.stat(path).st_size == 0
    assert list(arena) == []
    with opened(path, REPLACE) as fd:
        write_all(fd, NEW[:5000])
        assert peer(sh_status, 'test -s "$1"', path) == 1
        write_all(fd, NEW[5000:])
    assert peer(sh_status, 'test -s "$1"', path) == 0
    assert list(arena) == ["x"]
    assert mnt.errors() == ""


def sh_status(script, *args):
    return sh(script, *args, check=False).returncode


def test_empty_file_gives_way_to_the_library(mnt, arena):
    sh('touch "$1"', mnt / "x.npy")
    arena["x"] = ARRAY
    assert os.listdir(mnt) == ["x.npy"]
    assert read(mnt / "x.npy") == NEW


def test_mktemp_then_cat_then_mv(mnt, old, tmp_path):
    write(tmp_path / "new.npy", NEW)
    sh('t=$(mktemp -p "$1") && cat "$2" > "$t" && mv "$t" "$1/x.npy"', mnt, tmp_path / "new.npy")
    assert tree(mnt) == {"x.npy": NEW}


def test_anonymous_temporary_file(mnt, arena):
    with tempfile.TemporaryFile(dir=mnt) as file:
        np.save(file, ARRAY)
        file.seek(0)
        assert file.read() == NEW
    assert os.listdir(mnt) == list(arena) == []


def test_exclusive_creation(mnt, old):
    with fails(errno.EEXIST):
        os.open(mnt / "x.npy", REPLACE | os.O_EXCL)
    assert read(mnt / "x.npy") == old


def test_unlinked_draft_does_not_come_back(mnt, old, peer):
    with opened(mnt / "x.npy", REPLACE) as fd:
        write_all(fd, NEW[:5000])
        os.unlink(mnt / "x.npy")
        write_all(fd, NEW[5000:])
    assert tree(mnt) == peer(tree, mnt.path) == {}


def test_folder_with_a_draft_is_not_empty(mnt, peer):
    os.mkdir(mnt / "d")
    with opened(mnt / "d/x.npy", REPLACE) as fd:
        with fails(errno.ENOTEMPTY):
            peer(os.rmdir, mnt / "d")
        write_all(fd, NEW)
    assert peer(tree, mnt.path) == {"d/x.npy": NEW}


def test_clients_in_a_pid_namespace(mnt, old, tmp_path):
    require_namespaces()
    write(tmp_path / "new.npy", NEW)
    script = 'head -c 500 "$1" > "$2" && exit 1; cat "$1" > "$2" && cmp "$1" "$2"'
    command = 'unshare --pid --fork bash -c "$1" bash "$2" "$3" 2> /dev/null'
    sh(command, script, tmp_path / "new.npy", mnt / "x.npy")
    assert read(mnt / "x.npy") == NEW
