"""Published models, with every tensor compared through real mounts."""

import itertools
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from support.archives import assert_shows, names_in

hub = pytest.importorskip("huggingface_hub")
safetensors = pytest.importorskip("safetensors")

pytestmark = pytest.mark.timeout(900)


def download(repository, *files):
    """The folder of a snapshot in the hub's cache, with these files in it."""
    try:
        paths = [hub.hf_hub_download(repository, name) for name in files]
    except Exception as error:  # Each version of the client has other ways to say "offline".
        pytest.skip(f"cannot download {repository}: {error}")
    return Path(paths[0]).parent


def assert_equals_safetensors(mounted, path):
    with safetensors.safe_open(path, "np") as oracle:
        names = set(oracle.keys())
        assert names_in(mounted) == names and len(names) > 100
        for name in names:
            found, expected = np.load(mounted / f"{name}.npy"), oracle.get_tensor(name)
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape), name
            assert np.array_equal(found, expected), name


@pytest.fixture
def folder(tmp_path):
    """Unlike tmp_path, it does not keep hundreds of megabytes after the test."""
    with tempfile.TemporaryDirectory(dir=tmp_path) as path:
        yield Path(path)


def test_gpt2_is_dumped_and_copied_into_an_arena(folder, mount):
    model = download("openai-community/gpt2", "model.safetensors") / "model.safetensors"
    store = mount(model)
    assert_equals_safetensors(store, model)

    dump, arena = folder / "dump", folder / "arena"
    subprocess.run(["cp", "-r", store.path, dump], check=True)
    assert_equals_safetensors(dump, model)

    first = mount("--arena", arena)
    subprocess.run(["cp", "-r", f"{dump}/.", first.path], check=True)
    first.unmount()
    assert_equals_safetensors(mount(arena), model)


@pytest.fixture(scope="module")
def snapshot():
    return download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors", "config.json")


@pytest.fixture
def weights(snapshot):
    return pytest.importorskip("safetensors.torch").load_file(snapshot / "model.safetensors")


def test_a_cache_snapshot_by_its_folder(mount, snapshot):
    assert_equals_safetensors(mount(snapshot), snapshot / "model.safetensors")


def test_bfloat16_shards(mount, weights, folder):
    halved = {name: t.bfloat16() if t.is_floating_point() else t for name, t in weights.items()}
    hub.save_torch_state_dict(halved, folder, max_shard_size="10MB")
    index = folder / "model.safetensors.index.json"
    assert len(set(json.loads(index.read_text())["weight_map"].values())) > 2
    expected = {n: (t.float() if t.is_floating_point() else t).numpy() for n, t in halved.items()}
    assert_shows(mount(folder), expected)
    assert names_in(mount(index)) == set(expected)


def test_a_checkpoint_with_optimizer_state(mount, weights, folder):
    torch = pytest.importorskip("torch")
    parameters = [t.clone().requires_grad_() for t in weights.values() if t.is_floating_point()]
    optimizer = torch.optim.AdamW(parameters)
    sum(parameter.square().sum() for parameter in parameters).backward()
    optimizer.step()
    state = optimizer.state_dict()
    torch.save({"model": weights, "optimizer": state, "epoch": 1}, folder / "checkpoint.pt")

    expected = {f"model/{name}": tensor.numpy() for name, tensor in weights.items()}
    for number, slots in state["state"].items():
        expected |= {f"optimizer/state/{number}/{slot}": t.numpy() for slot, t in slots.items()}
    assert len(expected) == len(weights) + 3 * len(parameters)
    assert_shows(mount(folder / "checkpoint.pt"), expected)


def test_quantized_gguf(mount, snapshot, folder):
    gguf = pytest.importorskip("gguf")
    names = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "BF16"]
    kinds = itertools.cycle(gguf.GGMLQuantizationType[name] for name in names)
    writer = gguf.GGUFWriter(folder / "model.gguf", "bert")
    weights = pytest.importorskip("safetensors.numpy").load_file(snapshot / "model.safetensors")
    weights = {name: array for name, array in weights.items() if array.dtype == np.float32}
    for name, array in weights.items():
        kind = next(kinds) if array.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(name, gguf.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    tensors = gguf.GGUFReader(folder / "model.gguf").tensors
    assert {tensor.tensor_type.name for tensor in tensors} == {*names, "F32"}
    expected = {t.name: gguf.dequantize(t.data, t.tensor_type) for t in tensors}
    assert all(expected[name].shape == array.shape for name, array in weights.items())
    assert_shows(mount(folder / "model.gguf"), expected)
