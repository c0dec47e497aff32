"""Which of a folder's weights show, and that all the others are named."""

import json
import pickle

import numpy as np
import pytest
from small_stores import safetensors, write_store

from support import pickles
from support.archives import refusal
from support.sources import assert_release_still_works, assert_source, read_source
from support.stores import listing, safetensors_entry, safetensors_file, safetensors_of


def write_list(path, weight_map, **metadata):
    path.write_text(json.dumps({"metadata": metadata, "weight_map": weight_map}))


def test_weights_that_are_passed_over_are_named_and_fail_no_check(cli, tmp_path):
    write_store(tmp_path / "model.safetensors", {"w": 1})
    others = ["pytorch_model.bin", "onnx/model.onnx", "a/b/c/d/e.npy", "flax_model.msgpack"]
    for name in [*others, "training_args.bin", "notes.txt", ".cache/x.safetensors"]:
        write_store(tmp_path / name, {"other": 2})
    (tmp_path / "latest").symlink_to("a")
    assert_source(
        tmp_path,
        {"w": 1},
        "passed over flax_model.msgpack, latest (a link to a folder), pytorch_model.bin;",
        f"{tmp_path}/onnx: passed over model.onnx;",
        f"{tmp_path}/a/b/c/d: passed over e.npy;",
    )
    assert "model.onnx" in cli("check", tmp_path).stderr


def test_so_are_an_empty_array_and_a_checkpoint_that_is_called_a_tar_archive(cli, tmp_path):
    saver = pickles.Saver()
    np.save(tmp_path / "a.npy", 1)
    (tmp_path / "b.npy").touch()
    (tmp_path / "checkpoint.tar").write_bytes(saver.save({"w": saver.tensor(np.ones(2))}))
    (tmp_path / "pictures.tar").write_bytes(bytes(1024))
    assert_source(tmp_path, {"a": 1}, "b.npy: passed over", "passed over checkpoint.tar;")
    cli("check", tmp_path)


def test_a_long_list_of_them_loses_no_name(tmp_path):
    write_store(tmp_path / "model.safetensors", {"w": 1})
    names = [f"{'step' * 10}{number}.pt" for number in range(100)]
    for name in names:
        (tmp_path / name).touch()
    said = " ".join(read_source(tmp_path)[1])
    assert all(name in said for name in names)


def test_a_newer_format_counts_only_where_the_others_have_no_tensor(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"pickled": np.ones(1)}))
    write_store(tmp_path / "empty.safetensors", {}, {"step": "3"})
    assert_source(tmp_path, {"pickled": np.ones(1)})
    write_store(tmp_path / "part/x.safetensors", {"w": 1})
    assert_source(tmp_path, {"part/w": 1}, "passed over a.pkl")


def test_a_list_of_shards_beside_the_single_file(cli, tmp_path):
    shards = {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}
    write_list(tmp_path / "model.safetensors.index.json", shards, total_size=16)
    write_store(tmp_path / "model.safetensors", {"single": 0})
    assert_source(tmp_path, {"single": 0}, "model.safetensors.index.json is passed over")
    assert listing(tmp_path)["metadata"] == {}
    assert cli("check", tmp_path, check=False).returncode == 1
    write_store(tmp_path / shards["b"], {"b": 2})
    assert f"{shards['a']} is missing" in refusal(tmp_path)
    write_store(tmp_path / shards["a"], {"a": 1})
    assert_source(tmp_path, {"a": 1, "b": 2}, "passed over model.safetensors;")


def shards_from_zero(folder):
    for number in range(3):
        write_store(folder / f"model-0000{number}-of-00002.safetensors", {f"w{number}": number})
    return "w0"


def test_shards_that_count_from_zero(tmp_path):
    shards_from_zero(tmp_path)
    assert_source(tmp_path, {"w0": 0, "w1": 1, "w2": 2})


def test_a_shard_may_have_the_name_of_a_list_within_its_own(cli, tmp_path):
    name = "a.safetensors.index.json-00001-of-00001.safetensors"
    (tmp_path / name).write_bytes(safetensors_of({"w": ("U8", (1,), b"1")}))
    assert cli("ls", tmp_path).stdout.startswith("w\t")


def variant_shards(folder, list_name="m.safetensors.index.fp16.json"):
    shards = {f"w{n}": f"m-0000{n}-of-00002.fp16.safetensors" for n in (1, 2)}
    for name, file in shards.items():
        write_store(folder / "unet" / file, {name: 1})
    write_list(folder / "unet" / list_name, shards)
    write_store(folder / "vae/m.fp16.safetensors", {"w": 1})


@pytest.mark.parametrize("name", ["m.safetensors.index.fp16.json", "m.safetensors.fp16.index.json"])
def test_the_shards_of_a_variant_are_one_model(tmp_path, name):
    variant_shards(tmp_path, name)
    assert_source(tmp_path, {"unet/w1": 1, "unet/w2": 1, "vae/w": 1})
    for number in (2, 1):
        shard = f"m-0000{number}-of-00002.fp16.safetensors"
        (tmp_path / "unet" / shard).unlink()
        assert f"{shard} is missing" in refusal(tmp_path)


def dense_modules(folder):
    write_store(folder / "model.safetensors", {"w": 1, "x": 1})
    write_store(folder / "2_Dense/model.safetensors", {"linear.weight": 2})
    (folder / "modules.json").write_text("[]")
    return "2_Dense/linear.weight"


def test_a_module_that_does_not_load_is_named(tmp_path):
    dense_modules(tmp_path)
    (tmp_path / "2_Dense/model.safetensors").write_text("version https://git-lfs.github.com/")
    assert_source(tmp_path, {"w": 1, "x": 1}, "the module 2_Dense is left out")


@pytest.mark.parametrize("make", [shards_from_zero, variant_shards, dense_modules])
def test_names_and_overlays_of_the_release_keep_working(tmp_path, make):
    assert_release_still_works(tmp_path / "store", make(tmp_path / "store"), tmp_path / "overlay")


def test_a_new_overlay_has_only_the_present_names_and_only_its_own_store(tmp_path):
    import npyfs

    variant_shards(tmp_path / "store")
    with npyfs.open(tmp_path / "store", overlay=tmp_path / "overlay") as edited:
        assert "unet/w1" in edited and "unet/m-00001-of-00002.fp16/w1" not in edited
    write_store(tmp_path / "store/vae/m.fp16.safetensors", {"w": 2})
    with pytest.raises(ValueError, match="belongs to another store"):
        npyfs.open(tmp_path / "store", overlay=tmp_path / "overlay")


def test_a_training_run_opens_from_the_top(tmp_path):
    saver = pickles.Saver()
    folder = tmp_path / "iter_0000100/mp_rank_00"
    folder.mkdir(parents=True)
    (folder / "model_optim_rng.pt").write_bytes(saver.save({"w": saver.tensor(np.ones(2))}))
    assert_source(tmp_path, {"iter_0000100/mp_rank_00/w": np.ones(2)})


def test_a_deep_model_counts_before_a_pickle_beside_it(tmp_path):
    """Accelerate saves its state so."""
    folder = tmp_path / "checkpoints/checkpoint_0"
    write_store(folder / "model.safetensors", {"w": 1})
    (folder / "random_states_0.pkl").write_bytes(pickle.dumps({"seed": np.ones(1)}))
    assert_source(tmp_path, {"checkpoints/checkpoint_0/w": 1}, "passed over random_states_0.pkl")


@pytest.mark.parametrize("name", ["epoch=0.ckpt", "model.safetensors"])
def test_a_folder_that_is_named_like_weights_is_a_folder(tmp_path, name):
    write_store(tmp_path / name / "model.safetensors", {"w": 1})
    (tmp_path / "last.ckpt").symlink_to(name)
    assert_source(tmp_path, {f"{name}/w": 1}, "last.ckpt (a link to a folder)")


def test_weights_beyond_the_rules_are_not_called_none(tmp_path):
    write_store(tmp_path / "a/b/c/d/model.safetensors", {"w": 1})
    said = refusal(tmp_path)
    assert "a/b/c/d: passed over model.safetensors" in said and "that its rules take" in said


def test_an_unzipped_checkpoint_is_called_one(tmp_path):
    (tmp_path / "model/data").mkdir(parents=True)
    for name in ("data.pkl", "version"):
        (tmp_path / "model" / name).touch()
    assert "was unzipped" in refusal(tmp_path) and "was unzipped" in refusal(tmp_path / "model")


def test_trailing_bytes_are_a_fault_but_hide_nothing(cli, tmp_path):
    (tmp_path / "a.safetensors").write_bytes(safetensors({"w": 1}) + b"extra")
    assert_source(tmp_path / "a.safetensors", {"w": 1}, "5 trailing bytes")
    assert cli("check", tmp_path, check=False).returncode == 1


def test_an_empty_tensor_that_is_longer_than_any_array_takes_no_other_with_it(tmp_path):
    header = {"w": safetensors_entry("I64", [], 0, 8)}
    header["odd"] = safetensors_entry("U8", [0, 2**63], 8, 8)
    (tmp_path / "a.safetensors").write_bytes(safetensors_file(header, bytes(8)))
    assert_source(tmp_path, {"w": 0}, "odd is left out")


def test_a_gap_among_the_files_of_ranks_is_named_even_where_no_chunk_shows_it(tmp_path):
    for rank, part in [(1, 1), (1, 2), (2, 1)]:
        offsets = json.dumps({f"w{part}": {"saved_offsets": [rank - 1]}})
        path = tmp_path / f"shard-0000{rank}-model-0000{part}-of-00002.safetensors"
        write_store(path, {f"w{part}": [rank]}, {"DCP_SHARDING_INFO": offsets})
    assert_source(tmp_path, {"w1": [1, 2], "w2": [1]}, "shard-00002-model-00002-of-00002")


def test_numbers_that_python_writes_and_json_lacks(tmp_path):
    entry = {**safetensors_entry("I64", [], 0, 8), "hash": 2**64 - 1}
    (tmp_path / "a.safetensors").write_bytes(safetensors_file({"w": entry}, bytes(8)))
    odd = {"loss": float("nan"), "range": [float("-inf"), 2**63, 2**63 - 1], "text": 'NaN"]'}
    write_list(tmp_path / "model.safetensors.index.json", {"w": "a.safetensors"}, **odd)
    assert_source(tmp_path, {"w": 0})
    expected = {"loss": "nan", "range": ["-inf", str(2**63), 2**63 - 1], "text": 'NaN"]'}
    assert listing(tmp_path)["metadata"] == expected
