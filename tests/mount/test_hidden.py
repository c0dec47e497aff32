"""The three hidden names in the root, and snapshots."""

import errno
import os

import numpy as np
import pytest

from support.arrays import assert_same, header, npy
from support.files import REPLACE, fails, opened, read, read_all, tree, used, write, write_all
from support.mounts import eventually
from support.processes import sh

ARRAY = np.arange(5000.0)
NEW = npy(ARRAY)


@pytest.fixture
def snapshot(mnt, old):
    os.mkdir(mnt / "d")
    os.mkdir(mnt / ".snapshots/s")
    return mnt / ".snapshots/s"


def test_hidden_names_open_but_are_not_listed(mnt, old, snapshot):
    assert os.path.isdir(mnt / ".raw") and os.path.isfile(mnt / ".errors")
    assert sh('ls -a "$1"', mnt).stdout.split() == [".", "..", "d", "x.npy"]
    assert sh('find "$1" -type f', mnt).stdout.split() == [str(mnt / "x.npy")]
    for root in mnt / ".raw", snapshot, snapshot / ".raw":
        assert sorted(os.listdir(root)) == ["d", "x.npy"]
        assert read(root / "x.npy") == old


@pytest.mark.parametrize("name", [".raw", ".snapshots", ".errors"])
def test_hidden_names_cannot_be_replaced(mnt, old, name):
    before = os.stat(mnt / name).st_mode
    os.mkdir(mnt / "d")
    for attempt in (
        lambda: os.mkdir(mnt / name),
        lambda: os.rmdir(mnt / name),
        lambda: os.unlink(mnt / name),
        lambda: os.rename(mnt / name, mnt / "other"),
        lambda: os.rename(mnt / "x.npy", mnt / name),
        lambda: os.rename(mnt / "d", mnt / name),
        lambda: write(mnt / name, NEW),
    ):
        with pytest.raises(OSError):
            attempt()
    assert os.stat(mnt / name).st_mode == before
    assert tree(mnt) == {"x.npy": old}


def test_hidden_names_are_ordinary_below_the_root(mnt):
    os.mkdir(mnt / "d")
    assert not os.path.exists(mnt / "d/.raw")
    os.mkdir(mnt / "d/.raw")
    write(mnt / "d/.raw/x.npy", NEW)
    assert tree(mnt) == {"d/.raw/x.npy": NEW}


def test_raw_follows_changes(mnt, old):
    assert read(mnt / ".raw/x.npy") == old
    write(mnt / "x.npy", NEW)
    assert read(mnt / ".raw/x.npy") == NEW
    os.unlink(mnt / "x.npy")
    assert tree(mnt / ".raw") == {}


def test_snapshot_keeps_one_commit(mnt, old, arena):
    arena.update({"run/w": ARRAY, "run/b": -ARRAY})
    before = tree(mnt)
    os.mkdir(mnt / ".snapshots/s")
    write(mnt / "x.npy", b"\x93NUMPY", os.O_RDWR)
    write(mnt / "x.npy", NEW, os.O_WRONLY | os.O_APPEND)
    os.unlink(mnt / "run/b.npy")
    os.rename(mnt / "run", mnt / "moved")
    arena.update({"moved/w": np.arange(3), "new": ARRAY})
    assert tree(mnt / ".snapshots/s") == before


def test_snapshot_leaves_out_drafts(mnt, old):
    with opened(mnt / "x.npy", REPLACE) as fd:
        write_all(fd, NEW)
        os.mkdir(mnt / ".snapshots/s")
        assert tree(mnt / ".snapshots/s") == {"x.npy": old}
    assert tree(mnt / ".snapshots/s") == {"x.npy": old}


def test_snapshot_is_read_only(mnt, old, snapshot):
    for attempt in (
        lambda: write(snapshot / "x.npy", NEW),
        lambda: write(snapshot / "new.npy", NEW),
        lambda: write(snapshot / ".raw/x.npy", NEW),
        lambda: os.open(snapshot / "x.npy", os.O_RDWR),
        lambda: os.truncate(snapshot / "x.npy", 0),
        lambda: os.unlink(snapshot / "x.npy"),
        lambda: os.mkdir(snapshot / "e"),
        lambda: os.rmdir(snapshot / "d"),
        lambda: os.chmod(snapshot / "x.npy", 0o600),
        lambda: os.rename(snapshot / "x.npy", snapshot / "y.npy"),
    ):
        with fails(errno.EROFS, errno.EACCES):
            attempt()
    for source, target in (snapshot / "x.npy", mnt / "y.npy"), (mnt / "x.npy", snapshot / "y.npy"):
        with fails(errno.EROFS, errno.EACCES, errno.EXDEV):
            os.rename(source, target)
    assert tree(snapshot) == tree(mnt) == {"x.npy": old}


def test_snapshots_are_made_listed_and_dropped(mnt, snapshot, arena):
    arena.snapshot("step100")
    assert sorted(os.listdir(snapshot.parent)) == ["s", "step100"]
    with fails(errno.EEXIST):
        os.mkdir(snapshot)
    with pytest.raises(OSError):
        write(snapshot.parent / "x.npy", NEW)
    os.rmdir(snapshot)
    with fails(errno.ENOENT):
        os.rmdir(snapshot)
    assert read(snapshot / "x.npy") is None
    assert os.listdir(snapshot.parent) == ["step100"]


def test_name_of_a_dropped_snapshot_shows_the_new_one(mnt, snapshot):
    for number in range(5):
        np.save(mnt / "x.npy", number)
        os.rmdir(snapshot)
        os.mkdir(snapshot)
        assert np.load(snapshot / "x.npy") == number


def test_open_file_outlasts_its_snapshot(mnt, old, snapshot):
    with opened(snapshot / "x.npy") as fd:
        os.rmdir(snapshot)
        for _ in range(3):
            np.save(mnt / "x.npy", np.zeros(1000, "<i4"))
        assert read_all(fd) == old


def test_snapshot_copies_nothing_and_holds_its_space(mnt):
    np.save(mnt / "x.npy", np.ones(2**20))
    before = used(mnt)
    os.mkdir(mnt / ".snapshots/s")
    assert used(mnt) == before
    os.unlink(mnt / "x.npy")
    assert np.load(mnt / ".snapshots/s/x.npy").all()
    assert used(mnt) == before
    os.rmdir(mnt / ".snapshots/s")
    eventually(lambda: used(mnt) == 0, "the space")


def test_snapshot_has_its_own_raw_tree(mnt):
    bfloat16 = header("<V2", (1,), 128) + b"\x80\x3f"
    write(mnt / "x.npy", bfloat16)
    os.mkdir(mnt / ".snapshots/s")
    np.save(mnt / "x.npy", ARRAY)
    assert_same(np.load(mnt / ".snapshots/s/x.npy"), np.ones(1, "f4"))
    assert read(mnt / ".snapshots/s/.raw/x.npy") == bfloat16


def test_copying_from_a_snapshot_restores(mnt, old, snapshot):
    np.save(mnt / "x.npy", ARRAY)
    sh('cp "$1/x.npy" "$2/x.npy"', snapshot, mnt)
    assert read(mnt / "x.npy") == old


def test_snapshot_outlasts_the_mount(mnt, old, snapshot, mount, arena_path):
    os.unlink(mnt / "x.npy")
    mnt.unmount()
    assert tree(mount("--arena", arena_path) / ".snapshots") == {"s/x.npy": old}
