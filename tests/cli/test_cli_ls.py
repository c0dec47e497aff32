"""ls and check, and how every command selects and prints names."""

import json
import os
import zipfile

import numpy as np
import pytest
from cli_support import bfloat16, listed, refused, save_safetensors, small_model

from support.arrays import npy

ONE = np.ones(1, "f4")


def test_listing(cli, tmp_path):
    tensors = {"w": np.zeros((2, 3), "f4"), "a/s": np.array(7), "h": bfloat16(1, 2)}
    store = save_safetensors(tmp_path / "m", tensors, {"k": "v\u009b"})
    assert cli("ls", store).stdout.splitlines() == [
        "w\tfloat32\t(2, 3)\t24",
        "a/s\tint64\t()\t8",
        "h\tbfloat16\t(2,)\t4",
        "3 tensors, 9 values, 36 bytes",
    ]
    text = cli("ls", store, "--json").stdout
    assert text.isascii()
    assert json.loads(text) == {
        "tensors": [
            {"name": "w", "dtype": "float32", "shape": [2, 3], "bytes": 24},
            {"name": "a/s", "dtype": "int64", "shape": [], "bytes": 8},
            {"name": "h", "dtype": "bfloat16", "shape": [2], "bytes": 4},
        ],
        "metadata": {"k": "v\u009b"},
    }


def test_a_source_with_no_tensors(cli, tmp_path):
    store = save_safetensors(tmp_path / "m", {})
    assert json.loads(cli("ls", "--json", store).stdout) == {"tensors": [], "metadata": {}}
    assert json.loads(cli("show", "--json", store).stdout) == {"tensors": []}
    assert cli("ls", store).stdout == "0 tensors, 0 values, 0 bytes\n"


def test_names_cannot_drive_a_terminal_or_break_json(cli, tmp_path):
    names = [
        "\x1b]0;title\x07",
        "a\nb\tc",
        "nul\0here",
        'q"\\',
        "\u009b2J",
        "\u202eflip",
        "π😀",
        "",
    ]
    store = save_safetensors(tmp_path / "m", dict.fromkeys(names, np.full(1, np.nan, "f4")))
    assert list(listed(cli, store)) == names
    assert [t["name"] for t in json.loads(cli("show", "--json", store).stdout)["tensors"]] == names
    for args in (["ls"], ["show"]):
        text = cli(*args, store).stdout
        assert text.replace("\t", "").replace("\n", "").isprintable()
        assert all(shown in text for shown in ("nul\\x00here", "a\\x0ab\\x09c", "π😀"))
    assert "did you mean '\\x1b]0;title\\x07'" in refused(cli, 1, "show", store, "0;title")


def test_a_name_that_is_not_utf8(cli, shm):
    cli("import", shm / "a", "-", b"caf\xe9", input=npy(ONE), text=False)
    assert list(listed(cli, shm / "a")) == ["caf\ufffd"]
    assert cli("ls", shm / "a").stdout.startswith("caf\\xe9\t")


@pytest.mark.parametrize(
    ("patterns", "selected"),
    [
        (["w[0]"], ["w[0]"]),
        (["w[01]"], ["w0", "w1"]),
        (["w1", "w?"], ["w1", "w0"]),
        (["*bias"], ["run/fc.bias"]),
        (["run"], ["run/fc.weight", "run/fc.bias"]),
        (["run/"], ["run/fc.weight", "run/fc.bias"]),
    ],
)
def test_selecting(cli, tmp_path, patterns, selected):
    names = ["w0", "w1", "w[0]", "run/fc.weight", "run/fc.bias", "runner"]
    store = save_safetensors(tmp_path / "m", dict.fromkeys(names, ONE))
    shown = json.loads(cli("show", "--json", store, *patterns).stdout)["tensors"]
    assert [each["name"] for each in shown] == selected


@pytest.mark.parametrize("typed", ["fc.wieght", "FC.WEIGHT", "fc.weight.npy", "fc/weight", "weig"])
def test_a_mistyped_name_gets_the_nearest(cli, tmp_path, typed):
    small_model(tmp_path / "m")
    for args in (["show", "m"], ["export", "m", "out.npz"], ["import", "arena", "m"]):
        assert "did you mean 'fc.weight'?" in refused(cli, 1, *args, typed, cwd=tmp_path)
    assert os.listdir(tmp_path) == ["m"]


def test_a_name_like_no_other_gets_no_guess(cli, tmp_path):
    small_model(tmp_path / "m")
    assert "did you mean" not in refused(cli, 1, "show", tmp_path / "m", "optimizer")
    assert "no tensor matches 'x*'" in refused(cli, 1, "show", tmp_path / "m", "fc.bias", "x*")


def test_a_mount_is_a_source(cli, mount):
    mnt = mount()
    (mnt / "run").mkdir()
    np.save(mnt / "run/x.npy", ONE)
    (mnt / ".snapshots/s").mkdir()
    (mnt / "y.npy").write_bytes(npy(ONE, np.arange(2)))
    assert list(listed(cli, mnt)) == ["run/x", "y/0", "y/1"]
    assert list(listed(cli, mnt / "run")) == ["x"]
    assert list(listed(cli, mnt / ".snapshots/s")) == ["run/x"]
    assert cli("check", mnt).stderr == ""


def test_check_is_quiet_about_what_is_sound(cli, shm):
    small_model(shm / "m")
    cli("import", shm / "arena", shm / "m")
    for source in ("m", "arena"):
        done = cli("check", shm / source)
        assert (done.stdout, done.stderr) == ("", "")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_check_names_every_damaged_member(cli, tmp_path, save):
    path = tmp_path / "m.npz"
    noise = np.random.default_rng(0).integers(256, size=3 << 20, dtype="u1")
    save(path, first=noise, sound=noise, last=noise)
    with zipfile.ZipFile(path) as archive, open(path, "r+b") as file:
        for name in ("first.npy", "last.npy"):
            file.seek(archive.getinfo(name).header_offset + (2 << 20))
            file.write(b"damage")
    said = refused(cli, 1, "check", path)
    assert "first" in said and "last" in said and "sound" not in said
    assert said.endswith("found 2 faults\n")


def test_check_fails_where_a_tensor_is_left_out(cli, tmp_path):
    np.savez(tmp_path / "m.npz", fine=ONE, objects=np.array([{}]))
    assert "objects" in cli("ls", tmp_path / "m.npz").stderr
    assert "objects" in refused(cli, 1, "check", tmp_path / "m.npz")


def test_check_finds_what_was_cut_short(cli, shm):
    save_safetensors(shm / "m", {"weights": np.ones(1 << 20, "f4")})
    cli("import", shm / "arena", shm / "m")
    for source, file, words in (("m", "m", "cut short"), ("arena", "arena/heap", "weights")):
        os.truncate(shm / file, 1 << 20)
        assert words in refused(cli, 1, "check", shm / source)
