"""What export writes. tests/peers/test_exported.py loads it with each format's own library."""

import json
import os
import struct
import subprocess
import zipfile

import numpy as np
import pytest
from cli_support import bfloat16, listed, q8_0_npy, refused, save_safetensors, small_model

from support import PROGRAM, SOAK
from support.arrays import assert_same, header, npy
from support.files import tree
from support.processes import sh

A = np.arange(6, dtype="f4").reshape(2, 3)
ARRAYS = {
    "fortran": np.asfortranarray(A),
    "dir/swapped": np.arange(700_000, dtype=">i4"),
    "empty": np.zeros((0, 2)),
    "scalar": np.array(True),
    "π": np.array([(1, "é")], [("a", "i2"), ("b", "U2")]),
}


@pytest.fixture
def source(tmp_path):
    np.savez_compressed(tmp_path / "source.npz", **ARRAYS)
    return tmp_path / "source.npz"


def test_npz_is_what_numpy_would_save(cli, source, tmp_path):
    cli("export", source, tmp_path / "out.npz")
    with zipfile.ZipFile(tmp_path / "out.npz") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert members == {f"{name}.npy": npy(array) for name, array in ARRAYS.items()}
    assert (tmp_path / "out.npz").read_bytes().index(npy(ARRAYS["empty"])) % 64 == 0
    with np.load(tmp_path / "out.npz") as loaded:
        assert_same(loaded["π"], ARRAYS["π"])
    sh('unzip -tq "$1"', tmp_path / "out.npz")


def test_npz_of_more_members_than_plain_zip_counts(cli, tmp_path):
    store = save_safetensors(tmp_path / "m", {str(i): ("U8", [1], 1) for i in range(66_000)})
    cli("export", store, tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as loaded:
        assert (len(loaded.files), loaded["65999"].tolist()) == (66_000, [0])


@pytest.mark.skipif(not SOAK, reason="writes 4 GiB: set NPYFS_SOAK=1")
@pytest.mark.parametrize("suffix", ["npz", "safetensors", "irpa"])
def test_past_4_gib(cli, tmp_path, suffix):
    size = (4 << 30) + 4096
    store = save_safetensors(tmp_path / "m", {"big": ("F32", [size // 4], size), "after": A})
    out = tmp_path / f"out.{suffix}"
    cli("export", store, out, timeout=900)
    assert cli("export", out, "-", "after", text=False).stdout == npy(A)
    if suffix == "npz":
        with zipfile.ZipFile(out) as archive:
            assert archive.testzip() is None
    out.unlink()


def test_folder_and_stream(cli, source, tmp_path):
    cli("export", source, tmp_path / "out")
    assert tree(tmp_path / "out") == {f"{name}.npy": npy(array) for name, array in ARRAYS.items()}
    assert cli("export", source, "-", text=False).stdout == npy(*ARRAYS.values())


@pytest.mark.parametrize("out", ["o.npz", "o.safetensors", "o.irpa"])
def test_no_tensors(cli, tmp_path, out):
    cli("export", save_safetensors(tmp_path / "m", {}), tmp_path / out)
    assert listed(cli, tmp_path / out) == {}


@pytest.mark.parametrize("out", ["o.safetensors", "o.irpa"])
def test_typed_formats_get_c_order_and_little_endian(cli, source, tmp_path, out):
    names = ["fortran", "dir/swapped", "empty", "scalar"]
    cli("export", source, tmp_path / out, *names)
    plain = [
        np.array(ARRAYS[name], ARRAYS[name].dtype.newbyteorder("<"), order="C") for name in names
    ]
    assert cli("export", tmp_path / out, "-", *names, text=False).stdout == npy(*plain)


def test_safetensors_is_aligned_and_keeps_metadata(cli, tmp_path):
    tensors = {"u": np.ones(3, "u1"), "h": bfloat16(1), "f": A, "d": np.ones(1)}
    cli(
        "export",
        save_safetensors(tmp_path / "m", tensors, {"k\n": "π"}),
        tmp_path / "o.safetensors",
    )
    data = (tmp_path / "o.safetensors").read_bytes()
    (size,) = struct.unpack_from("<Q", data)
    index = json.loads(data[8 : 8 + size])
    assert size % 8 == 0 and index.pop("__metadata__") == {"k\n": "π", "format": "pt"}
    starts = {name: entry["data_offsets"][0] for name, entry in index.items()}
    assert starts == {"d": 0, "f": 8, "h": 32, "u": 34}


def test_irpa_keeps_metadata(cli, tmp_path):
    metadata = {"k\n": "π\0", "format": "pt"}
    cli("export", save_safetensors(tmp_path / "m", {"a": A}, metadata), tmp_path / "o.irpa")
    assert json.loads(cli("ls", "--json", tmp_path / "o.irpa").stdout)["metadata"] == metadata


@pytest.mark.parametrize(
    ("flags", "out", "types"),
    [
        ([], "o.safetensors", ["bfloat16", "float32"]),
        ([], "o.irpa", ["bfloat16", "float32"]),
        ([], "o.npz", ["float32", "float32"]),
        ([], "o.npy", ["float32", "float32"]),
        (["--raw"], "o.npz", ["bfloat16", "q8_0"]),
        (["--raw"], "o.npy", ["bfloat16", "q8_0"]),
    ],
)
def test_types_are_kept_or_widened_exactly(cli, tmp_path, flags, out, types):
    raw, values = q8_0_npy()
    (tmp_path / "in").write_bytes(header("<V2", (2,)) + bfloat16(1, -2)[2] + raw)
    cli("export", *flags, tmp_path / "in", tmp_path / out)
    found = listed(cli, tmp_path / out)
    assert [found[name][0] for name in "01"] == types
    widened = cli("export", tmp_path / out, "-", "0", "1", text=False).stdout
    assert widened == npy(np.array([1, -2], "f4"), values)


def test_raw_blocks_go_into_irpa_as_bytes(cli, tmp_path):
    (tmp_path / "q.npy").write_bytes(q8_0_npy()[0])
    cli("export", "--raw", tmp_path / "q.npy", tmp_path / "o.irpa")
    assert listed(cli, tmp_path / "o.irpa") == {"q": ("uint8", (34,))}


@pytest.mark.parametrize(
    ("name", "data", "args", "words"),
    [
        (
            "bad",
            npy(np.ones(1, "c16")),
            ["o.safetensors"],
            "bad: safetensors cannot hold complex128",
        ),
        ("bad", npy(np.array(["text"])), ["o.irpa"], "bad: irpa cannot hold <U4"),
        ("bad", q8_0_npy()[0], ["o.safetensors", "--raw"], "without --raw it is widened"),
        ("bad", header([("q8_1", "|V36")], (1,)) + bytes(36), ["o.irpa"], "hold q8_1"),
        ("__metadata__", npy(A), ["o.safetensors"], "keeps this name"),
        (b"\xff", npy(A), ["o.safetensors"], "not UTF-8"),
    ],
    ids=["complex128", "text", "raw", "no decoder", "reserved name", "bad name"],
)
def test_what_cannot_be_held_is_refused_by_name(cli, shm, name, data, args, words):
    cli("import", shm / "arena", "-", "a", name, input=npy(A) + data, text=False)
    assert words in refused(cli, 1, "export", "arena", *args, cwd=shm)
    assert os.listdir(shm) == ["arena"]


def test_names_never_lead_out(cli, tmp_path):
    names = [
        "../up",
        f"{tmp_path}/absolute",
        "a/../../b",
        "a//b",
        "",
        "nul\0",
        "x" * 300,
        "a.npy/b",
        "a",
    ]
    store = save_safetensors(tmp_path / "m", {name: np.array(i) for i, name in enumerate(names)})
    cli("export", store, tmp_path / "out")
    cli("export", store, tmp_path / "out.npz")
    files = tree(tmp_path / "out")
    assert sorted(files.values()) == sorted(npy(np.array(i)) for i in range(len(names)))
    with zipfile.ZipFile(tmp_path / "out.npz") as archive:
        assert sorted(archive.namelist()) == sorted(files)
    assert sorted(os.listdir(tmp_path)) == ["m", "out", "out.npz"]

    for out in ("out.safetensors", "out.irpa"):
        cli("export", store, tmp_path / out)
        assert list(listed(cli, tmp_path / out)) == names


def test_a_store_can_replace_itself(cli, tmp_path):
    store = tmp_path / "m.safetensors"
    tensors = small_model(store)
    store.chmod(0o640)
    cli("export", store, store, "fc.bias")
    assert cli("export", store, "-", text=False).stdout == npy(tensors["fc.bias"])
    assert store.stat().st_mode & 0o777 == 0o640


def test_a_named_pipe_is_fed(cli, source, tmp_path):
    os.mkfifo(tmp_path / "pipe.npy")
    with subprocess.Popen([PROGRAM, "export", source, tmp_path / "pipe.npy"]) as run:
        assert (tmp_path / "pipe.npy").read_bytes() == npy(*ARRAYS.values())
    assert run.returncode == 0


@pytest.mark.parametrize(
    "old", [b"some notes, not an array", npy(A)[:-1]], ids=["text", "cut short"]
)
def test_append_refuses_a_file_that_is_not_whole_arrays(cli, source, tmp_path, old):
    (tmp_path / "o.npy").write_bytes(old)
    assert "cannot append" in refused(cli, 1, "export", "--append", source, tmp_path / "o.npy")
    assert (tmp_path / "o.npy").read_bytes() == old


def test_appends_at_the_same_time_all_count(source, tmp_path):
    command = [PROGRAM, "export", "--append", source, tmp_path / "o.npy", "dir/swapped"]
    runs = [subprocess.Popen(command) for _ in range(6)]
    assert [run.wait() for run in runs] == [0] * 6
    assert (tmp_path / "o.npy").read_bytes() == npy(ARRAYS["dir/swapped"]) * 6


def test_onto_a_mount(cli, source, mount):
    mnt = mount()
    cli("export", source, mnt / "dump")
    cli("export", source, mnt, "scalar")
    cli("export", source, mnt / "x.npy", "empty")
    cli("export", source, mnt / "x.npy", "fortran")
    for name in ("x.npy", "new.npy"):
        cli("export", "--append", source, mnt / name, "π", "dir/swapped")
    assert tree(mnt) == {
        **{f"dump/{name}.npy": npy(array) for name, array in ARRAYS.items()},
        "scalar.npy": npy(ARRAYS["scalar"]),
        "x.npy": npy(ARRAYS["fortran"], ARRAYS["π"], ARRAYS["dir/swapped"]),
        "new.npy": npy(ARRAYS["π"], ARRAYS["dir/swapped"]),
    }
    assert "holds only NPY" in refused(cli, 1, "export", source, mnt / "o.npz")
    assert "read-only" in refused(cli, 1, "export", source, mount(source) / "o.npy").lower()
