"""export with --dtype, --rename and --model."""

import json
import struct

import numpy as np
import pytest
from cli_support import bfloat16, listed, refused, save_safetensors

import npyfs


def hard_values(dtype):
    """Each neighbouring pair of float16 values gives a tie, and the values on both sides of it."""
    halves = np.arange(0x7C00, dtype="u2").view("f2").astype(dtype)
    ties = (halves[:-1] + halves[1:]) / 2
    near = [ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), halves, [np.inf, 1e-40]]
    values = np.concatenate(near).astype(dtype)
    return np.concatenate([values, -values])


@pytest.mark.parametrize("to", ["float16", "float32", "float64"])
@pytest.mark.parametrize("stored", ["<f2", "<f4", ">f4", "<f8"])
def test_floats_round_once_as_in_numpy(cli, tmp_path, stored, to):
    values = hard_values(np.dtype(stored).newbyteorder("=") if stored != "<f2" else "f4")
    values = np.asfortranarray(values.astype(stored).reshape(2, -1))
    np.savez(tmp_path / "m.npz", x=values, steps=np.arange(3))
    done = cli("export", "--dtype", to, tmp_path / "m.npz", tmp_path / "o.safetensors")
    found = npyfs.open(tmp_path / "o.safetensors")
    assert found["x"].dtype == to and found["x"].tobytes() == values.astype(to).tobytes()
    assert found["steps"].dtype == "int64" and done.stderr == ""


def test_a_double_is_not_rounded_twice_on_its_way_to_bfloat16(cli, tmp_path):
    tie = 1 + 2.0**-8
    np.savez(tmp_path / "m.npz", x=[tie, np.nextafter(tie, 2), np.nan])
    cli("export", "--dtype", "bfloat16", tmp_path / "m.npz", tmp_path / "o.safetensors")
    assert listed(cli, tmp_path / "o.safetensors") == {"x": ("bfloat16", (3,))}
    found = npyfs.open(tmp_path / "o.safetensors")["x"]
    assert np.array_equal(found, [1, 1 + 2.0**-7, np.nan], equal_nan=True)


def test_an_overflow_is_told(cli, tmp_path):
    np.savez(tmp_path / "m.npz", mask=np.array([0, -3e38, -np.inf, 7e4], "f4"))
    done = cli("export", "--dtype", "float16", tmp_path / "m.npz", tmp_path / "o.npz")
    assert "mask: 2 of its values lay outside the range of float16" in done.stderr
    assert np.load(tmp_path / "o.npz")["mask"].tolist() == [0, -np.inf, -np.inf, np.inf]


@pytest.mark.parametrize(
    "options, message",
    [
        (["--dtype", "int8"], "found --dtype int8, expected float16"),
        (["--dtype", "q4_0"], "found --dtype q4_0"),
        (["--shard-size", "1M"], "--shard-size needs --model"),
        (["--model", "--shard-size", "big"], "expected a size such as 2G"),
        (["--model", "--append"], "--append needs a .npy file"),
    ],
)
def test_bad_options(cli, tmp_path, options, message):
    assert message in refused(cli, 2, "export", *options, tmp_path / "m.npz", tmp_path / "o")


@pytest.mark.parametrize("out", ["o.safetensors", "o.npz", "o.irpa", "o"])
def test_renaming(cli, tmp_path, out):
    np.savez(tmp_path / "m.npz", **{"module.a.gamma": [1.0], "module.b": [2.0]})
    rules = ["--rename", r"^module\.=", "--rename", r"(.)\.gamma=\1/weight"]
    cli("export", *rules, tmp_path / "m.npz", tmp_path / out)
    assert {k: v[0] for k, v in npyfs.open(tmp_path / out).items()} == {"a/weight": 1, "b": 2}


def test_two_tensors_cannot_get_one_name(cli, tmp_path):
    np.savez(tmp_path / "m.npz", a1=[1], a2=[2])
    said = refused(cli, 1, "export", "--rename", "[0-9]=", tmp_path / "m.npz", tmp_path / "o.npz")
    assert "both a1 and a2 would be named a" in said and not (tmp_path / "o.npz").exists()


CONFIG = """{
  "limit": [0.0, Infinity],
  "q": {"dtype": "int4"},
  "text_config": {"dtype": "float32", "model_type": "llama"},
  "dtype": "float32"
}
"""


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    sizes = {"a": 100, "b": 100, "c": 1000, "d": 10}
    tensors = {name: np.full(size, ord(name), "f4") for name, size in sizes.items()}
    save_safetensors(folder / "model.safetensors", tensors)
    (folder / "config.json").write_text(CONFIG)
    (tmp_path / "blob").write_bytes(bytes(range(256)))
    (folder / "tokenizer.model").symlink_to(tmp_path / "blob")
    for other in "empty.txt", ".gitattributes", "tf_model.h5", "pytorch_model.bin.index.json":
        (folder / other).touch()
    return folder


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def metadata_of(path):
    data = path.read_bytes()
    return json.loads(data[8 : 8 + struct.unpack_from("<Q", data)[0]]).get("__metadata__")


def test_a_model_is_sharded_and_keeps_its_other_files(cli, model, tmp_path):
    out = tmp_path / "out"
    for _ in range(2):
        cli("export", "--model", "--shard-size", "1K", model, out)
    shards = [f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3)]
    others = ["config.json", "empty.txt", "tokenizer.model"]
    assert names_in(out) == sorted([*shards, "model.safetensors.index.json", *others])
    assert json.loads((out / "model.safetensors.index.json").read_text()) == {
        "metadata": {"total_size": 4840},
        "weight_map": {"a": shards[0], "b": shards[0], "c": shards[1], "d": shards[2]},
    }
    assert all((out / name).read_bytes() == (model / name).read_bytes() for name in others)
    assert all(metadata_of(out / shard) == {"format": "pt"} for shard in shards)
    assert cli("diff", "-q", model, out).returncode == 0


def test_old_weights_that_would_be_loaded_instead_are_refused(cli, model, tmp_path):
    cli("export", "--model", model, tmp_path / "out")
    before = names_in(tmp_path / "out")
    said = refused(cli, 1, "export", "--model", "--shard-size", "1K", model, tmp_path / "out")
    assert "found model.safetensors, which could be loaded in place of the new weights" in said
    assert names_in(tmp_path / "out") == before


def test_the_config_follows_the_type(cli, model, tmp_path):
    cli("export", "--model", "--dtype", "bfloat16", model, tmp_path / "out")
    assert (tmp_path / "out/config.json").read_text() == CONFIG.replace("float32", "bfloat16")


def test_each_component_of_a_pipeline_gets_its_own_weights(cli, tmp_path):
    files = {
        "model_index.json": "{}",
        "scheduler/scheduler_config.json": "{}",
        "text_encoder/config.json": "{}",
        "unet/config.json": '{"_diffusers_version": "0.30"}',
    }
    weights = ["text_encoder/model.safetensors", "unet/diffusion_pytorch_model.safetensors"]
    for name, text in files.items():
        (tmp_path / "m" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "m" / name).write_text(text)
    for number, name in enumerate(weights):
        save_safetensors(tmp_path / "m" / name, {"w": bfloat16(number)})
    cli("export", "--model", tmp_path / "m", tmp_path / "out")
    assert names_in(tmp_path / "out") == sorted([*files, *weights])
    assert [npyfs.open(tmp_path / "out" / name)["w"][0] for name in weights] == [0, 1]


def test_a_source_with_no_config_says_so(cli, model, tmp_path):
    done = cli("export", "--model", model / "model.safetensors", tmp_path / "out")
    assert "no config.json" in done.stderr and names_in(tmp_path / "out") == ["model.safetensors"]


def test_one_tensor_as_a_view(cli, tmp_path):
    np.savez(tmp_path / "m.npz", w=np.arange(6, dtype="i2").reshape(2, 3), b=[0.5])
    for out, expected in {"w.csv": b"0,1,2\n3,4,5\n", "w.bin": bytes([0, 0, 1, 0, 2, 0])}.items():
        cli("export", tmp_path / "m.npz", tmp_path / out, "w" if out == "w.csv" else "w[0]")
        assert (tmp_path / out).read_bytes() == expected
    said = refused(cli, 1, "export", tmp_path / "m.npz", tmp_path / "all.txt")
    assert "a .txt file holds one tensor, but found 2" in said
