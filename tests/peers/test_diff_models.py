"""diff on models: a GGUF beside its original, a fine-tuning, and two implementations."""

import json
import os
import pathlib

import numpy as np
import pytest

import npyfs
from support import SOAK
from support.differences import assert_agrees

HEADS, KEY_HEADS, WIDTH, EXPERTS = 4, 2, 64, 3


def rows_of(cli, *args):
    return json.loads(cli("diff", "--json", *args, check=False).stdout)["tensors"]


def interleaved(weights, heads):
    """The order of rows that llama.cpp wants for q and k."""
    halves = weights.reshape(heads, 2, -1, *weights.shape[1:])
    return np.stack([halves[:, 0], halves[:, 1]], axis=2).reshape(weights.shape)


def original_shapes(architecture):
    square, narrow = (WIDTH, WIDTH), (WIDTH * KEY_HEADS // HEADS, WIDTH)
    layer = {"input_layernorm.weight": (WIDTH,), "post_attention_layernorm.weight": (WIDTH,)}
    for name, shape in {"q": square, "k": narrow, "v": narrow, "o": square}.items():
        layer |= {f"self_attn.{name}_proj.weight": shape, f"self_attn.{name}_proj.bias": shape[:1]}
    if architecture.startswith("qwen3"):
        layer |= {f"self_attn.{name}_norm.weight": (WIDTH // HEADS,) for name in "qk"}
    folders = ["mlp"]
    if architecture.endswith("moe"):
        layer["mlp.gate.weight"] = (EXPERTS, WIDTH)
        folders = [f"mlp.experts.{number}" for number in range(EXPERTS)]
    for folder in folders:
        layer |= {f"{folder}.{name}_proj.weight": square for name in ("gate", "up", "down")}
    shapes = {f"model.layers.{n}.{name}": shape for n in (0, 11) for name, shape in layer.items()}
    outer = {"model.embed_tokens.weight": square, "model.norm.weight": (WIDTH,)}
    return {**outer, **shapes, "lm_head.weight": square}


def convert(gguf, path, architecture, tensors, heads=HEADS):
    """Names come from gguf-py's own table, and matrices are quantized by it."""
    number = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}[architecture]
    names, converted = gguf.get_tensor_name_map(number, 12), {}
    for name, values in tensors.items():
        if architecture == "llama" and (".q_proj" in name or ".k_proj" in name):
            values = interleaved(values, HEADS if ".q_proj" in name else KEY_HEADS)
        if ".experts." in name:
            before, after = name.split(".experts.")
            after = after.partition(".")[2]
            values = np.stack([tensors[f"{before}.experts.{n}.{after}"] for n in range(EXPERTS)])
            name = f"{before}.experts.{after}"
        converted[names.get_name(name, (".weight", ".bias"))] = values

    writer = gguf.GGUFWriter(path, architecture)
    if heads:
        writer.add_head_count(heads)
        writer.add_head_count_kv(KEY_HEADS)
    for name, values in converted.items():
        kind = gguf.GGMLQuantizationType.Q8_0 if values.ndim > 1 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def random_model(architecture):
    rng = np.random.default_rng(0)
    shapes = original_shapes(architecture)
    return {name: rng.normal(size=shape).astype("f4") for name, shape in shapes.items()}


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "qwen3moe"])
def test_a_gguf_pairs_with_its_original(cli, tmp_path, architecture):
    gguf = pytest.importorskip("gguf")
    tensors, q8_0 = random_model(architecture), gguf.GGMLQuantizationType.Q8_0
    original = tmp_path / "model.npz"
    np.savez(original, **tensors)
    converted = convert(gguf, tmp_path / "model.gguf", architecture, tensors)

    rows = rows_of(cli, converted, original)
    assert [row["name"] for row in rows] == list(tensors)
    for row in rows:
        b = tensors[row["name"]]
        assert_agrees(row, gguf.dequantize(gguf.quantize(b, q8_0), q8_0) if b.ndim > 1 else b, b)

    backwards = npyfs.diff(tensors, converted)
    assert sorted(row["max_abs"] for row in backwards) == sorted(row["max_abs"] for row in rows)
    assert len({row["name"] for row in backwards}) == len(tensors)
    done = cli("diff", "--atol", 0.1, original, converted, "*11*k_proj.weight[1]")
    assert "Hugging Face" in done.stderr and "No difference in 1 tensor" in done.stdout


@pytest.mark.parametrize(("heads", "words"), [(0, "llama.attention.head_count"), (5, "5 heads")])
def test_a_gguf_whose_heads_do_not_fit(cli, tmp_path, heads, words):
    gguf, tensors = pytest.importorskip("gguf"), random_model("llama")
    np.savez(tmp_path / "model.npz", **tensors)
    converted = convert(gguf, tmp_path / "model.gguf", "llama", tensors, heads)
    done = cli("diff", converted, tmp_path / "model.npz", check=False)
    assert done.returncode == 2 and words in done.stderr


def real_model(name):
    if not SOAK:
        pytest.skip("downloads a model: set NPYFS_SOAK=1")
    hub = pytest.importorskip("huggingface_hub")
    path = hub.hf_hub_download(f"HuggingFaceTB/{name}", "model.safetensors")
    tensors = pytest.importorskip("safetensors.torch").load_file(path)
    return path, {name: tensor.float().numpy() for name, tensor in tensors.items()}


def test_a_real_model_and_its_fine_tuning(cli):
    (a_path, a), (b_path, b) = real_model("SmolLM2-135M"), real_model("SmolLM2-135M-Instruct")
    rows = rows_of(cli, a_path, b_path)
    assert {row["name"] for row in rows} == set(a)
    for row in rows:
        assert_agrees(row, a[row["name"]], b[row["name"]])


def test_a_real_model_and_its_gguf(cli):
    converted = os.environ.get("NPYFS_SMOLLM2_GGUF")
    if not converted:
        pytest.skip("set NPYFS_SMOLLM2_GGUF to a quantized GGUF of SmolLM2-135M")
    gguf, (path, original) = pytest.importorskip("gguf"), real_model("SmolLM2-135M")
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(converted).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 30)
    rows = rows_of(cli, converted, path)
    assert {row["name"] for row in rows} == set(original) and len(rows) == len(stored)
    for row in rows:
        tensor = stored[names.get_name(row["name"], (".weight",))]
        a = gguf.dequantize(tensor.data, tensor.tensor_type)
        if heads := {"attn_q": 9, "attn_k": 3}.get(tensor.name.split(".")[-2]):
            a = a[np.argsort(interleaved(np.arange(len(a)), heads))]
        assert_agrees(row, a, original[row["name"]])
        assert row["cosine"] > 0.99


def test_the_first_module_that_departs_is_named(cli, shm):
    torch = pytest.importorskip("torch")
    import npyfs.torch

    # The names sort backwards, so only the order of computation gives the right answer.
    def implementation(activation):
        torch.manual_seed(0)
        model = torch.nn.Sequential()
        model.add_module("z9", torch.nn.Linear(8, 8))
        model.add_module("y10", activation)
        model.add_module("y2", torch.nn.Linear(8, 8))
        model.add_module("head", torch.nn.Linear(8, 2))
        return model

    x = torch.linspace(-3, 3, 32).reshape(4, 8)
    with npyfs.Arena(shm / "arena") as arena:
        for prefix, approximate in (("exact", "none"), ("quick", "tanh")):
            model = implementation(torch.nn.GELU(approximate))
            with npyfs.torch.record(arena, model, prefix):
                model(x)
            arena[f"{prefix}/a/setting"] = len(prefix) + (prefix == "exact")
        folders = [pathlib.Path(arena.path) / prefix for prefix in ("quick", "exact")]
        rows = rows_of(cli, *folders)
        for row in rows:
            assert_agrees(row, arena[f"quick/{row['name']}"], arena[f"exact/{row['name']}"])
        names = [row["name"].removeprefix("activations/") for row in rows]
        assert [name for name in names if "/" not in name][:4] == ["z9", "y10", "y2", "head"]
        assert "\nfirst: activations/y10, " in cli("diff", *folders, check=False).stdout

        with npyfs.torch.record(arena, model, "bad"):
            model.y10.forward = lambda value: value * float("nan")
            model(x)
        assert cli("show", f"{arena.path}/bad").stdout.endswith("first in activations/y10\n")
