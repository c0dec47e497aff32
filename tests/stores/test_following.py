"""Stores that change under a mount."""

import errno
import json
import os
import threading
import time

import numpy as np
from small_stores import files_of, replace_store, safetensors, write_store

from support.arrays import npy, stamp_of, stamped
from support.files import fails, opened, read, read_all, refusal, tree
from support.mounts import eventually


def test_a_replaced_store_is_followed_while_open_files_keep_the_old(mount, tmp_path):
    store = write_store(tmp_path / "store", {"a": [1, 2], "gone": 3})
    mounted = mount(store)
    before = os.stat(mounted / "a.npy")
    with opened(mounted / "a.npy") as held:
        replace_store(store, {"new": 4, "a": [5, 6]})
        eventually(lambda: tree(mounted) == files_of({"new": 4, "a": [5, 6]}), "the new store")
        assert read_all(held) == npy([1, 2])
    assert os.stat(mounted / "a.npy").st_mtime_ns != before.st_mtime_ns
    assert os.getxattr(mounted / "a.npy", "user.npyfs.version") == b"2"


def test_a_store_that_its_own_mount_hides_stays_as_it_is(mount, tmp_path):
    mounted = mount("-o", "nonempty", write_store(tmp_path / "store", {"a": 1}), at=tmp_path)
    assert tree(mounted) == files_of({"a": 1})
    assert mounted.stderr() == ""


def test_a_replaced_shard_is_followed(mount, tmp_path):
    write_store(tmp_path / "1.safetensors", {"a": 1})
    second = write_store(tmp_path / "2.safetensors", {"b": 2})
    shards = {"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(shards))
    mounted = mount(tmp_path)
    assert tree(mounted) == files_of({"a": 1, "b": 2})
    replace_store(second, {"b": 3})
    eventually(lambda: tree(mounted) == files_of({"a": 1, "b": 3}), "the new shard")


def test_a_store_that_is_cut_gives_eio_until_it_is_whole_again(mount, tmp_path):
    store = write_store(tmp_path / "store", {"a": np.arange(100_000), "b": 1})
    mounted = mount(store)
    with opened(mounted / "a.npy") as held:
        os.truncate(store, 4096)
        with fails(errno.EIO):
            read_all(held)
    with fails(errno.EIO):
        read(mounted / "b.npy")
    assert "cut short" in refusal(mounted, "b.npy")
    write_store(store, {"b": 2})
    eventually(lambda: os.listdir(mounted) == ["b.npy"], "the whole store")
    assert np.load(mounted / "b.npy") == 2


def test_a_replacement_that_does_not_load_is_reported_and_not_shown(mount, tmp_path):
    store = write_store(tmp_path / "store", {"a": 1})
    mounted = mount(store)
    (tmp_path / "page").write_text("<html>Sign in</html>")
    (tmp_path / "page").replace(store)

    def reported():
        assert tree(mounted) == files_of({"a": 1})
        return "HTML page" in mounted.stderr()

    eventually(reported, "the warning")


def test_a_store_that_is_rewritten_over_and_over_is_never_a_mix(mount, tmp_path):
    store = write_store(tmp_path / "store", {"a": stamped(0)})
    mounted = mount(store)

    def rewrite():
        for stamp in range(1, 101):
            store.write_bytes(safetensors({"a": stamped(stamp)}))
            time.sleep(0.005)

    def stamp_now():
        try:
            data = read(mounted / "a.npy")
        except OSError as error:
            assert error.errno == errno.EIO
            return None
        stamp = stamp_of(np.frombuffer(data[128:], "<i8"))
        assert data[:128] == npy(stamped(stamp))[:128]
        return stamp

    writer = threading.Thread(target=rewrite)
    writer.start()
    try:
        while writer.is_alive():
            stamp_now()
    finally:
        writer.join()
    eventually(lambda: stamp_now() == 100, "the last content")
