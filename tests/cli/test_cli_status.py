"""npyfs status."""

import numpy as np
import pytest
from cli_support import bfloat16, refused, save_safetensors

import npyfs


@pytest.fixture
def store(tmp_path):
    names = "kept", "edited", "reshaped", "gone", "moved", "covered", "cover", "in/a", "in/b"
    return save_safetensors(tmp_path / "m", {name: bfloat16(1, 2) for name in names})


def status(cli, source):
    return [tuple(line.split("\t")) for line in cli("status", source).stdout.splitlines()]


def test_every_kind_of_change(cli, mount, store, tmp_path):
    mnt = mount("-o", f"overlay={tmp_path / 'edits'}", store)
    assert status(cli, mnt) == []
    (mnt / "kept.npy").chmod(0o600)
    np.save(mnt / "edited.npy", np.zeros(2, "f4"))
    np.save(mnt / "reshaped.npy", np.zeros((2, 3)))
    (mnt / "gone.npy").unlink()
    (mnt / "moved.npy").rename(mnt / "in/moved.npy")
    np.save(mnt / "moved.npy", 1)
    (mnt / "cover.npy").rename(mnt / "covered.npy")
    np.save(mnt / "in/new.npy", 1)
    expected = [
        ("M", "edited"),
        ("M", "reshaped", "bfloat16 (2,) -> float64 (2, 3)"),
        ("D", "gone"),
        ("R", "moved", "in/moved"),
        ("D", "covered"),
        ("R", "cover", "covered"),
        ("A", "moved"),
        ("A", "in/new"),
    ]
    assert status(cli, mnt) == expected
    assert status(cli, mnt / "in") == [("A", "moved"), ("A", "new")]
    mnt.unmount()
    assert status(cli, tmp_path / "edits") == expected


def test_a_rename_that_is_undone_is_no_change(cli, mount, store, tmp_path):
    mnt = mount("-o", f"overlay={tmp_path / 'edits'}", store)
    (mnt / "in").rename(mnt / "out")
    assert status(cli, mnt) == [("R", "in/a", "out/a"), ("R", "in/b", "out/b")]
    assert status(cli, mnt / "out") == [("A", "a"), ("A", "b")]
    (mnt / "out").rename(mnt / "in")
    assert status(cli, mnt) == []


def test_an_arena_beside_the_overlay_is_no_change(cli, mount, shm, store, tmp_path):
    mnt = mount("--arena", shm / "a", "-o", f"overlay={tmp_path / 'edits'}", f"base={store}")
    np.save(mnt / "scratch.npy", 1)
    (mnt / "base/gone.npy").unlink()
    assert status(cli, mnt) == [("D", "base/gone")]


def test_no_mount_is_needed(cli, store, tmp_path):
    with npyfs.open(store, overlay=tmp_path / "edits") as edited:
        edited["a\tb"] = np.zeros(1)
    assert status(cli, tmp_path / "edits") == [("A", r"a\x09b")]
    assert "found no overlay" in refused(cli, 1, "status", store)
