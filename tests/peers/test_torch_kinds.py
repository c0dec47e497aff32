"""PyTorch's other tensors, modules and containers, against what PyTorch makes of them."""

import gzip
import pickle
import random
import tarfile

import numpy as np
import pytest

from support import pickles
from support.archives import assert_any_range_reads, read_zip, refusal, write_zip
from support.arrays import npy
from support.sources import arrays_of, assert_release_still_works, assert_source, read_source

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning"
)

RECENT = torch.__version__ >= "2.9"
needs_recent = pytest.mark.skipif(not RECENT, reason="it needs PyTorch 2.9")


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3)).eval()


def save(value, folder, **options):
    torch.save(value, folder / "saved.pt", **options)
    return folder / "saved.pt"


def assert_dense(tmp_path, tensors, make_dense):
    expected = arrays_of({name: make_dense(tensor) for name, tensor in tensors.items()})
    for zipped in (True, False):
        assert_source(save(tensors, tmp_path, _use_new_zipfile_serialization=zipped), expected)


def test_random_coordinates_with_repeats(tmp_path):
    rng, tensors = random.Random(0), {}
    torch.manual_seed(0)
    types = [torch.float32, torch.float64, torch.int8, torch.complex64, torch.bfloat16, torch.bool]
    for number in range(60):
        shape = [rng.randint(1, 4) for _ in range(rng.randint(1, 4))]
        sparse, count = rng.randint(1, len(shape)), rng.randrange(12)
        indices = torch.stack([torch.randint(length, (count,)) for length in shape[:sparse]])
        values = torch.randint(9, (count, *shape[sparse:])).to(types[number % len(types)])
        tensors[str(number)] = torch.sparse_coo_tensor(indices, values, shape)
    assert_dense(tmp_path, tensors, torch.Tensor.to_dense)


def test_compressed_rows_columns_and_blocks(tmp_path):
    torch.manual_seed(0)
    matrix = torch.randn(6, 12).relu() * (torch.arange(12) < 8)
    tensors = {"csr": matrix.to_sparse_csr()}
    starts, indices = (torch.tensor(numbers, dtype=torch.int32) for numbers in ([0, 0, 1], [2]))
    tensors["narrow"] = torch.sparse_csr_tensor(starts, indices, torch.ones(1), (2, 3))
    if RECENT:
        stack = torch.stack([matrix, matrix.flip(1) * 2])
        tensors |= {
            "csc": matrix.to_sparse_csc(),
            "bsr": matrix.to_sparse_bsr((3, 2)),
            "bsc": matrix.to_sparse_bsc((2, 4)),
            "stacked": stack.to_sparse_bsc((3, 4)),
            "hybrid": stack.permute(1, 2, 0).to_sparse_bsr((2, 3), dense_dim=1),
            "parameter": torch.nn.Parameter(matrix.to_sparse()),
        }
    assert_dense(tmp_path, tensors, torch.Tensor.to_dense)


def test_a_sparse_tensor_of_terabytes_costs_its_values(mount, tmp_path):
    side = 1 << 20
    graph = torch.sparse_coo_tensor([[side - 1], [side - 2]], torch.ones(1).expand(1), (side, side))
    found = np.load(mount(save({"g": graph}, tmp_path)) / "g.npy", mmap_mode="r")
    assert found[-1, -3:].tolist() == [0, 1, 0] and not found[5, :99].any()


def test_a_sparse_index_out_of_range_is_an_error(cli, tmp_path):
    saver = pickles.Saver()
    bad = saver.sparse("coo", [np.array([[7]]), np.ones(1)], (3,))
    (tmp_path / "a.pt").write_bytes(saver.save({"bad": bad}))
    assert "sparse index 7, expected one below 3" in cli("check", tmp_path, check=False).stderr


def test_quantized_tensors_read_as_dequantize_gives_them(mount, tmp_path):
    torch.manual_seed(0)
    values, tensors = torch.randn(37, 5, 11), {}
    for dtype in (torch.qint8, torch.quint8, torch.qint32):
        tensors[f"{dtype}"] = torch.quantize_per_tensor(values, 0.0123, 3, dtype)
        for axis in range(3):
            count = values.shape[axis]
            scales, zeros = torch.rand(count, dtype=torch.double) / 9, torch.randint(9, (count,))
            tensors[f"{dtype}.{axis}"] = torch.quantize_per_channel(
                values, scales, zeros, axis, dtype
            )
    floats = torch.rand(37) / 9, torch.rand(37) * 9
    tensors["floats"] = torch.quantize_per_channel(values, *floats, 0, torch.quint8)
    tensors["view"] = tensors["torch.qint8"][3:, 1].t()
    assert_dense(tmp_path, tensors, torch.Tensor.dequantize)
    expected = npy(tensors["floats"].dequantize().numpy())
    assert_any_range_reads(mount(tmp_path / "saved.pt") / "floats.npy", expected, count=10)


def test_tiny_values_in_a_program_that_flushes_subnormals(tmp_path):
    tiny = torch.full((2,), 2.0**-130)
    codes = torch.tensor([0, 2]).byte()
    tensors = {
        "summed": torch.sparse_coo_tensor([[1, 1]], tiny, (2,)),
        "scaled": torch._make_per_tensor_quantized_tensor(codes, 2.0**-130, 0),
    }
    path = save(tensors, tmp_path)
    torch.set_flush_denormal(True)
    try:
        found, _ = read_source(path)
    finally:
        torch.set_flush_denormal(False)
    assert found["summed"].tolist() == found["scaled"].tolist() == [0, 2.0**-129]


@pytest.mark.parametrize("protocol", [3, 5])
def test_tensors_in_a_plain_pickle(tmp_path, protocol):
    state = {**network().state_dict(), "view": torch.arange(12.0).reshape(3, 4)[1:].t()}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(state, protocol))
    assert_source(tmp_path, arrays_of(state))


def test_a_checkpoint_that_dill_pickled(tmp_path):
    dill, model = pytest.importorskip("dill"), network()
    path = save({"model": model, "maps": np.arange(5.0)}, tmp_path, pickle_module=dill)
    assert_source(path, {**arrays_of(model.state_dict(), "model/"), "maps": np.arange(5.0)})


def save_twice(folder):
    with open(folder / "saved.pt", "wb") as file:
        for value in (network().state_dict(), {"mean": torch.ones(2)}):
            torch.save(value, file, _use_new_zipfile_serialization=False)
    return folder / "saved.pt"


def test_a_file_that_was_saved_to_twice(tmp_path):
    expected = {**arrays_of(network().state_dict()), "1/mean": np.ones(2, "f4")}
    assert_source(save_twice(tmp_path), expected)


def test_a_second_archive_of_the_same_size_is_named(tmp_path):
    with open(tmp_path / "saved.pt", "wb") as file:
        torch.save({"w": torch.zeros(2)}, file)
        size = file.tell()
        torch.save({"w": torch.ones(2)}, file)
    assert_source(tmp_path / "saved.pt", {"w": np.zeros(2, "f4")}, f"passed over {size} bytes")


def test_a_gzipped_checkpoint_is_not_taken_for_a_plain_pickle(tmp_path):
    (tmp_path / "a.pt.gz").write_bytes(gzip.compress(save_twice(tmp_path).read_bytes()))
    assert "decompress it first" in refusal(tmp_path / "a.pt.gz")


def test_an_array_among_the_extra_files_of_torchscript_is_named(tmp_path):
    extra = {"mean.npy": npy(np.ones(1)), "notes.txt": "text"}
    torch.jit.save(torch.jit.script(network()), str(tmp_path / "a.pt"), _extra_files=extra)
    assert_source(tmp_path, arrays_of(network().state_dict()), "a/extra/mean.npy")


def compiled():
    return torch.compile(network(), backend="eager")


def traced():
    import torch.fx

    return torch.fx.symbolic_trace(network())


@pytest.mark.parametrize("make", [pytest.param(compiled, marks=needs_recent), traced])
def test_wrapped_modules_have_the_names_of_their_state_dict(tmp_path, make):
    module = make()
    assert_source(save(module, tmp_path), arrays_of(module.state_dict()))


@pytest.fixture
def dtensor_state():
    import torch.distributed as dist
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import DTensor, Shard

    dist.init_process_group("fake", store=dist.HashStore(), rank=0, world_size=2)
    try:
        yield {"w": DTensor.from_local(torch.ones(3, 4), init_device_mesh("cpu", (2,)), [Shard(0)])}
    finally:
        dist.destroy_process_group()


@needs_recent
def test_a_dtensor_shows_its_local_part_and_says_that_it_is_not_whole(tmp_path, dtensor_state):
    arrays, [said] = read_source(save(dtensor_state, tmp_path))
    assert np.array_equal(arrays["w/_local_tensor"], np.ones((3, 4)))
    assert "tensor w is left out" in said


class Shifted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = network()
        self.turned = torch.nn.Parameter(torch.randn(5, 3).bfloat16().t())
        self.register_buffer("shift", torch.arange(3.0), persistent=False)

    def forward(self, x):
        return (self.body(x) + self.shift) @ self.turned.float()


@needs_recent
def test_an_exported_program(cli, tmp_path):
    model, path = Shifted(), tmp_path / "a.pt2"
    torch.export.save(torch.export.export(model, (torch.ones(2, 4),)), path)
    expected = arrays_of({**model.state_dict(), "constants/shift": model.shift})
    assert_source(tmp_path, expected, "passed over the member data/sample_inputs/model.pt")
    cli("check", path)
    members = read_zip(path)
    del members["a/data/sample_inputs/model.pt"]
    for name in "extra/table.npy", "data/aotinductor/model/weights_config.json":
        other = write_zip(tmp_path / "b", {**members, f"a/{name}": "{}"})
        assert_source(other, expected, f"passed over the member {name}")
    del members["a/data/weights/weight_0"]
    assert "no member a/data/weights/weight_0" in refusal(write_zip(tmp_path / "b", members))


def test_an_exported_program_of_an_older_release(tmp_path):
    """Before PyTorch 2.9, the state dict was one member that torch.save wrote."""
    state = network().state_dict()
    saved = save(state, tmp_path).read_bytes()
    for members in (
        {"serialized_exported_program.json": "{}", "serialized_state_dict.pt": saved},
        {"a/archive_format": "pt2", "a/data/weights/model.pt": saved},
    ):
        assert_source(write_zip(tmp_path / "a.pt2", members), arrays_of(state))


def test_a_package(tmp_path):
    from torch.package import PackageExporter

    def export(name, **objects):
        with PackageExporter(tmp_path / name) as exporter:
            exporter.extern("**")
            exporter.save_text("notes", "readme.txt", "text")
            for resource, value in objects.items():
                if isinstance(value, bytes):
                    exporter.save_binary("speech", resource, value)
                else:
                    exporter.save_pickle("speech", resource, value)
        return tmp_path / name

    state = network().state_dict()
    assert_source(export("one.pt", model=network()), arrays_of(state))
    several = export("several.pt", graph=traced(), state=state, table=npy(np.ones(1)))
    expected = arrays_of(state, "speech/graph/") | arrays_of(state, "speech/state/")
    assert_source(several, expected, "speech/table, which is an NPY array")


@pytest.mark.parametrize("tar_format", [tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT])
def test_the_tar_format_of_the_first_releases(tmp_path, tar_format):
    storages = {10: np.arange(24, dtype="f4"), 11: np.arange(3)}
    tensors = {20: (10, 2, (4, 3), (1, 4)), 21: (12, 1, (2,), (2,)), 22: (11, 0, (3,), (1,))}
    root = {f"t{key}": pickles.Persistent(str(key)) for key in tensors}
    path = tmp_path / "old.pth"
    path.write_bytes(pickles.tar_checkpoint(storages, tensors, root, [(12, 10, 8, 6)], tar_format))
    assert_source(path, arrays_of(torch.load(path, weights_only=False)))
    tensors[20] = (13, 0, (1,), (1,))
    (tmp_path / "bad").write_bytes(pickles.tar_checkpoint(storages, tensors, root))
    assert "no tensor or storage 13" in refusal(tmp_path / "bad")


def with_additions(folder):
    masked = np.ma.array([1.0, 2], mask=[0, 1], fill_value=5)
    state = {"w": torch.ones(2), "sparse": torch.eye(2).to_sparse(), "masked": masked}
    return save({**state, "objects": np.array({"a": np.ones(1)})}, folder), "sparse"


def with_a_second_save(folder):
    return save_twice(folder), "1/mean"


def with_other_names(folder):
    return save({"graph": traced(), "sparse": torch.eye(2).to_sparse()}, folder), "sparse"


def with_two_checkpoints(folder):
    for name in ("checkpoint", "model_best"):
        torch.save(network().state_dict(), folder / f"{name}.pth.tar")
    return folder, None


@pytest.mark.parametrize(
    "make", [with_additions, with_a_second_save, with_other_names, with_two_checkpoints]
)
def test_names_and_overlays_of_the_release_keep_working(tmp_path, make):
    (tmp_path / "store").mkdir()
    assert_release_still_works(*make(tmp_path / "store"), tmp_path / "overlay")
