"""Indexing a tensor, against NumPy's indexing of all its values."""

import numpy as np
import pytest

import npyfs
from support import SOAK, stores
from support.arrays import assert_same
from support.indices import random_index

ROUNDS = 3000 if SOAK else 150
TYPES = ["?", "i1", ">u2", "f2", "<f4", ">f8", "c16", "S3", ">U2", "M8[s]", "u1,>f4"]


def check_indices(tensor, values, rng, rounds):
    for _ in range(rounds):
        index = random_index(rng, values.shape)
        found, expected = tensor[index], values[index]
        assert type(found) is type(expected), index
        assert_same(np.array(found, order="C"), np.array(expected, order="C"))


def random_array(rng):
    """Of any type and rank; dense in either order, or strided."""
    shape = rng.choice([0, 1, 2, 3, 7], rng.integers(5), p=[0.04, 0.16, 0.2, 0.3, 0.3])
    dtype = np.dtype(TYPES[rng.integers(len(TYPES))])
    array = rng.integers(0, 2 if dtype.kind == "b" else 120, shape).astype(dtype)
    array = array.transpose(rng.permutation(array.ndim))
    return array[(*(slice(None, None, rng.choice([1, 1, -1, 2])) for _ in shape), ...)]


def test_memory_of_any_type_and_order():
    rng = np.random.default_rng(0)
    for _ in range(ROUNDS):
        array = random_array(rng)
        check_indices(npyfs.Tensor(array), array, rng, 10)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_files_of_any_type_and_order(tmp_path, save):
    rng = np.random.default_rng(1)
    arrays = {str(number): random_array(rng) for number in range(ROUNDS)}
    arrays["large"] = np.asfortranarray(rng.random((300, 1500)))
    save(tmp_path / "all.npz", **arrays)
    store = npyfs.open(tmp_path / "all.npz")
    for name, array in arrays.items():
        check_indices(store.tensor(name), array, rng, 10)


def test_strided_tensors_in_a_checkpoint(tmp_path):
    torch = pytest.importorskip("torch")
    whole = torch.arange(6000.0).reshape(10, 20, 30).bfloat16()
    views = {"a": whole.permute(2, 0, 1)[3:, ::2], "b": whole[1, 2].expand(4, 5, 30), "c": whole.mT}
    torch.save(views, tmp_path / "views.pt")
    store, rng = npyfs.open(tmp_path / "views.pt"), np.random.default_rng(2)
    for name, view in views.items():
        check_indices(store.tensor(name), view.float().numpy(), rng, ROUNDS)


@pytest.mark.parametrize(
    ("ggml_type", "items", "size"),
    [(2, 32, 18), (8, 32, 34), (12, 256, 144), (14, 256, 210), (39, 32, 17)],
    ids=["q4_0", "q8_0", "q4_k", "q6_k", "mxfp4"],
)
def test_quantized_tensors(tmp_path, ggml_type, items, size):
    rng = np.random.default_rng(ggml_type)
    for shape in ((3, 5, 2 * items), (40 * items,)):
        blocks = rng.bytes(int(np.prod(shape)) // items * size)
        records = [stores.gguf_record(b"w", shape, ggml_type)]
        path = stores.write(
            tmp_path / str(len(shape)), stores.gguf_file(records, stores.pad(blocks, 32))
        )
        tensor = npyfs.open(path).tensor("w")
        check_indices(tensor, tensor.numpy(), rng, ROUNDS)


def test_packed_floats_whose_blocks_cross_rows(tmp_path):
    rng = np.random.default_rng(3)
    file = stores.safetensors_of({"w": ("F4", (6, 3), rng.bytes(9))})
    tensor = npyfs.open(stores.write(tmp_path / "w.safetensors", file)).tensor("w")
    check_indices(tensor, tensor.numpy(), rng, ROUNDS)


def test_a_row_of_a_huge_tensor_decodes_only_itself(tmp_path):
    rows, columns = 1 << 22, 4096
    entry = stores.safetensors_entry("BF16", (rows, columns), 0, rows * columns * 2)
    start = stores.safetensors_file({"w": entry})
    path = stores.write(tmp_path / "big.safetensors", start, len(start) + rows * columns * 2)
    tensor = npyfs.open(path).tensor("w")
    before = stores.process_figure("self", "io", "rchar")
    assert_same(tensor[np.int32(42)], np.zeros(columns, "f4"))
    assert stores.process_figure("self", "io", "rchar") - before < 4 * columns


@pytest.mark.parametrize("index", [2, -3, (0, 0, 0), 10**30, [0], 0.0, True, "a", np.arange(1)])
def test_what_is_no_basic_index_is_an_index_error(index):
    with pytest.raises(IndexError):
        npyfs.Tensor(np.eye(2))[index]


def test_a_slice_outlives_its_tensor_and_cannot_change_it(arena):
    arena["x"] = np.eye(3)
    column = arena.tensor("x")[:, 1]
    arena["x"] = np.zeros((3, 3))
    assert (column.tolist(), column.flags.writeable) == ([0, 1, 0], False)
