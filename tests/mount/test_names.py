"""Folders, renames and removals."""

import errno
import json
import os
import stat

import numpy as np
import pytest

from support.arrays import npy
from support.files import REPLACE, fails, opened, read, read_all, tree, write, write_all
from support.processes import sh

ARRAY = np.arange(5000.0)
NEW = npy(ARRAY)


def test_slashes_make_folders_and_dots_stay(mnt, arena):
    arena["a/b.weight"] = ARRAY
    os.makedirs(mnt / "c/d.e")
    write(mnt / "c/d.e/f.bias.npy", NEW)
    assert tree(mnt) == {"a/b.weight.npy": NEW, "c/d.e/f.bias.npy": NEW}
    assert sorted(arena) == ["a/b.weight", "c/d.e/f.bias"]


def test_tensor_and_folder_of_one_name(mnt, arena):
    arena.update({"a": ARRAY, "a/b": -ARRAY})
    assert tree(mnt) == {"a.npy": NEW, "a/b.npy": npy(-ARRAY)}


def test_no_name_is_dropped(mnt, arena, tmp_path):
    names = [
        "a//b",
        "/a",
        "a/",
        "../up",
        "./x",
        "..",
        "nul\0",
        "n" * 300,
        "n" * 301,
        "x",
        "x.npy/y",
    ]
    names += [".raw/x", ".snapshots/x", ".errors/x", "%%", "π é", "line\nbreak"]
    arena.update({name: np.array(number) for number, name in enumerate(names)})
    sh('cp -r "$1" "$2"', mnt, tmp_path / "dump")
    files = tree(tmp_path / "dump")
    assert sorted(files.values()) == [npy(np.array(number)) for number in range(len(names))]


@pytest.mark.parametrize("name", ["π.npy", "a b.npy", ".hidden.npy", "n" * 251 + ".npy", "%41.npy"])
def test_file_names_stay_as_written(mnt, mount, arena_path, name):
    write(mnt / name, NEW)
    mnt.unmount()
    assert tree(mount("--arena", arena_path)) == {name: NEW}


def test_name_that_is_too_long(mnt):
    with fails(errno.ENAMETOOLONG):
        write(mnt / ("n" * 252 + ".npy"), NEW)


def test_folder_depth(mnt, peer):
    deepest = mnt.path.joinpath(*"d" * 64)
    os.makedirs(deepest)
    write(deepest / "x.npy", NEW)
    assert peer(read, deepest / "x.npy") == NEW
    with fails(errno.ENAMETOOLONG):
        os.mkdir(deepest / "d")
    assert "64" in mnt.errors()


def test_mkdir_and_rmdir(mnt, old):
    os.mkdir(mnt / "d", 0o750)
    assert os.stat(mnt / "d").st_mode == stat.S_IFDIR | 0o750
    assert os.listdir(mnt / "d") == []
    write(mnt / "d/y.npy", NEW)
    for code, operation, name in [
        (errno.EEXIST, os.mkdir, "d"),
        (errno.EEXIST, os.mkdir, "x.npy"),
        (errno.ENOENT, os.mkdir, "missing/d"),
        (errno.ENOTEMPTY, os.rmdir, "d"),
        (errno.ENOTDIR, os.rmdir, "x.npy"),
        (errno.ENOENT, os.rmdir, "missing"),
        (errno.EISDIR, os.unlink, "d"),
        (errno.ENOENT, os.unlink, "missing.npy"),
    ]:
        with fails(code):
            operation(mnt / name)
    os.unlink(mnt / "d/y.npy")
    assert sorted(os.listdir(mnt)) == ["d", "x.npy"]
    os.rmdir(mnt / "d")
    assert os.listdir(mnt) == ["x.npy"]


def test_folder_with_an_empty_file_is_not_empty(mnt):
    sh('mkdir "$1/d" && touch "$1/d/x.npy"', mnt)
    with fails(errno.ENOTEMPTY):
        os.rmdir(mnt / "d")


def test_rm_of_a_published_tree(mnt, arena):
    arena.update({f"run/{layer}/{kind}": ARRAY for layer in range(5) for kind in "wb"})
    sh('rm -r "$1/run"', mnt)
    assert os.listdir(mnt) == list(arena) == []


def test_long_listing(mnt, arena):
    names = [f"tensor.number.{number}" for number in range(3000)]
    arena.update(dict.fromkeys(names, np.int8(1)))
    sizes = sorted((entry.name, entry.stat().st_size) for entry in os.scandir(mnt))
    assert sizes == sorted((name + ".npy", 129) for name in names)


def test_listing_while_removing(mnt, arena):
    arena.update({f"tensor.number.{number}": np.int8(1) for number in range(1000)})
    for entry in os.scandir(mnt):
        os.unlink(entry.path)
    assert os.listdir(mnt) == []


def test_rename_a_tensor(mnt, old, peer, arena):
    os.mkdir(mnt / "d")
    with opened(mnt / "x.npy") as fd:
        os.rename(mnt / "x.npy", mnt / "d/y.npy")
        assert read_all(fd) == old
    assert tree(mnt) == peer(tree, mnt.path) == {"d/y.npy": old}
    assert list(arena) == ["d/y"]


def test_rename_over_a_tensor(mnt, old, peer):
    write(mnt / "y.npy", NEW)
    sh('mv -n "$1/y.npy" "$1/x.npy"', mnt, check=False)
    assert peer(tree, mnt.path) == {"x.npy": old, "y.npy": NEW}
    os.rename(mnt / "y.npy", mnt / "x.npy")
    os.rename(mnt / "x.npy", mnt / "x.npy")
    assert tree(mnt) == peer(tree, mnt.path) == {"x.npy": NEW}


def test_rename_a_folder(mnt, arena):
    arena.update({"a/x": ARRAY, "a/b/y": ARRAY, "ab/z": ARRAY})
    os.mkdir(mnt / "empty")
    with opened(mnt / "a/b") as folder:
        os.rename(mnt / "a", mnt / "empty")
        assert os.listdir(folder) == ["y.npy"]
    assert sorted(tree(mnt)) == ["ab/z.npy", "empty/b/y.npy", "empty/x.npy"]
    assert sorted(arena) == ["ab/z", "empty/b/y", "empty/x"]


def test_rename_errors(mnt, old, arena):
    arena.update({"a/x": ARRAY, "b/x": ARRAY})
    before = tree(mnt)
    for code, source, target in [
        (errno.ENOTEMPTY, "a", "b"),
        (errno.EINVAL, "a", "a/inside"),
        (errno.ENOTDIR, "a", "x.npy"),
        (errno.EISDIR, "x.npy", "a"),
        (errno.ENOENT, "missing.npy", "x.npy"),
    ]:
        with fails(code):
            os.rename(mnt / source, mnt / target)
    assert tree(mnt) == before


def test_other_names_wait_to_be_renamed(mnt, peer, arena, cli, arena_path):
    write(mnt / "x.tmp", NEW)
    assert peer(tree, mnt.path) == {"x.tmp": NEW}
    assert list(arena) == json.loads(cli("ls", "--json", arena_path).stdout)["tensors"] == []
    peer(os.rename, mnt / "x.tmp", mnt / "x.npy")
    assert list(arena) == ["x"]
    os.rename(mnt / "x.npy", mnt / "x.npy.bak")
    assert list(arena) == []
    assert peer(tree, mnt.path) == {"x.npy.bak": NEW}


def test_other_names_hold_npy_too(mnt):
    with fails(errno.EINVAL):
        write(mnt / "notes.txt", b"these are some notes")


def test_np_save_adds_its_suffix_to_a_temporary_name(mnt, old, peer):
    np.save(mnt / "x.npy.tmp", ARRAY)
    os.replace(mnt / "x.npy.tmp.npy", mnt / "x.npy")
    assert peer(tree, mnt.path) == {"x.npy": NEW}


def test_renaming_an_empty_file_onto_a_tensor(mnt, old):
    sh('touch "$1"', mnt / "empty")
    with fails(errno.EINVAL):
        os.rename(mnt / "empty", mnt / "x.npy")
    os.rename(mnt / "empty", mnt / "y.npy")
    assert tree(mnt) == {"x.npy": old, "y.npy": b""}


@pytest.mark.parametrize("data", [b"this is no array", NEW[:1000]], ids=["text", "cut"])
@pytest.mark.parametrize("flags", [REPLACE, os.O_RDWR | os.O_CREAT], ids=["w", "rw"])
def test_renaming_a_refused_file_onto_a_tensor(mnt, old, peer, data, flags):
    try:
        write(mnt / "x.tmp", data, flags)
    except OSError as error:
        assert error.errno == errno.EINVAL
    with fails(errno.EINVAL):
        os.rename(mnt / "x.tmp", mnt / "x.npy")
    assert peer(read, mnt / "x.npy") == old


def test_draft_renamed_while_open_replaces_its_target_when_it_commits(mnt, old, peer):
    with opened(mnt / "x.tmp", REPLACE) as fd:
        write_all(fd, NEW[:1000])
        os.rename(mnt / "x.tmp", mnt / "x.npy")
        assert peer(tree, mnt.path) == {"x.npy": old}
        write_all(fd, NEW[1000:])
    assert tree(mnt) == peer(tree, mnt.path) == {"x.npy": NEW}


def test_draft_renamed_while_open_and_never_finished_loses_nothing(mnt, old, peer):
    peer(write_all, peer(os.open, mnt / "x.tmp", REPLACE), NEW[:1000])
    peer(os.rename, mnt / "x.tmp", mnt / "x.npy")
    peer.kill()
    assert tree(mnt) == {"x.npy": old}


def test_draft_follows_its_folder(mnt, peer):
    os.mkdir(mnt / "a")
    with opened(mnt / "a/x.npy", REPLACE) as fd:
        write_all(fd, NEW[:1000])
        peer(os.rename, mnt / "a", mnt / "b")
        write_all(fd, NEW[1000:])
    assert peer(tree, mnt.path) == {"b/x.npy": NEW}


def test_tools_that_unlink_first_have_removed_the_tensor(mnt, old, tmp_path):
    write(tmp_path / "text", b"this is no array")
    assert sh('install "$1" "$2"', tmp_path / "text", mnt / "x.npy", check=False).returncode != 0
    assert not read(mnt / "x.npy")


def test_only_files_and_folders(mnt, old):
    for make in (
        lambda: os.symlink("x.npy", mnt / "y.npy"),
        lambda: os.link(mnt / "x.npy", mnt / "y.npy"),
        lambda: os.mkfifo(mnt / "y.npy"),
    ):
        with fails(errno.EPERM):
            make()
    assert tree(mnt) == {"x.npy": old}
