"""What a shell's user expects of NAMEs and SOURCEs."""

import json
import resource

import numpy as np
import pytest
from cli_support import bfloat16, refused, save_safetensors, small_model

import npyfs
from support import mounts

W = np.arange(12, dtype="f4").reshape(3, 4)


def shown(cli, command, *args, key="shape", **options):
    output = cli(command, "--json", *args, **options).stdout
    return {each["name"]: each[key] for each in json.loads(output)["tensors"]}


@pytest.fixture
def store(tmp_path):
    names = ["l.1.w", "l.1.b", "l.10.w", "w", "w1", "v", "odd[0]", "odd", "l/x"]
    return save_safetensors(tmp_path / "m", dict.fromkeys(names, W))


@pytest.mark.parametrize("command", ["ls", "show"])
@pytest.mark.parametrize(
    ("names", "selected"),
    [
        (["l.1"], {"l.1.w": [3, 4], "l.1.b": [3, 4]}),
        (["l.10."], {"l.10.w": [3, 4]}),
        (["l"], {"l/x": [3, 4]}),
        (["v[1]", "v[:, ::2]", "v[1]"], {"v[1]": [4], "v[:, ::2]": [3, 2]}),
        (["odd[0]"], {"odd[0]": [3, 4]}),
        (["l.*.w[-1,0]"], {"l.1.w[-1,0]": [], "l.10.w[-1,0]": []}),
    ],
)
def test_what_a_name_selects(cli, store, command, names, selected):
    assert shown(cli, command, store, *names) == selected
    assert cli(command, store, *names).stderr == ""


def test_a_glob_wins_over_a_slice_with_a_warning(cli, store):
    assert shown(cli, "ls", store, "w[1]") == {"w1": [3, 4]}
    assert "could be a slice of 'w'" in cli("ls", store, "w[1]").stderr


def test_the_values_of_a_slice(cli, store, tmp_path):
    assert shown(cli, "show", store, "v[1:,1]", key="mean") == {"v[1:,1]": 7}
    cli("export", store, tmp_path / "row.npy", "v[-1]")
    assert np.array_equal(np.load(tmp_path / "row.npy"), W[-1])
    assert "v[3]" in refused(cli, 1, "show", store, "v[3]")
    assert "no tensor matches 'nothing[3]'" in refused(cli, 1, "ls", store, "nothing[3]")


def test_several_npy_files(cli, tmp_path):
    (tmp_path / "d").mkdir()
    np.save(tmp_path / "a.npy", W)
    np.save(tmp_path / "d/a.npy", W[0])
    with open(tmp_path / "log.npy", "wb") as file:
        np.save(file, W[1])
        np.save(file, W[2])
    paths = ["a.npy", "d/a.npy", "log.npy"]
    means = {"a": 5.5, "d/a": 1.5, "log/0": 5.5, "log/1": 9.5}
    assert shown(cli, "show", *paths, key="mean", cwd=tmp_path) == means
    assert list(shown(cli, "ls", *(tmp_path / path for path in paths))) == list(means)
    assert shown(cli, "ls", *paths, "a[0]", cwd=tmp_path) == {"a[0]": [4]}
    (tmp_path / "bad.npy").write_text("<html>")
    assert "bad.npy" in refused(cli, 1, "ls", "a.npy", "bad.npy", cwd=tmp_path)


def test_more_files_than_may_be_open(cli, tmp_path):
    for number in range(100):
        np.save(tmp_path / f"{number}.npy", np.array(number))

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))

    means = shown(cli, "show", *tmp_path.glob("*.npy"), key="mean", preexec_fn=limit)
    assert means == {str(number): number for number in range(100)}


def test_files_in_a_mount_have_their_stored_types(cli, mount, tmp_path):
    tensors = {"w": bfloat16(1, 2), "d/v": bfloat16(3), "other": W}
    root = mount(save_safetensors(tmp_path / "m", tensors)).path
    np.save(tmp_path / "outside.npy", W)
    assert shown(cli, "show", root / "w.npy", key="dtype") == {"w": "bfloat16"}
    assert shown(cli, "ls", "v.npy", key="bytes", cwd=root / "d") == {"v": 2}
    assert shown(cli, "show", root / "w.npy", root / "d/v.npy", key="mean") == {"w": 1.5, "d/v": 3}
    types = shown(cli, "ls", root / "w.npy", tmp_path / "outside.npy", key="dtype")
    assert list(types.values()) == ["bfloat16", "float32"]


def test_a_folder_inside_a_store(cli, tmp_path):
    tensors = {"state_dict/a/w": W, "state_dict/b": W[0], "epoch": W[0]}
    store = save_safetensors(tmp_path / "a.ckpt", tensors)
    assert shown(cli, "ls", store / "state_dict") == {"a/w": [3, 4], "b": [4]}
    assert shown(cli, "ls", f"{store}//state_dict//a/") == {"w": [3, 4]}
    assert list(npyfs.open(store / "state_dict/a")) == ["w"]
    for inner in ("state", "epoch", "state_dict/../state_dict"):
        assert f"a.ckpt/{inner}" in refused(cli, 1, "ls", store / inner)
    assert "No such file" in refused(cli, 1, "ls", "state_dict", cwd=tmp_path)


def test_a_snapshot_and_a_folder_of_an_unmounted_arena(cli, arena):
    arena["run/w"] = W
    arena.snapshot("s")
    arena["run/w"] = W[0]
    assert shown(cli, "ls", f"{arena.path}/.snapshots/s") == {"run/w": [3, 4]}
    assert shown(cli, "ls", f"{arena.path}/.snapshots/s/run/") == {"w": [3, 4]}
    assert shown(cli, "ls", f"{arena.path}/run") == {"w": [4]}
    assert "nope" in refused(cli, 1, "ls", f"{arena.path}/.snapshots/nope")
    assert "name of a snapshot" in refused(cli, 1, "ls", f"{arena.path}/.snapshots")


@pytest.mark.parametrize(
    "words", [["run", "mnt"], ["diff", "-o", "ro", "mnt"], ["status", "x=m", "mnt"], ["help"]]
)
def test_a_new_command_hides_no_mount(cli, tmp_path, words):
    mounts.require_fuse()
    point = tmp_path / words[-1]
    point.mkdir()
    for name in {"m", words[0]} - {point.name}:
        small_model(tmp_path / name)
    cli(*words, cwd=tmp_path)
    try:
        assert mounts.is_mounted(point)
    finally:
        cli("unmount", point)


def test_a_file_of_a_commands_name_hides_no_command(cli, tmp_path):
    for name in ("diff", "a", "help"):
        small_model(tmp_path / name)
    assert cli("diff", "a", "diff", cwd=tmp_path).stdout.startswith("No difference")
    assert cli("help", cwd=tmp_path).stdout.startswith("Usage")
    (tmp_path / "empty").mkdir()
    (tmp_path / "diff").write_text("#!/bin/sh\nexit\n")
    assert "empty" in refused(cli, 2, "diff", "a", "empty", cwd=tmp_path)
