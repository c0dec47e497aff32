"""Exports, in the libraries and runtimes that they are made for."""

import subprocess
import sys

import numpy as np
import pytest

from support.arrays import arrays_in, assert_same, npy

PLAIN = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()


@pytest.fixture
def source(tmp_path):
    """A store, and what typed formats should hold for it."""
    values = np.arange(24).reshape(2, 3, 4)
    arrays = {f"plain/{np.dtype(dtype).name}": values.astype(dtype) for dtype in PLAIN}
    arrays["fortran"] = np.asfortranarray([[1, 2, 3], [4, 5, 6]])
    arrays["swapped"] = np.asfortranarray(values.astype(">f4"))
    arrays["scalar"] = np.array(1.5)
    arrays["empty"] = np.zeros((0, 3), "f4")
    np.savez(tmp_path / "source.npz", **arrays)
    expected = {
        name: np.array(array, array.dtype.newbyteorder("<"), order="C")
        for name, array in arrays.items()
    }
    return tmp_path / "source.npz", expected


def test_safetensors(cli, source, tmp_path):
    library = pytest.importorskip("safetensors.numpy")
    path, expected = source
    cli("export", path, tmp_path / "o.safetensors")
    loaded = library.load_file(tmp_path / "o.safetensors")
    assert loaded.keys() == expected.keys()
    for name, array in expected.items():
        assert_same(loaded[name], array)


def test_fortran_order_through_a_mount(cli, mount, tmp_path):
    library = pytest.importorskip("safetensors.numpy")
    mnt = mount()
    np.save(mnt / "x.npy", np.asfortranarray([[1, 2, 3], [4, 5, 6]]))
    cli("export", mnt, tmp_path / "o.safetensors")
    exported = library.load_file(tmp_path / "o.safetensors")["x"]
    assert exported.tolist() == np.load(mnt / "x.npy").tolist() == [[1, 2, 3], [4, 5, 6]]


def test_a_torch_checkpoint_keeps_its_types(cli, tmp_path):
    torch = pytest.importorskip("torch")
    library = pytest.importorskip("safetensors.torch")
    weight = torch.arange(12.0).reshape(3, 4)
    state = {"t": weight.t(), "h": weight.bfloat16()[:, ::2], "e": weight.to(torch.float8_e4m3fn)}
    torch.save({"model": state}, tmp_path / "c.pt")
    cli("export", tmp_path / "c.pt", tmp_path / "o.safetensors")
    loaded = library.load_file(tmp_path / "o.safetensors")
    for name, tensor in state.items():
        assert loaded[f"model/{name}"].dtype == tensor.dtype
        assert torch.equal(loaded[f"model/{name}"].float(), tensor.float())


def test_gguf_is_widened_and_its_metadata_becomes_strings(cli, tmp_path):
    gguf = pytest.importorskip("gguf")
    safetensors = pytest.importorskip("safetensors")
    kind = gguf.GGMLQuantizationType.Q4_0
    blocks = gguf.quantize(np.random.default_rng(0).normal(size=(3, 64)).astype("f4"), kind)
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_block_count(2)
    writer.add_array("words", ["a", "b"])
    writer.add_tensor("w", blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    cli("export", tmp_path / "m.gguf", tmp_path / "o.safetensors")
    with safetensors.safe_open(tmp_path / "o.safetensors", "np") as exported:
        assert_same(exported.get_tensor("w"), gguf.dequantize(blocks, kind))
        strings = {"general.architecture": "llama", "llama.block_count": "2", "words": '["a","b"]'}
        assert exported.metadata() == {**strings, "format": "pt"}


def test_a_real_model_with_one_weight_replaced(cli, mount, tmp_path):
    safetensors = pytest.importorskip("safetensors")
    hub = pytest.importorskip("huggingface_hub")
    try:
        model = hub.hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    except OSError as error:
        pytest.skip(f"cannot download the model: {error}")

    name = "encoder.layer.3.output.dense.weight"
    mnt = mount("-o", f"overlay={tmp_path / 'edits'}", model)
    np.save(mnt / f"{name}.npy", np.load(mnt / f"{name}.npy") * 2)
    out = tmp_path / "o.safetensors"
    cli("export", mnt, out)

    with safetensors.safe_open(model, "np") as old, safetensors.safe_open(out, "np") as new:
        names = old.keys()
        assert len(names) > 100 and new.keys() == names
        assert new.metadata() == old.metadata() == {"format": "pt"}
        for each in names:
            assert_same(new.get_tensor(each), old.get_tensor(each) * (2 if each == name else 1))
    out.unlink()


def test_irpa(cli, source, tmp_path):
    runtime = pytest.importorskip("iree.runtime")
    path, expected = source
    library = pytest.importorskip("safetensors.numpy")
    library.save_file({"x": np.ones(2)}, tmp_path / "m", {"key": "value"})
    cli("export", tmp_path / "m", tmp_path / "described.irpa")
    described = runtime.ParameterIndex()
    described.load(str(tmp_path / "described.irpa"))
    assert [name for name, _ in described.items()] == ["x"]

    cli("export", path, tmp_path / "o.irpa")
    index = runtime.ParameterIndex()
    index.load(str(tmp_path / "o.irpa"))
    entries = dict(index.items())
    assert entries.keys() == expected.keys()
    for name, array in expected.items():
        assert_same(runtime.parameter_index_entry_as_numpy_ndarray(entries[name]), array)


PROGRAM = """
util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<4xf32>
util.global private @b = #flow.parameter.named<"model"::"b"> : tensor<4xbf16>
func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %w = util.global.load @w : tensor<4xf32>
  %b = util.global.load @b : tensor<4xbf16>
  %product = arith.mulf %x, %w : tensor<4xf32>
  %wide = arith.extf %b : tensor<4xbf16> to tensor<4xf32>
  %sum = arith.addf %product, %wide : tensor<4xf32>
  return %product, %sum : tensor<4xf32>, tensor<4xf32>
}
"""


def test_iree_reads_its_input_and_parameters_and_writes_its_results(cli, mount, tmp_path):
    compiler = pytest.importorskip("iree.compiler")
    pytest.importorskip("iree.runtime")
    options = {"target_backends": ["llvm-cpu"], "extra_args": ["--iree-llvmcpu-target-cpu=generic"]}
    (tmp_path / "m.vmfb").write_bytes(compiler.compile_str(PROGRAM, **options))

    mnt = mount()
    for name, spec in {"x": "4xf32=1,2,3,4", "w": "4xf32=10,20,30,40", "b": "4xbf16=0.5"}.items():
        with open(mnt / f"{name}.npy", "wb") as file:
            cli("array", spec, stdout=file)
    cli("export", mnt, tmp_path / "model.irpa", "w", "b")

    run_module = [sys.executable, "-m", "iree._runtime.scripts.iree_run_module"]
    flags = [
        "--device=local-sync",
        "--module=m.vmfb",
        "--function=main",
        "--parameters=model=model.irpa",
        f"--input=@{mnt}/x.npy",
        f"--output=@{mnt}/y.npy",
        f"--output=+{mnt}/y.npy",
    ]
    subprocess.run([*run_module, *flags], cwd=tmp_path, check=True)

    product = np.array([10, 40, 90, 160], "f4")
    assert np.array_equal(arrays_in((mnt / "y.npy").read_bytes()), [product, product + 0.5])
    assert cli("export", mnt, "-", "y/1", text=False).stdout == npy(product + 0.5)

    flags[3] = f"--parameters=model={mnt}/model.irpa"
    np.save(mnt / "w.npy", np.full(4, 2, "f4"))
    subprocess.run([*run_module, *flags], cwd=tmp_path, check=True)
    assert np.load(mnt / "y.npy").tolist() == [2, 4, 6, 8]
