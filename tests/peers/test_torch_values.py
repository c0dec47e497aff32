"""PyTorch's tensors go into an arena, and come out by DLPack."""

import subprocess
import sys

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import npyfs  # noqa: E402

GRID = torch.arange(12.0).reshape(1, 3, 2, 2)
WAVE = torch.tensor([1 + 2j, 3 - 4j])
TENSORS = {
    "parameter": (torch.nn.Parameter(GRID), GRID),
    "with a graph": (torch.nn.Parameter(GRID) * 2, GRID * 2),
    "channels last": (GRID.contiguous(memory_format=torch.channels_last), GRID),
    "sliced": (GRID[0, 1:, :, 1], torch.tensor([[5.0, 7], [9, 11]])),
    "expanded": (torch.ones(1).expand(2, 3), torch.ones(2, 3)),
    "conj": (WAVE.conj(), torch.tensor([1 - 2j, 3 + 4j])),
    "neg": (WAVE.conj().imag, torch.tensor([-2.0, 4])),
    "sparse": (GRID.to_sparse(), GRID),
    "rank 0": (torch.tensor(True), torch.tensor(True)),
    "empty": (torch.zeros(0, 2), torch.zeros(0, 2)),
}


def dtype_or_skip(name):
    return getattr(torch, name, None) or pytest.skip(f"this torch has no {name}")


@pytest.mark.parametrize("kind", TENSORS)
def test_a_tensor_is_stored_by_its_values(arena, kind):
    arena["x"], expected = TENSORS[kind]
    assert arena["x"].dtype == expected.numpy().dtype
    assert np.array_equal(arena["x"], expected.numpy())


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e5m2fnuz"])
def test_small_floats_keep_their_type(arena, name):
    values = GRID.to(dtype_or_skip(name))[0].transpose(0, 2)
    arena["x"] = values
    assert arena.tensor("x").dtype == name
    assert np.array_equal(arena["x"], values.float().numpy())


@pytest.mark.parametrize("by_dlpack", [False, True])
def test_pairs_of_float4_are_counted_in_elements(arena, by_dlpack):
    pairs = torch.tensor([[0x21, 0x7C]], dtype=torch.uint8).view(dtype_or_skip("float4_e2m1fn_x2"))
    arena["x"] = pairs.__dlpack__(max_version=(1, 1)) if by_dlpack else pairs
    assert arena["x"].tolist() == [[0.5, 1, -2, 6]]


def test_a_tensor_with_no_values_is_refused(arena):
    with pytest.raises(TypeError, match="x: a meta tensor"):
        arena["x"] = torch.zeros(2, device="meta")


@pytest.mark.filterwarnings("ignore:TypedStorage")
@pytest.mark.parametrize("kept", [0, 999])
def test_a_view_of_a_storage_that_has_shrunk_is_refused(arena, kept):
    view = torch.ones(1000)[500:]
    view.storage().resize_(kept)
    with pytest.raises(TypeError, match="x: a Tensor has no memory"):
        arena["x"] = view


def test_a_tensor_on_another_device_is_fetched(arena):
    # The lazy backend is a device with no host memory that needs no hardware. It cannot be undone.
    pytest.importorskip("torch._lazy.ts_backend")
    program = """if True:
        import npyfs, npyfs.torch, sys, torch, torch._lazy.ts_backend
        torch._lazy.ts_backend.init()
        model = torch.nn.Linear(2, 1, bias=False).to("lazy")
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        npyfs.torch.watch(npyfs.Arena(sys.argv[1]), model, optimizer)
        model(torch.tensor([3.0, 4.0]).to("lazy")).sum().backward()
        optimizer.step()
    """
    subprocess.run([sys.executable, "-c", program, arena.path], check=True)
    assert arena["run/grads/weight"].tolist() == [[3, 4]]


@pytest.mark.parametrize("name", ["float32", "int8", "bfloat16", "complex64", "float8_e4m3fn"])
def test_dlpack_goes_both_ways_with_no_copy(arena, name):
    values = GRID.to(dtype_or_skip(name))
    arena["x"] = torch.utils.dlpack.to_dlpack(values)
    out = torch.from_dlpack(arena.tensor("x"))
    assert out.data_ptr() == arena.raw("x").ctypes.data
    arena["x"] = np.zeros(1)
    arena.close()
    assert out.dtype == values.dtype and out.tolist() == values.tolist()


def test_torch_computes_in_a_shared_tensor(arena):
    x = arena.share("x", GRID.shape, torch.float32)
    torch.add(GRID, 1, out=torch.from_dlpack(npyfs.Tensor(x)))
    assert np.array_equal(npyfs.open(arena.path)["x"], GRID.numpy() + 1)
