"""npyfs.open: checkpoints as mappings, with no mount."""

import json
import pickle
import struct
from collections.abc import Mapping, MutableMapping

import numpy as np
import pytest

import npyfs


@pytest.fixture
def model(tmp_path):
    """A safetensors file whose data is not aligned."""
    header = {
        "__metadata__": {"format": "pt"},
        "fc.weight": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]},
        "fc.half": {"dtype": "BF16", "shape": [3], "data_offsets": [8, 14]},
    }
    text = json.dumps(header).encode().ljust(201)
    data = np.float32([1.5, 2.5]).tobytes() + bytes.fromhex("803f 0040 80bf")
    path = tmp_path / "model.safetensors"
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def test_a_checkpoint_is_a_mapping_of_views(model):
    with npyfs.open(model) as store:
        assert isinstance(store, Mapping) and not isinstance(store, MutableMapping)
        assert list(store) == ["fc.weight", "fc.half"]
        assert store.metadata == {"format": "pt"}
        assert store["fc.half"].dtype == "float32" and store["fc.half"].tolist() == [1, 2, -1]
        assert store.raw("fc.half").tobytes().hex() == "803f004080bf"
        weight = store["fc.weight"]
        assert np.shares_memory(weight, store["fc.weight"]) and not weight.flags.writeable
        with pytest.raises(KeyError, match="fc.bias"):
            store["fc.bias"]
    model.unlink()
    assert store.closed and weight.tolist() == [1.5, 2.5]


def test_a_tensor_tells_its_stored_type(model):
    tensor = npyfs.open(model).tensor("fc.half")
    assert (tensor.dtype, tensor.shape, tensor.nbytes) == ("bfloat16", (3,), 6)
    assert np.asarray(tensor, dtype="int8").tolist() == [1, 2, -1]


def test_an_update_from_a_store_keeps_stored_types(model, arena):
    arena.update(npyfs.open(model))
    assert arena.tensor("fc.half").dtype == "bfloat16"
    assert arena["fc.weight"].tolist() == [1.5, 2.5]


def test_an_overlay_takes_changes_and_keeps_them(model, tmp_path):
    before = model.read_bytes()
    with npyfs.open(model, overlay=tmp_path / "edits") as store:
        store.update({"fc.half": np.float32([3, 4, 5]), "new": 1})
        del store["fc.weight"]
    store = npyfs.open(model, overlay=tmp_path / "edits")
    assert {name: store[name].tolist() for name in store} == {"fc.half": [3, 4, 5], "new": 1}
    assert store.tensor("fc.half").dtype == "bfloat16"
    assert model.read_bytes() == before


def test_a_pickled_store_opens_again_from_any_folder(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plain, edited = npyfs.open(model.name), npyfs.open(model.name, overlay="edits")
    monkeypatch.chdir("/")
    plain_twin, edited_twin = pickle.loads(pickle.dumps((plain, edited)))
    edited_twin["new"] = 1
    assert list(plain_twin) == list(plain) and edited["new"] == 1
    with pytest.raises(TypeError, match="frozen cannot be pickled"):
        pickle.dumps(edited.freeze())


def test_a_tensor_that_is_left_out_gives_a_warning(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", good=np.arange(3), bad=np.array([{}]))
    with pytest.warns(RuntimeWarning, match="bad") as caught:
        store = npyfs.open(tmp_path / "a.npz")
    assert [warning.filename for warning in caught] == [__file__]
    assert list(store) == ["good"] and store["good"].tolist() == [0, 1, 2]


def test_what_is_no_source_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="model.gguf"):
        npyfs.open(tmp_path / "model.gguf")
    (tmp_path / "model.gguf").write_text("<!DOCTYPE html><html>Not found</html>")
    with pytest.raises((OSError, ValueError), match="HTML"):
        npyfs.open(tmp_path / "model.gguf")
