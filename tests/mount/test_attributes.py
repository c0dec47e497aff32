"""Sizes, times, modes, extended attributes and df."""

import errno
import os
import stat
import time

import numpy as np
import pytest

from support.arrays import npy
from support.files import REPLACE, fails, opened, read, tree, used, write, write_all
from support.mounts import eventually
from support.processes import require_tools, sh

PAST_NS = 1_000_000_000_123_456_789


def attribute(path, name):
    return os.getxattr(path, f"user.npyfs.{name}").decode()


@pytest.mark.parametrize(
    ("array", "dtype", "shape"),
    [
        (np.zeros((2, 3), "f4"), "float32", "2,3"),
        (np.zeros((2, 3), "i8", "F"), "int64", "2,3"),
        (np.float64(1), "float64", ""),
        (np.zeros(0, "?"), "bool", "0"),
    ],
)
def test_extended_attributes(mnt, arena, array, dtype, shape):
    path = mnt / "x.npy"
    np.save(path, array)
    assert sorted(os.listxattr(path)) == [f"user.npyfs.{n}" for n in ("dtype", "shape", "version")]
    assert (attribute(path, "dtype"), attribute(path, "shape")) == (dtype, shape)
    assert attribute(path, "version") == str(arena.version("x"))
    with fails(errno.ENODATA):
        attribute(path, "other")


def test_attributes_of_an_open_file_are_its_version(mnt, old, peer):
    with opened(mnt / "x.npy") as fd:
        peer(np.save, mnt / "x.npy", np.zeros((2, 3)))
        assert (attribute(fd, "shape"), attribute(mnt / "x.npy", "shape")) == ("1000", "2,3")
        assert int(attribute(fd, "version")) < int(attribute(mnt / "x.npy", "version"))


@pytest.mark.parametrize(
    "copy",
    [
        'cp -a "$1/run" "$2"',
        'cp -a --preserve=xattr "$1/run" "$2"',
        'rsync -aX "$1/run" "$2"',
        'tar --xattrs --format=posix -C "$1" -c run | tar --xattrs -C "$2" -xp',
    ],
    ids=["cp", "cp-xattr", "rsync", "tar"],
)
def test_archive_copies_out_and_back(mnt, mount, tmp_path, copy):
    require_tools(copy.split()[0])
    os.makedirs(mnt / "run/layer")
    np.save(mnt / "run/layer/w.npy", np.arange(6.0).reshape(2, 3))
    np.save(mnt / "run/step.npy", 7)
    os.chmod(mnt / "run/step.npy", 0o440)
    os.utime(mnt / "run/step.npy", ns=(PAST_NS, PAST_NS))
    other = mount()
    sh(copy, mnt, tmp_path)
    sh(copy, tmp_path, other)
    assert tree(other) == tree(tmp_path) == tree(mnt)
    status = os.stat(other / "run/step.npy")
    assert (stat.S_IMODE(status.st_mode), status.st_mtime_ns) == (0o440, PAST_NS)
    assert attribute(other / "run/layer/w.npy", "shape") == "2,3"
    assert other.errors() == ""


def test_copied_attributes_do_not_override_the_facts(mnt, old):
    os.setxattr(mnt / "x.npy", "user.npyfs.shape", b"7,7")
    os.removexattr(mnt / "x.npy", "user.npyfs.shape")
    with fails(errno.EOPNOTSUPP):
        os.setxattr(mnt / "x.npy", "user.colour", b"red")
    assert attribute(mnt / "x.npy", "shape") == "1000"


def test_mtime_moves_with_every_change(mnt, old, arena):
    path = mnt / "x.npy"
    times = [os.stat(path).st_mtime_ns]
    for number in range(10):
        array = np.full(1000, number, "<i4")
        if number % 3 == 0:
            np.save(path, array)
        elif number % 3 == 1:
            write(path, npy(array), os.O_RDWR)
        else:
            arena["x"] = array
        times.append(os.stat(path).st_mtime_ns)
    assert times == sorted(set(times))
    assert abs(times[-1] - time.time_ns()) < 60e9


def test_mtime_stays_while_content_does(mnt, old, peer):
    path = mnt / "x.npy"
    before = os.stat(path).st_mtime_ns
    np.load(path, mmap_mode="r+")
    os.chmod(path, 0o600)
    np.save(mnt / "other.npy", 1)
    sh('false > "$1"', path, check=False)
    os.rename(path, mnt / "y.npy")
    assert peer(os.stat, mnt / "y.npy").st_mtime_ns == before


def test_rsync_copies_only_what_changed(mnt, arena, tmp_path):
    require_tools("rsync")

    def copied():
        command = 'rsync -a --modify-window=-1 --out-format=%n "$1/" "$2"'
        return [name for name in sh(command, mnt, tmp_path).stdout.split() if name != "./"]

    arena.update({"a": np.zeros(3), "b": np.zeros(3)})
    assert copied() == ["a.npy", "b.npy"]
    arena["b"] = np.ones(3)
    assert copied() == ["b.npy"]
    assert tree(tmp_path) == tree(mnt)


def test_inode_number_belongs_to_the_name(mnt, old, arena):
    """cp gives up on a file whose number changes between its stat and its open."""
    number = os.stat(mnt / "x.npy").st_ino
    np.save(mnt / "x.npy", 1)
    assert os.stat(mnt / "x.npy").st_ino == number
    arena.update({"x": np.zeros(3), "y": np.zeros(3)})
    assert os.stat(mnt / "x.npy").st_ino == number != os.stat(mnt / "y.npy").st_ino


@pytest.mark.parametrize("name", ["x.npy", "d"])
def test_mode_and_times_last(mnt, old, mount, arena_path, name):
    os.mkdir(mnt / "d")
    os.chmod(mnt / name, 0o710)
    os.chown(mnt / name, os.getuid(), os.getgid())
    os.utime(mnt / name, ns=(PAST_NS, PAST_NS))
    for view in mnt, mount("--arena", arena_path):
        status = os.stat(view / name)
        assert (stat.S_IMODE(status.st_mode), status.st_mtime_ns) == (0o710, PAST_NS)
        assert (status.st_uid, status.st_gid) == (os.getuid(), os.getgid())
        assert read(view / "x.npy") == old


def test_touch_of_a_tensor(mnt, old):
    os.utime(mnt / "x.npy", ns=(PAST_NS, PAST_NS))
    sh('touch "$1"', mnt / "x.npy")
    assert os.stat(mnt / "x.npy").st_mtime_ns > PAST_NS
    assert read(mnt / "x.npy") == old


def test_mode_comes_from_creation_and_outlasts_saves(mnt, peer):
    path = mnt / "x.npy"
    fd = os.open(path, REPLACE, 0o600)
    write_all(fd, npy(np.arange(3)))
    os.close(fd)
    assert peer(os.stat, path).st_mode == stat.S_IFREG | 0o600
    np.save(path, 1)
    assert peer(os.stat, path).st_mode == stat.S_IFREG | 0o600


def test_attributes_set_on_a_draft_go_with_it(mnt, old, peer):
    with opened(mnt / "x.npy", REPLACE) as fd:
        write_all(fd, npy(np.arange(3)))
        os.utime(fd, ns=(PAST_NS, PAST_NS))
        os.fchmod(fd, 0o400)
    status = peer(os.stat, mnt / "x.npy")
    assert (stat.S_IMODE(status.st_mode), status.st_mtime_ns) == (0o400, PAST_NS)


def test_df_and_du(mount):
    mnt = mount("-o", "size=64M")
    size = int(sh('df -B1 --output=size "$1"', mnt).stdout.split()[1])
    assert (size, used(mnt)) == (64 << 20, 0)
    np.save(mnt / "x.npy", np.ones(2**20))
    assert used(mnt) == pytest.approx(8 << 20, abs=2**16)
    assert int(sh('du -sB1 "$1"', mnt).stdout.split()[0]) == pytest.approx(8 << 20, abs=2**16)
    os.unlink(mnt / "x.npy")
    eventually(lambda: used(mnt) == 0, "the space")


def test_default_size_is_half_of_the_filesystem(mnt, shm):
    ours, theirs = os.statvfs(mnt), os.statvfs(shm)
    half = theirs.f_blocks * theirs.f_frsize / 2
    assert ours.f_blocks * ours.f_frsize == pytest.approx(half, abs=2**16)


def test_file_of_several_arrays_tells_of_its_first(mnt):
    write(mnt / "x.npy", npy(np.zeros((2, 3), "i2"), np.zeros(7)))
    assert [attribute(mnt / "x.npy", name) for name in ("dtype", "shape")] == ["int16", "2,3"]
