"""Stores that an overlay makes writable."""

import contextlib
import errno
import json
import os
import stat

import numpy as np
import pytest
from small_stores import BFLOAT16, files_of, replace_store, write_store

from support.arrays import assert_same, npy
from support.files import fails, read, refusal, tree, used
from support.mounts import eventually

MIB = 1 << 20


@pytest.fixture
def overlay(mount, shm):
    """overlay(*sources) mounts them under one and the same overlay."""
    return lambda *sources: mount("-o", f"overlay={shm / 'edits'}", *sources)


def space_of(folder):
    return sum(file.stat().st_blocks * 512 for file in folder.iterdir())


def test_changes_cost_their_own_size_and_persist(overlay, shm, cli):
    big = np.arange(4 * MIB)
    tensors = {"layers/big": big, "small": np.zeros(1000, "f4"), "gone": 1, "kept": 2}
    store = write_store(shm / "store", tensors, {"format": "pt"})
    original = store.read_bytes(), store.stat().st_mtime_ns
    mounted = overlay(store)
    np.save(mounted / "small.npy", np.ones(1000, "f4"))
    np.save(mounted / "layers/new.npy", 3)
    os.rename(mounted / "layers", mounted / "blocks")
    os.chmod(mounted / "blocks/big.npy", 0o600)
    os.utime(mounted / "kept.npy", (1, 2))
    os.unlink(mounted / "gone.npy")
    assert 4000 <= used(mounted) < MIB // 8
    mounted.unmount()
    assert space_of(shm / "edits") < big.nbytes // 8
    assert (store.read_bytes(), store.stat().st_mtime_ns) == original

    mounted = overlay(store.rename(shm / "moved"))
    changed = {"blocks/big": big, "blocks/new": 3, "small": np.ones(1000, "f4"), "kept": 2}
    assert tree(mounted) == files_of(changed)
    assert stat.S_IMODE(os.stat(mounted / "blocks/big.npy").st_mode) == 0o600
    assert os.stat(mounted / "kept.npy").st_mtime == 2
    assert json.loads(cli("ls", "--json", mounted).stdout)["metadata"] == {"format": "pt"}
    cli("check", mounted)


def test_an_overlay_refuses_another_model_of_the_same_shapes(overlay, shm, cli):
    weights = {f"w{number}": np.full(5000, number, "f4") for number in range(20)}
    base = write_store(shm / "base", weights)
    overlay(base).unmount()
    tuned = write_store(shm / "tuned", {**weights, "w13": weights["w13"] + 0.5})
    (shm / "mnt").mkdir()
    done = cli("-f", "-o", f"overlay={shm / 'edits'}", tuned, shm / "mnt", check=False)
    assert done.returncode == 1
    assert "belongs to another store" in done.stderr and str(base) in done.stderr


def test_an_overlay_stays_on_the_store_that_it_opened(overlay, shm):
    store = write_store(shm / "store", {"a": 1, "b": 2})
    mounted = overlay(store)
    np.save(mounted / "a.npy", 3)
    replace_store(store, {"a": 4, "b": 5})
    assert tree(mounted) == files_of({"a": 3, "b": 2})


@pytest.mark.parametrize("scope", ["", "m"])
def test_an_overlay_outlasts_a_touch_of_its_store(overlay, shm, scope):
    store = write_store(shm / "store", {"a": 1, "b": 2, "c": 3})
    folder = overlay(f"{scope}={store}" if scope else store) / scope
    np.save(folder / "a.npy", 4)
    os.rename(folder / "b.npy", folder / "d.npy")
    for time in range(3):
        os.utime(store, (time, time))
        assert tree(folder) == files_of({"a": 4, "c": 3, "d": 2})
    assert os.getxattr(folder / "c.npy", "user.npyfs.version") == b"1"


def test_an_overlay_waits_for_a_rewritten_store_to_be_put_back(overlay, shm):
    store = write_store(shm / "store", {"a": 1, "b": 2})
    os.utime(store, (1, 1))
    mounted = overlay(store)
    np.save(mounted / "a.npy", 3)
    write_store(store, {"a": 4, "b": 5})
    with fails(errno.EIO):
        read(mounted / "b.npy")
    assert "not the one that the overlay was made for" in refusal(mounted, "b.npy")
    write_store(store, {"a": 1, "b": 2})

    def readable():
        with contextlib.suppress(OSError):
            return tree(mounted)

    assert eventually(readable, "the store") == files_of({"a": 3, "b": 2})


@pytest.mark.parametrize("through", ["save", "rename"])
def test_float32_is_rounded_into_the_stored_type(overlay, shm, through):
    mounted = overlay(write_store(shm / "store", {"w": np.zeros(3, BFLOAT16)}))
    # Two ties, which go to the even neighbour, and a value just above a tie.
    values = np.array([0x3F808000, 0x3F818000, 0x3F808001], "u4").view("f4")
    rounded = np.array([0x3F800000, 0x3F820000, 0x3F810000], "u4").view("f4")
    for sign in (1, -1):
        if through == "save":
            np.save(mounted / "w.npy", sign * values)
        else:
            (mounted / "w.tmp").write_bytes(npy(sign * values))
            os.rename(mounted / "w.tmp", mounted / "w.npy")
        assert_same(np.load(mounted / "w.npy"), sign * rounded)
        assert os.getxattr(mounted / "w.npy", "user.npyfs.dtype") == b"bfloat16"
    np.save(mounted / "w.npy", values[:2])
    assert_same(np.load(mounted / "w.npy"), values[:2])


def test_float32_over_a_quantized_tensor_stays_float32(overlay, shm):
    gguf = pytest.importorskip("gguf")
    values = np.linspace(-1, 1, 64, dtype="f4").reshape(2, 32)
    kind = gguf.GGMLQuantizationType.Q8_0
    writer = gguf.GGUFWriter(shm / "model.gguf", "llama")
    writer.add_tensor("w", gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    mounted = overlay(shm / "model.gguf")
    np.save(mounted / "w.npy", values)
    assert_same(np.load(mounted / "w.npy"), values)


def test_a_stores_file_takes_appends_and_partial_updates(overlay, shm):
    mounted = overlay(write_store(shm / "store", {"a": [1, 2], "b": [3, 4], "c": [5, 6]}))
    with open(mounted / "a.npy", "ab") as file:
        file.write(npy(7))
    os.rename(mounted / "c.npy", mounted / "d.npy")
    for name in "bd":
        with open(mounted / f"{name}.npy", "r+b") as file:
            file.seek(128)
            file.write(b"\x09")
    assert tree(mounted) == {"a.npy": npy([1, 2], 7), **files_of({"b": [9, 4], "d": [9, 6]})}


def test_a_removed_folder_does_not_come_back_with_its_name(overlay, shm):
    mounted = overlay(write_store(shm / "store", {"d/a": 1, "d/e/b": 2}))
    with fails(errno.ENOTEMPTY):
        os.rmdir(mounted / "d/e")
    os.unlink(mounted / "d/e/b.npy")
    os.rmdir(mounted / "d/e")
    os.rename(mounted / "d", mounted / "old")
    os.makedirs(mounted / "d/e")
    assert tree(mounted) == files_of({"old/a": 1})
    assert sorted(os.listdir(mounted)) == ["d", "old"]


def test_several_stores_lie_under_one_overlay(overlay, shm):
    sources = write_store(shm / "one", {"a": 1}), write_store(shm / "two", {"b": 2})
    mounted = overlay(*sources)
    (mounted / ".snapshots/s").mkdir()
    os.rename(mounted / "one/a.npy", mounted / "two/a.npy")
    np.save(mounted / "two/b.npy", 3)
    np.save(mounted / "top.npy", 4)
    mounted.unmount()
    mounted = overlay(*sources)
    assert tree(mounted) == files_of({"two/a": 1, "two/b": 3, "top": 4})
    assert tree(mounted / ".snapshots/s") == files_of({"one/a": 1, "two/b": 2})
