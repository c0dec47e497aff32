"""Writing GGUF, against gguf-py and llama.cpp."""

import subprocess

import numpy as np
import pytest

import npyfs
from support.processes import require_tools

gguf = pytest.importorskip("gguf")
Q8_0 = gguf.GGMLQuantizationType.Q8_0


def save(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_sample(path, seed=0, alignment=None, **options):
    """Keys of every type with values from the seed, a long vocabulary, and a few tensors."""
    rng = np.random.default_rng(seed)
    writer = gguf.GGUFWriter(path, "test", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    for kind in "uint8 int8 uint16 int16 uint32 int32 uint64 int64".split():
        limits = np.iinfo(kind)
        value = rng.integers(limits.min, limits.max, dtype=kind, endpoint=True)
        getattr(writer, f"add_{kind}")(f"an.{kind}", int(value))
    writer.add_float32("a.float32", rng.normal())
    writer.add_float64("a.float64", float("nan"))
    writer.add_bool("a.bool", True)
    writer.add_array("nested", [[1, 2], [3]])
    writer.add_token_list([rng.bytes(rng.integers(1, 9)) for _ in range(3000)])
    for number in range(4):
        shape = rng.integers(1, 6, rng.integers(1, 5))
        writer.add_tensor(f"t{number}", rng.normal(size=shape).astype(rng.choice(["f2", "f4"])))
    if "endianess" not in options:
        blocks = gguf.quantize(rng.normal(size=(3, 64)).astype("f4"), Q8_0)
        writer.add_tensor("q", blocks, raw_dtype=Q8_0)
    save(writer)
    return path


def keys_of(path):
    """Each key's types and bytes."""
    fields = gguf.GGUFReader(path).fields
    return {
        name: (field.types, [part.tobytes() for part in field.parts])
        for name, field in fields.items()
        if name != "GGUF.tensor_count"
    }


@pytest.mark.parametrize("seed", range(6))
def test_an_unedited_file_comes_out_as_it_went_in(cli, tmp_path, seed):
    original = write_sample(tmp_path / "m.gguf", seed, [None, 8, 4096][seed % 3])
    cli("export", original, tmp_path / "o.gguf")
    assert (tmp_path / "o.gguf").read_bytes() == original.read_bytes()


def test_a_big_endian_file_becomes_its_little_endian_twin(cli, tmp_path):
    write_sample(tmp_path / "big.gguf", endianess=gguf.GGUFEndian.BIG)
    little = write_sample(tmp_path / "little.gguf", endianess=gguf.GGUFEndian.LITTLE)
    cli("export", tmp_path / "big.gguf", tmp_path / "o.gguf")
    assert (tmp_path / "o.gguf").read_bytes() == little.read_bytes()


def test_a_split_set_becomes_one_file(cli, tmp_path):
    write_sample(tmp_path / "m.gguf", split_max_tensors=2)
    cli("export", tmp_path / "m-00002-of-00003.gguf", tmp_path / "o.gguf")
    assert (tmp_path / "o.gguf").read_bytes() == write_sample(tmp_path / "one.gguf").read_bytes()


def test_an_edited_quantized_tensor_is_written_as_floats(cli, mount, tmp_path):
    original = write_sample(tmp_path / "m.gguf")
    mnt = mount("-o", f"overlay={tmp_path / 'edits'}", original)
    assert (mnt / "model.gguf").read_bytes() == original.read_bytes()
    edited = np.load(mnt / "q.npy") + np.float32(0.001)
    np.save(mnt / "q.npy", edited)
    (mnt / "t0.npy").unlink()

    notice = "q was edited, and is written as float32 in place of q8_0"
    assert notice in cli("export", mnt, tmp_path / "o.gguf").stderr
    assert (mnt / "model.gguf").read_bytes() == (tmp_path / "o.gguf").read_bytes()
    assert notice in mnt.errors()
    found = {tensor.name: tensor.data for tensor in gguf.GGUFReader(tmp_path / "o.gguf").tensors}
    assert list(found) == ["t1", "t2", "t3", "q"] and np.array_equal(found["q"], edited)
    assert keys_of(tmp_path / "o.gguf") == keys_of(original)


def test_refusals(cli, mount, tmp_path):
    np.savez(tmp_path / "m.npz", x=[1.0])
    done = cli("export", tmp_path / "m.npz", tmp_path / "o.gguf", check=False)
    assert done.returncode == 1 and "have to come from a source that is one GGUF" in done.stderr
    assert not (mount(tmp_path / "m.npz") / "model.gguf").exists()

    with npyfs.open(write_sample(tmp_path / "m.gguf"), overlay=tmp_path / "edits") as edited:
        edited["flags"] = np.ones(2, bool)
    done = cli("export", tmp_path / "edits", tmp_path / "o.gguf", check=False)
    assert done.returncode == 1 and "flags: gguf cannot hold bool" in done.stderr
    assert not (tmp_path / "o.gguf").exists()


def write_llama(path, width=256):
    """A model of one layer and random weights, whose vocabulary is the bytes."""
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_context_length(256)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_head_count(4)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types([2, 3, 3] + [6] * 256)
    shapes = {"token_embd": (len(tokens), width), "output": (len(tokens), width)}
    shapes |= dict.fromkeys(["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"], width)
    for part in "attn_q attn_k attn_v attn_output ffn_gate ffn_up ffn_down".split():
        shapes[f"blk.0.{part}"] = width, width
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", rng.normal(0, 0.1, shape).astype("f4"))
    save(writer)


def generate(model):
    """llama-completion prints through a logging thread, and now and then ends before that does."""
    command = ["llama-simple", "-m", model, "-n", "12", "a"]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True).stdout


def test_llama_cpp_generates_from_the_mount_and_from_the_export(cli, mount, tmp_path):
    require_tools("llama-quantize", "llama-simple")
    original, exported = tmp_path / "q.gguf", tmp_path / "o.gguf"
    write_llama(tmp_path / "m.gguf")
    command = ["llama-quantize", tmp_path / "m.gguf", original, "Q4_K_M"]
    subprocess.run(command, check=True, capture_output=True)

    mnt = mount("-o", f"overlay={tmp_path / 'edits'}", original)
    cli("export", mnt, exported)
    assert exported.read_bytes() == original.read_bytes()
    assert generate(mnt / "model.gguf") == generate(original)

    # One of two opposite rows always scores highest, and they are those of "X" and "Y".
    head = np.zeros_like(np.load(mnt / "output.weight.npy"))
    head[3 + ord("X")], head[3 + ord("Y")] = 1, -1
    np.save(mnt / "output.weight.npy", head)
    cli("export", mnt, exported)
    text = generate(mnt / "model.gguf")
    assert text == generate(exported) and text.count(b"X") + text.count(b"Y") == 12
