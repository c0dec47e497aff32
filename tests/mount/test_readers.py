"""Reading: every common reader, and one whole version for each open file."""

import errno
import mmap
import os
import shutil

import numpy as np
import pytest

from support.arrays import assert_same, npy
from support.files import fails, opened, read, read_all, tree
from support.processes import require_tools, sh

SAMPLE = np.arange(300_000, dtype="<f4").reshape(500, 600)


@pytest.fixture
def path(mnt, peer):
    peer(np.save, mnt / "x.npy", SAMPLE)
    return mnt / "x.npy"


@pytest.mark.parametrize("mode", [None, "r", "r+", "c"])
@pytest.mark.parametrize(
    "array",
    [SAMPLE, SAMPLE.T, np.arange(3), np.array(1.5)],
    ids=["c", "fortran", "small", "scalar"],
)
def test_np_load(mnt, peer, mode, array):
    peer(np.save, mnt / "x.npy", array)
    for _ in range(3):  # A first read and later ones may take different paths.
        assert_same(np.load(mnt / "x.npy", mmap_mode=mode), array)


def test_private_mapping_changes_nothing(path, peer):
    mapped = np.load(path, mmap_mode="c")
    mapped[:] = -1
    assert (mapped == -1).all()
    del mapped
    assert read(path) == peer(read, path) == npy(SAMPLE)


@pytest.mark.parametrize(
    "command",
    [
        'cp "$1" "$2"',
        'cp -a "$1" "$2"',
        'cp --sparse=always "$1" "$2"',
        'cat "$1" > "$2"',
        'cat < "$1" | cat > "$2"',
        'dd if="$1" of="$2" bs=1000 status=none',
        'rsync -a "$1" "$2"',
        'curl -sS -o "$2" "file://$1"',
        'tar -C "${1%/*}" -c x.npy | tar -xO > "$2"',
        'mv "$1" "$2"',
    ],
    ids=lambda command: "".join(word for word in command.split() if "$" not in word),
)
def test_tool(path, tmp_path, command):
    require_tools(command.split()[0])
    sh(command, path, tmp_path / "out.npy")
    assert read(tmp_path / "out.npy") == npy(SAMPLE)


def test_sendfile(path, tmp_path):
    shutil.copy2(path, tmp_path)
    assert tree(tmp_path) == {"x.npy": npy(SAMPLE)}


def test_np_load_of_redirected_input(path):
    code = "import sys, numpy; print(numpy.load(sys.stdin.buffer)[-1, -1])"
    assert float(sh('"$PYTHON" -c "$2" < "$1"', path, code).stdout) == SAMPLE[-1, -1]


def test_ls(path):
    fields = sh('ls -l "$1"', path.parent).stdout.splitlines()[1].split()
    assert (fields[0][0], fields[4], fields[-1]) == ("-", "1200128", "x.npy")


def test_copy_within_the_mount(path, mnt, peer):
    sh('cp "$1" "$2"', path, mnt / "y.npy")
    assert peer(tree, mnt.path) == {"x.npy": npy(SAMPLE), "y.npy": npy(SAMPLE)}


def test_any_range(path):
    data = npy(SAMPLE)
    with opened(path) as fd:
        for offset in 0, 1, 127, 128, 129, 4095, 2**20 - 1, len(data) - 1, len(data), 2**40:
            for size in 1, 3, 128, 4097, 2**21:
                assert os.pread(fd, size, offset) == data[offset : offset + size]
        assert os.lseek(fd, 0, os.SEEK_END) == len(data)
        assert os.lseek(fd, 5, os.SEEK_DATA) == 5
        assert os.lseek(fd, 5, os.SEEK_HOLE) == len(data)


def save_smaller(path):
    np.save(path, np.arange(3))


def save_same_size(path):
    np.save(path, -SAMPLE)


def update_in_place(path):
    mapped = np.load(path, mmap_mode="r+")
    mapped[:] = -1
    mapped.flush()


def rename_over(path):
    np.save(path.with_name("other.npy"), np.arange(3))
    os.rename(path.with_name("other.npy"), path)


def put_by_library(path):
    import npyfs

    npyfs.Arena(path.parent)["x"] = -SAMPLE


@pytest.mark.parametrize("earlier_reads", [0, 2])
@pytest.mark.parametrize(
    "change",
    [save_smaller, save_same_size, update_in_place, rename_over, os.unlink, put_by_library],
)
def test_open_file_keeps_its_version(path, peer, change, earlier_reads):
    data = npy(SAMPLE)
    for _ in range(earlier_reads):
        read(path)
    with opened(path) as fd, mmap.mmap(fd, 0, access=mmap.ACCESS_READ) as mapped:
        peer(change, path)
        for number in range(3):  # These would take the old version's memory if it were free.
            peer(np.save, path.with_name(f"filler{number}.npy"), SAMPLE + 1)
        assert read(path) != data
        assert os.fstat(fd).st_size == len(data)
        assert read_all(fd) == data
        assert mapped[:] == data


def test_reader_keeps_its_version_when_its_own_process_saves(path):
    mapped = np.load(path, mmap_mode="r")
    np.save(path, mapped[::-1] + 1)
    assert_same(mapped, SAMPLE)
    assert_same(np.load(path), SAMPLE[::-1] + 1)


def test_open_sees_a_commit_through_the_mount(mnt, peer):
    for number in range(100):
        array = np.full(1 + number % 3, number)
        peer(np.save, mnt / "x.npy", array)
        assert os.stat(mnt / "x.npy").st_size == len(npy(array))
        for _ in range(1 + number % 4):
            assert read(mnt / "x.npy") == npy(array)


def test_open_sees_a_commit_through_the_library(mnt, arena):
    for number in range(100):
        array = np.full(1 + number % 3, number)
        arena["a/x"] = array
        for _ in range(1 + number % 4):
            assert read(mnt / "a/x.npy") == npy(array)
        if number % 5 == 0:
            del arena["a/x"]
            assert read(mnt / "a/x.npy") is None


def test_open_sees_a_commit_through_another_mount(mnt, mount, arena_path):
    other = mount("--arena", arena_path)
    for number in range(50):
        array = np.full(1 + number % 3, number)
        writer, reader = (mnt, other) if number % 4 < 2 else (other, mnt)
        np.save(writer / "x.npy", array)
        assert read(reader / "x.npy") == read(writer / "x.npy") == npy(array)


def test_snapshot_keeps_the_three_opens_of_a_mapped_load_together(path, mnt, peer):
    os.mkdir(mnt / ".snapshots/s")
    frozen = mnt / ".snapshots/s/x.npy"
    with open(frozen, "rb") as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    peer(save_smaller, path)
    assert_same(np.memmap(frozen, dtype, "r", offset=128, shape=shape), SAMPLE)


def test_missing_names(path, mnt):
    for name in "y.npy", "x", "x.npy.npy", "a/x.npy":
        with fails(errno.ENOENT):
            os.stat(mnt / name)
    with fails(errno.ENOTDIR):
        os.stat(path / "y.npy")
