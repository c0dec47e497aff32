"""IREE's parameter archives, against iree.runtime where it can make or read them."""

import os
import struct

import numpy as np
import pytest

from support import stores
from support.stores import Irpa, irpa_blob


@pytest.fixture
def runtime():
    return pytest.importorskip("iree.runtime")


def as_bytes(data):
    return np.frombuffer(bytes(data), "u1")


def read_with_iree(runtime, path):
    index = runtime.ParameterIndex()
    index.load(str(path), format="irpa")
    arrays = {}
    for name, entry in index.items():
        if entry.is_splat:
            arrays[name] = np.resize(as_bytes(entry.splat_pattern), entry.length)
        elif entry.metadata.startswith((b"TENSORv0:", b"PYTORCH:")):
            arrays[name] = runtime.parameter_index_entry_as_numpy_ndarray(entry).copy()
        else:
            arrays[name] = as_bytes(entry.file_view)
    return arrays


def test_typed_entries_from_iree(mount, runtime, tmp_path):
    types = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
    arrays = {f"a/{dtype}": np.arange(6).astype(dtype).reshape(3, 2) for dtype in types}
    arrays["scalar"] = np.array(1.5)
    index = runtime.ParameterIndex()
    for name, array in arrays.items():
        runtime.parameter_index_add_numpy_ndarray(index, name, array)
    index.create_archive_file(str(tmp_path / "model"))
    stores.assert_same_arrays(stores.load_all(mount(tmp_path / "model")), arrays)


def test_untyped_entries_and_splats_from_iree(mount, runtime, tmp_path):
    entries = {"data": np.arange(5, dtype="f4")}
    expected = {"data": as_bytes(entries["data"])}
    for dtype in ["i1", "f2", "f4", "f8"]:
        entries[dtype] = runtime.SplatValue(np.array(-3, dtype), 300_001)
        expected[dtype] = as_bytes(np.full(300_001, -3, dtype))
    runtime.save_archive_file(entries, tmp_path / "model")
    stores.assert_same_arrays(stores.load_all(mount(tmp_path / "model")), expected)


def test_the_corpus(mount, runtime, corpus):
    paths = sorted(corpus.glob("*/*.irpa"))
    assert paths
    for path in paths:
        stores.assert_same_arrays(stores.load_all(mount(path)), read_with_iree(runtime, path))


def test_iree_reads_the_archives_that_these_tests_build(runtime, tmp_path):
    archive = Irpa().data(b"x", b"abcd", irpa_blob("int16", [2])).splat(b"s", b"ab", 4)
    found = read_with_iree(runtime, stores.write(tmp_path / "model", archive.build()))
    stores.assert_same_arrays(found, {"x": np.frombuffer(b"abcd", "i2"), "s": as_bytes(b"abab")})


def test_blobs_give_types_to_every_kind_of_entry(mount, tmp_path):
    (tmp_path / "sub").mkdir()
    stores.write(tmp_path / "sub/weights", b"..." + struct.pack("<2i", 5, 6))
    archive = (
        Irpa()
        .data(b"half", bytes.fromhex("803f0040"), irpa_blob("bfloat16", [2], "PYTORCH:"))
        .splat(b"eighth", b"\x3e", 3, irpa_blob("float8_e5m2", [3], "PYTORCH:"))
        .splat(b"pairs", struct.pack("<2d", 1, 2), 40, irpa_blob("float64", [5]))
        .external(b"far", b"sub/weights", 3, 8, irpa_blob("int32", [2, 1]))
    )
    expected = {
        "half": np.float32([1, 2]),
        "eighth": np.float32([1.5] * 3),
        "pairs": np.float64([1, 2, 1, 2, 1]),
        "far": np.int32([[5], [6]]),
    }
    mounted = mount(stores.write(tmp_path / "model", archive.build()))
    stores.assert_same_arrays(stores.load_all(mounted), expected)


def test_a_blob_that_does_not_fit_leaves_bytes(mount, tmp_path):
    blobs = [b"", b"notes", b"PYTORCH:{", b"TENSORv0:[]", irpa_blob("unknown", [4], "PYTORCH:")]
    blobs += [irpa_blob("int16", [3]), irpa_blob("int16", [-2]), irpa_blob("int16", [2], "OTHER:")]
    archive = Irpa()
    for number, blob in enumerate(blobs):
        archive.data(b"%d" % number, b"abcd", blob)
    found = stores.load_all(mount(stores.write(tmp_path / "model", archive.build())))
    stores.assert_same_arrays(found, {str(i): as_bytes(b"abcd") for i in range(len(blobs))})


def test_linked_headers_and_entries_that_do_not_show(mount, tmp_path):
    first = Irpa().entry(Irpa.ERASED, b"gone").data(b"x", b"1").entry(9, b"future", bytes(5))
    second = Irpa().data(b"y", b"2").data(b"x", b"3")
    data = stores.pad(first.build(next_header=1024), 1024) + stores.pad(second.build(512), 512)
    mounted = mount(stores.write(tmp_path / "model", data + Irpa().data(b"z", b"4").build()))
    expected = {"x": as_bytes(b"1"), "y": as_bytes(b"2"), "z": as_bytes(b"4")}
    stores.assert_same_arrays(stores.load_all(mounted), expected)
    assert "unknown entry type 9" in mounted.stderr() and "same name" in mounted.stderr()


def test_many_external_entries_share_one_descriptor(mount, tmp_path):
    stores.write(tmp_path / "weights", bytes(range(200)))
    archive = Irpa()
    for i in range(200):
        archive.external(b"%d" % i, b"weights", i, 1)
    mounted = mount(stores.write(tmp_path / "model", archive.build()))
    assert stores.load_all(mounted) == {str(i): i for i in range(200)}
    assert len(os.listdir(f"/proc/{mounted.pid}/fd")) < 50


def test_an_external_entry_cannot_lead_out_of_its_folder(tmp_path):
    outside = stores.write(tmp_path / "outside", b"abcd")
    (tmp_path / "model").mkdir()
    for path in [b"../outside", b"a/../../outside", bytes(outside)]:
        data = Irpa().external(b"x", path, 0, 4).build()
        assert "folder" in stores.refusal(stores.write(tmp_path / "model/archive", data))


def patched(offset, value):
    data = Irpa().data(b"x", b"abcd").build()
    return data[:offset] + struct.pack("<Q", value) + data[offset + 8 :]


DAMAGED = {
    "cut header": (Irpa().build()[:50], "cut short"),
    "cut data": (Irpa().data(b"x", b"abcd").build()[:-1], "cut short"),
    "version": (b"IRPA\1" + Irpa().build()[5:], "version 1.0"),
    "count": (patched(32, 2), "found 1 whole entries, expected 2"),
    "entry size": (patched(96, 0), "found 0 whole entries"),
    "short entry": (Irpa().entry(Irpa.DATA, b"x").build(), "entry x: found an entry of 60 bytes"),
    "name": (patched(96 + 20, 2**64 - 1), "found a name"),
    "data": (patched(96 + 68, 5), "entry x: found data of 5 bytes"),
    "no pattern": (Irpa().splat(b"x", b"", 4).build(), "pattern of 0 bytes"),
    "huge splat": (Irpa().splat(b"x", b"a", 2**64 - 1).build(), "entry x"),
    "loop": (Irpa().build(96) + Irpa().build(2**64 - 96), "link back"),
    "stray link": (Irpa().build(8) + bytes(96), "no header at byte 8"),
    "missing file": (Irpa().external(b"x", b"absent", 0, 4).build(), "absent"),
    "short file": (Irpa().external(b"x", b"model", 0, 9999).build(), "cut short"),
    "NUL in path": (Irpa().external(b"x", b"model\0", 0, 4).build(), "NUL"),
}


@pytest.mark.parametrize("case", DAMAGED)
def test_damage_is_named(tmp_path, case):
    data, words = DAMAGED[case]
    assert words in stores.refusal(stores.write(tmp_path / "model", data))
