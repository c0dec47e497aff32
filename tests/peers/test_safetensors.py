"""safetensors files and lists of shards. The format's library has the last word, where it is."""

import importlib.util
import json
import os
import struct

import numpy as np
import pytest

from support import stores
from support.stores import safetensors_entry as entry
from support.stores import safetensors_file, safetensors_of

TWO = struct.pack("<f", 2)
ONE_FLOAT = json.dumps(entry("F32", [1], 0, 4)).encode()


@pytest.fixture
def library():
    return pytest.importorskip("safetensors.numpy")


def assert_library_agrees(data, *, accepted):
    if not importlib.util.find_spec("safetensors"):
        return
    import safetensors

    if accepted:
        safetensors.deserialize(data)
    else:
        with pytest.raises(safetensors.SafetensorError):
            safetensors.deserialize(data)


def test_every_numpy_type_and_the_metadata(mount, library, tmp_path):
    random = np.random.default_rng(1)
    types = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8"]
    arrays = {
        f"{np.dtype(dtype).name}/π.{len(shape)}": np.asarray(random.random(shape) * 99).astype(
            dtype
        )
        for dtype in types
        for shape in [(), (5,), (0, 3), (2, 3, 4)]
    }
    metadata = {"format": "np", "note": 'a "quoted"\n\0 é'}
    library.save_file(arrays, tmp_path / "model", metadata=metadata)
    stores.assert_same_arrays(stores.load_all(mount(tmp_path / "model")), arrays)
    assert stores.listing(tmp_path / "model")["metadata"] == metadata


def test_the_corpus(mount, library, corpus):
    paths = sorted(corpus.glob("*/*.safetensors"))
    assert paths
    for path in paths:
        stores.assert_same_arrays(stores.load_all(mount(path)), library.load_file(path))


ACCEPTED = {
    "57 bytes": b'{"x":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}'.ljust(57),
    "a length that reads as a brace": (b'{"x":%s}' % ONE_FLOAT).ljust(ord("{")),
    "white space": b' \n\t{ "x" :\r\n %s }  ' % ONE_FLOAT,
    "long leading space": b" " * 600 + b'{"x":%s}' % ONE_FLOAT,
    "null metadata": b'{"__metadata__":null,"x":%s}' % ONE_FLOAT,
    "metadata last": b'{"x":%s,"__metadata__":{"weight_map":"b"}}' % ONE_FLOAT,
    "long metadata": b'{"__metadata__":{"a":"%s"},"x":%s}' % (b"v" * 2 * stores.MIB, ONE_FLOAT),
    "unknown fields": b'{"x":{"more":[{"a":1.5}],%s}' % ONE_FLOAT[1:],
    "an escaped name": b'{"\\u0078":%s}' % ONE_FLOAT,
    "a repeated name": b'{"x":{"dtype":"U8","shape":[4],"data_offsets":[0,4]},"x":%s}' % ONE_FLOAT,
}


@pytest.mark.parametrize("case", ACCEPTED)
def test_unusual_headers(mount, tmp_path, case):
    data = safetensors_file(ACCEPTED[case], TWO)
    assert_library_agrees(data, accepted=True)
    mounted = mount(stores.write(tmp_path / "model", data))
    stores.assert_same_arrays(stores.load_all(mounted), {"x": np.float32([2])})


def test_a_length_that_reads_as_a_zip_signature(tmp_path):
    header = (b'{"x":%s}' % ONE_FLOAT).ljust(int.from_bytes(b"PK\3\4", "little"))
    path = stores.write(tmp_path / "model", safetensors_file(header, TWO))
    assert [tensor["name"] for tensor in stores.listing(path)["tensors"]] == ["x"]
    path.unlink()


def test_names_that_cannot_be_paths_are_escaped(mount, tmp_path):
    paths = {
        "": "%%",
        "../up": "%%../up",
        "a\0b": "%%a%00b",
        "a": "a",
        "__metadata__\0": "%%__metadata__%00",
        ".raw/x": "%%.raw/x",
    }
    data = safetensors_of({name: ("U8", [], bytes([i])) for i, name in enumerate(paths)})
    assert_library_agrees(data, accepted=True)
    found = stores.load_all(mount(stores.write(tmp_path / "model", data)))
    assert found == {path: i for i, path in enumerate(paths.values())}


def test_an_unknown_type_is_left_out(mount, tmp_path):
    data = safetensors_of({"new": ("F3_E1M1", [8], b"abc"), "x": ("F32", [1], TWO)})
    mounted = mount(stores.write(tmp_path / "model", data))
    stores.assert_same_arrays(stores.load_all(mounted), {"x": np.float32([2])})
    assert "new" in mounted.stderr() and "unknown dtype F3_E1M1" in mounted.stderr()


def test_packed_rows_need_not_fill_whole_bytes(mount, tmp_path):
    data = safetensors_of({"x": ("F4", [2, 3], bytes([0x10, 0x32, 0x54]))})
    assert_library_agrees(data, accepted=True)
    mounted = mount(stores.write(tmp_path / "model", data))
    assert np.load(mounted / "x.npy").tolist() == [[0, 0.5, 1], [1.5, 2, 3]]
    assert np.load(mounted / ".raw/x.npy").tobytes() == bytes([0x10, 0x32, 0x54])


DAMAGED = {
    "gap": ({"x": entry("F32", [1], 4, 8)}, 8, "tensor x: found a gap"),
    "overlap": (
        {"a": entry("U8", [4], 0, 4), "b": entry("U8", [4], 2, 6)},
        6,
        "b: found an overlap",
    ),
    "cut data": ({"x": entry("F32", [2], 0, 8)}, 4, "cut short"),
    "wrong size": ({"x": entry("F32", [3], 0, 8)}, 8, "x: found 8 bytes, expected 12"),
    "half a byte": ({"x": entry("F4", [3], 0, 2)}, 2, "tensor x"),
    "reversed": ({"x": entry("U8", [0], 4, 0)}, 4, "data_offsets"),
    "negative": ({"x": entry("U8", [-1], 0, 0)}, 0, "dimension"),
    "fraction": ({"x": entry("U8", [1.5], 0, 1)}, 1, "dimension"),
    "overflow": ({"x": entry("F32", [1 << 62, 4], 0, 0)}, 0, "tensor x"),
    "no shape": ({"x": {"dtype": "U8", "data_offsets": [0, 0]}}, 0, "no shape"),
    "no object": ({"x": 3}, 0, "no dtype"),
    "numeric metadata": (
        {"__metadata__": {"step": 3}},
        0,
        "step: found a value that is not a string",
    ),
    "NUL padding": (b'{"x":%s}\0\0' % ONE_FLOAT, 4, "found 0x00"),
    "last comma": (b'{"x":%s,}' % ONE_FLOAT, 4, "expected a key"),
    "not UTF-8": (b'{"\xff":%s}' % ONE_FLOAT, 4, "bad JSON"),
    "unclosed": (b'{"x":%s' % ONE_FLOAT, 4, "cut short"),
    "deep": (b'{"x":' + b"[" * 100_000, 0, "depth"),
}


@pytest.mark.parametrize("case", DAMAGED)
def test_damage_is_named(tmp_path, case):
    header, data_size, words = DAMAGED[case]
    data = safetensors_file(header, bytes(data_size))
    assert_library_agrees(data, accepted=False)
    assert words in stores.refusal(stores.write(tmp_path / "model", data))


@pytest.mark.parametrize("size", [9, 30, -1])
def test_a_cut_off_download_says_what_to_do(tmp_path, size):
    data = safetensors_of({"x": ("F32", [1], TWO)})[:size]
    said = stores.refusal(stores.write(tmp_path / "model", data))
    assert f"cut short: found {len(data)} bytes" in said and "download" in said


def write_shards(folder, shards, weight_map=None):
    for file, names in shards.items():
        tensors = {name: ("U8", [], file[:1].encode()) for name in names}
        stores.write(folder / file, safetensors_of(tensors))
    weight_map = weight_map or {name: file for file, names in shards.items() for name in names}
    return stores.write(folder / "list", json.dumps({"weight_map": weight_map}).encode())


def test_shards_from_the_hub_library(mount, tmp_path):
    torch = pytest.importorskip("torch")
    hub = pytest.importorskip("huggingface_hub")
    state = {f"layer.{i}.weight": torch.full((64, 8), float(i)) for i in range(5)}
    arrays = {name: tensor.numpy() for name, tensor in state.items()}
    for safe, name in [(True, "model.safetensors"), (False, "pytorch_model.bin")]:
        hub.save_torch_state_dict(state, tmp_path, max_shard_size=5000, safe_serialization=safe)
        path = tmp_path / f"{name}.index.json"
        stores.assert_same_arrays(stores.load_all(mount(path)), arrays)
        assert stores.listing(path)["metadata"]["total_size"] == 5 * 64 * 8 * 4


def test_shards_lie_beside_the_link_and_not_its_target(mount, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    write_shards(snapshot, {"a": ["x"], "b": ["y"]})
    for number, name in enumerate(["a", "b", "list"]):
        os.rename(snapshot / name, blobs / str(number))
        os.symlink(f"../blobs/{number}", snapshot / name)
    assert stores.load_all(mount(snapshot / "list")) == {"x": ord("a"), "y": ord("b")}


def test_the_list_chooses_between_copies_and_hides_nothing(mount, tmp_path):
    path = write_shards(tmp_path, {"a": ["x", "y", "unlisted"], "b": ["y"]}, {"x": "a", "y": "b"})
    assert stores.load_all(mount(path)) == {"x": ord("a"), "y": ord("b"), "unlisted": ord("a")}


def test_faulty_shards_are_named(tmp_path):
    path = write_shards(tmp_path, {"one": ["x"], "two": ["y"]}, {"x": "one", "z": "two"})
    assert "shard two: found no tensor z" in stores.refusal(path)
    os.truncate(tmp_path / "two", 20)
    assert "shard two: cut short" in stores.refusal(path)
    (tmp_path / "two").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "shard two: found a Git LFS pointer" in stores.refusal(path)
    os.unlink(tmp_path / "two")
    assert "two" in stores.refusal(path) and "download" in stores.refusal(path)


def test_a_list_cannot_lead_out_of_its_folder(tmp_path):
    write_shards(tmp_path, {"outside": ["x"]})
    (tmp_path / "model").mkdir()
    for file in ["../outside", "sub/../../outside", str(tmp_path / "outside")]:
        assert "folder" in stores.refusal(write_shards(tmp_path / "model", {}, {"x": file}))


def test_a_list_that_names_itself_is_refused(tmp_path):
    assert "shard list" in stores.refusal(write_shards(tmp_path, {}, {"x": "list"}))
