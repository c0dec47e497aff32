"""Several sources in one mount, and names that cannot be paths."""

import errno
import os
import shutil

import numpy as np
from small_stores import files_of, names_in, write_store

from support.files import fails, tree


def test_each_store_is_a_folder_and_one_scope_merges(mount, tmp_path):
    first = write_store(tmp_path / "first.safetensors", {"a": 1, "d/b": 2})
    second = write_store(tmp_path / "second", {"d/c": 3})
    third = write_store(tmp_path / "third.safetensors", {"a": 4})
    mounted = mount(f"m={first}", f"m={second}", third)
    assert tree(mounted) == files_of({"m/a": 1, "m/d/b": 2, "m/d/c": 3, "third/a": 4})
    assert sorted(os.listdir(mounted / "m")) == ["a.npy", "d"]


def test_a_name_in_two_merged_stores_names_both(cli, tmp_path):
    first = write_store(tmp_path / "first", {"a": 1, "same.weight": 2})
    second = write_store(tmp_path / "second", {"same.weight": 3})
    (tmp_path / "mnt").mkdir()
    done = cli("-f", f"m={first}", f"m={second}", tmp_path / "mnt", check=False)
    assert done.returncode == 1
    assert f"m/same.weight in both {first} and {second}" in done.stderr


def test_the_arena_beside_a_store_takes_the_writes(mount, shm, cli):
    store = write_store(shm / "store", {"a": 1})
    mounted = mount("--arena", shm / "arena", f"m={store}")
    np.save(mounted / "x.npy", 2)
    for refused in (
        lambda: np.save(mounted / "m/a.npy", 3),
        lambda: np.save(mounted / "m/new.npy", 3),
        lambda: os.unlink(mounted / "m/a.npy"),
        lambda: os.rename(mounted / "x.npy", mounted / "m/x.npy"),
    ):
        with fails(errno.EROFS):
            refused()
    assert tree(mounted) == files_of({"m/a": 1, "x": 2})
    assert names_in(cli, shm / "arena") == ["x"]


def test_any_folder_of_a_mount_is_a_source(mount, shm, cli):
    store = write_store(shm / "store", {"z": 1, "d/a": 2})
    mounted = mount("--arena", shm / "arena", f"m={store}")
    (mounted / "run").mkdir()
    np.save(mounted / "run/old.npy", 3)
    (mounted / ".snapshots/s").mkdir()
    os.rename(mounted / "run/old.npy", mounted / "run/new.npy")
    assert sorted(names_in(cli, mounted)) == ["m/d/a", "m/z", "run/new"]
    assert names_in(cli, mounted / "m/d") == ["a"]
    assert names_in(cli, mounted / "run") == ["new"]
    assert names_in(cli, mounted / ".snapshots/s") == ["run/old"]
    assert names_in(cli, mounted / ".snapshots/s/run") == ["old"]
    assert tree(mount(mounted / "m")) == files_of({"z": 1, "d/a": 2})


def test_names_that_cannot_be_paths_are_escaped_and_come_back(mount, cli, tmp_path):
    paths = {
        "": "%%",
        "../up": "%%../up",
        "/a//b": "%%/a/%%/b",
        "nul\0": "%%nul%00",
        "x": "x",
        "x.npy/y": "%%x%2Enpy/y",
        ".snapshots/s": "%%.snapshots/s",
        "%%x": "%%%25%25x",
    }
    values = {name: number for number, name in enumerate(paths)}
    mounted = mount(write_store(tmp_path / "store", values))
    assert tree(mounted) == files_of({paths[name]: value for name, value in values.items()})
    shutil.copytree(mounted, tmp_path / "dump")
    assert sorted(names_in(cli, tmp_path / "dump")) == sorted(paths)


def test_long_names_stay_apart_and_outlast_a_save(mount, cli, shm):
    names = ["w" * 300 + ending for ending in "ab"]
    store = write_store(shm / "store", dict(zip(names, [1, 2])))
    mounted = mount("-o", f"overlay={shm / 'edits'}", store)
    files = sorted(mounted.path.iterdir(), key=np.load)
    assert [np.load(file) for file in files] == [1, 2]
    np.save(files[0], 3)
    assert sorted(names_in(cli, mounted)) == names
