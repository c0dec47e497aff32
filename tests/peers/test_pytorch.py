"""Checkpoints that torch.save writes, against the tensors that it was given."""

import argparse
import collections
import io
import json
import pickle
import random
import tarfile
import zipfile

import numpy as np
import pytest

from support.archives import (
    assert_any_range_reads,
    assert_shows,
    names_in,
    read_zip,
    refusal,
    write_zip,
)
from support.arrays import npy

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

Pair = collections.namedtuple("Pair", "left right")

NUMPY_TYPES = "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128"
NEWER_TYPES = "uint16 uint32 uint64"
SMALL_FLOATS = "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"


def dtypes(names):
    return {name: getattr(torch, name) for name in names.split() if hasattr(torch, name)}


def as_numpy(tensor):
    tensor = tensor.detach().resolve_conj().resolve_neg()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def flatten(value, prefix=""):
    """The arrays in nested dicts, lists and tuples, by the names that the mount gives them."""
    if isinstance(value, torch.Tensor):
        return {prefix[:-1]: as_numpy(value)}
    if not isinstance(value, dict | list | tuple):
        return {}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, item in items for k, v in flatten(item, f"{prefix}{key}/").items()}


@pytest.fixture(params=["zip", "legacy"])
def save(request, tmp_path):
    """save(value, **options) writes a checkpoint in each container, and returns its path."""

    def write(value, **options):
        path = tmp_path / "saved.pt"
        torch.save(value, path, _use_new_zipfile_serialization=request.param == "zip", **options)
        return path

    return write


def small_model():
    torch.manual_seed(0)
    inner = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3))
    return torch.nn.Sequential(collections.OrderedDict(body=inner, head=torch.nn.Linear(3, 2)))


def training_state():
    model = small_model()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.25)
    model(torch.randn(5, 4)).sum().backward()
    optimizer.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 7}


def views():
    base = torch.arange(2 * 3 * 4 * 5, dtype=torch.float32).reshape(2, 3, 4, 5)
    return {
        "base": base,
        "again": base,
        "row": base[1, 2],
        "scalar": base[1, 1, 1, 1],
        "stepped": base[:, ::2, 1:, ::3],
        "fortran": base.permute(3, 2, 1, 0),
        "fortran_with_ones": base[1, 1].t()[:, None, :],
        "permuted": base.permute(2, 0, 3, 1),
        "diagonal": base[0, 0].diagonal(),
        "broadcast": base[0, 0, :, :1].expand(3, 4, 7),
        "overlapping": base.flatten().unfold(0, 5, 2),
        "empty": base[:, :0],
        "no_storage": torch.zeros(0, 3),
        "channels_last": torch.arange(12.0)
        .reshape(1, 3, 2, 2)
        .contiguous(memory_format=torch.channels_last),
        "bfloat16": base.bfloat16()[:, 1:, ::2],
    }


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_training_checkpoint(mount, save, protocol):
    state = training_state()
    state["more"] = [torch.ones(2), (torch.zeros(1), {-3: torch.ones(()), 2**40: torch.eye(2)})]
    state["plain"] = [{1, 2}, frozenset("a"), b"\xff", bytearray(3), 2**80, torch.Size([2]), 1j]
    state["same"] = state["model"]
    mounted = mount(save(state, pickle_protocol=protocol))
    assert "optimizer/state/0/exp_avg" in names_in(mounted)
    assert_shows(mounted, flatten(state))
    assert mounted.stderr() == ""


def test_every_type_that_numpy_has(mount, save):
    types = dtypes(f"{NUMPY_TYPES} {NEWER_TYPES} bfloat16")
    state = {name: torch.arange(6).reshape(2, 3).to(dtype) for name, dtype in types.items()}
    assert_shows(mount(save(state)), flatten(state))


@pytest.mark.skipif(not dtypes(SMALL_FLOATS), reason="this PyTorch has no float8")
def test_every_float8_value(mount, save):
    bits = torch.arange(256, dtype=torch.uint8).reshape(16, 16)
    state = {name: bits.clone().view(dtype).t()[1:] for name, dtype in dtypes(SMALL_FLOATS).items()}
    mounted = mount(save(state))
    for name, tensor in state.items():
        np.testing.assert_array_equal(np.load(mounted / f"{name}.npy"), tensor.float().numpy())
        raw = np.load(mounted / f".raw/{name}.npy")
        assert raw.tobytes() == tensor.view(torch.uint8).numpy().tobytes()


@pytest.mark.skipif(not dtypes("float4_e2m1fn_x2"), reason="this PyTorch has no float4")
def test_pairs_of_float4_unfold(mount, save):
    magnitudes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], "f4")
    table = np.concatenate([magnitudes, -magnitudes])
    bits = torch.arange(256, dtype=torch.uint8).reshape(16, 16)
    state = {"dense": bits, "turned": bits.t(), "stepped": bits[::3, 1::2], "one": bits[2, 1]}
    expected = {}
    for name, tensor in state.items():
        pairs = np.ascontiguousarray(tensor.numpy())
        values = np.stack([table[pairs & 15], table[pairs >> 4]], -1)
        expected[name] = values.reshape(*pairs.shape[:-1], -1)
    packed = {name: tensor.view(torch.float4_e2m1fn_x2) for name, tensor in state.items()}
    assert_shows(mount(save(packed)), expected)


@pytest.mark.skipif(torch.__version__ < "2.2", reason="this PyTorch cannot save complex32")
def test_complex32_has_its_raw_form(mount, save):
    tensor = torch.tensor([1 + 2j, -3j]).to(torch.complex32)
    raw = np.load(mount(save({"z": tensor.conj()})) / ".raw/z.npy")
    assert raw.shape == (2,) and np.frombuffer(raw, "f2").tolist() == [1, -2, 0, 3]


def test_views_of_one_storage(mount, save):
    mounted = mount(save(views()))
    assert_shows(mounted, flatten(views()))
    assert np.load(mounted / "channels_last.npy").ravel().tolist() == list(range(12))
    assert np.load(mounted / "fortran.npy").flags.f_contiguous


def test_the_library_views_strided_tensors_with_no_copy(save):
    store = pytest.importorskip("npyfs").open(save(views()))
    for name, array in flatten(views()).items():
        assert np.array_equal(store[name], array), name
    for name in ["stepped", "permuted", "broadcast"]:
        assert store[name].strides == as_numpy(views()[name]).strides
        assert np.shares_memory(store[name], store["base"])


def test_random_views(mount, save):
    rng = random.Random(4)
    state = {}
    for number in range(150):
        dtype = rng.choice([torch.uint8, torch.int16, torch.float32, torch.complex128])
        shape = [rng.randint(1, 6) for _ in range(rng.randint(0, 5))]
        strides = [rng.choice([0, 1, 2, 3, 6, 36, 50]) for _ in shape]
        state[number] = torch.arange(1300).to(dtype).as_strided(shape, strides, rng.randrange(9))
    assert_shows(mount(save(state)), flatten(state))


def test_large_views_read_at_any_offset(mount, save):
    base = torch.randn(40, 90, 70, dtype=torch.complex64)
    state = {"permuted": base.permute(1, 2, 0), "sparse": base[::3, ::20].permute(2, 0, 1)}
    if hasattr(torch._utils, "get_tensor_metadata"):
        state["conjugated"] = base.conj()[:, 1:]
    mounted = mount(save(state))
    for name, array in flatten(state).items():
        assert_any_range_reads(mounted / f"{name}.npy", npy(array), count=30)


def test_a_broadcast_of_terabytes_costs_nothing(mount, save):
    mounted = mount(save({"x": torch.arange(3.0)[:, None].expand(3, 1 << 38)}))
    assert np.load(mounted / "x.npy", mmap_mode="r")[:, -1].tolist() == [0, 1, 2]


@pytest.mark.skipif(
    not hasattr(torch._utils, "get_tensor_metadata"), reason="this PyTorch saves no flags"
)
def test_neg_and_conj_flags(mount, save):
    state = {}
    for name, dtype in dtypes("int8 int64 float16 bfloat16 float64 complex64 complex128").items():
        plain = torch.arange(1, 7).reshape(2, 3).to(dtype) * (2 - 3j if dtype.is_complex else -2)
        negated = torch._neg_view(plain)
        state[name] = [negated, negated.t(), plain.conj(), negated.conj()[:, ::2]]
    state["imaginary"] = torch.tensor([1 + 2j, 3 - 4j]).conj().imag
    assert state["imaginary"].is_neg()
    assert_shows(mount(save(state)), flatten(state))


def test_a_big_endian_checkpoint(mount, tmp_path):
    types = dtypes("int8 int16 bfloat16 float32 float64 complex64")
    state = {name: (torch.arange(12) - 3).to(t).reshape(3, 4)[1:, ::2] for name, t in types.items()}
    torch.save(state, tmp_path / "a.pt")
    members = read_zip(tmp_path / "a.pt") | {"a/byteorder": b"big"}
    for key, width in enumerate([1, 2, 2, 4, 8, 4]):
        stored = np.frombuffer(members[f"a/data/{key}"], f"u{width}")
        members[f"a/data/{key}"] = stored.byteswap().tobytes()
    assert_shows(mount(write_zip(tmp_path / "big.pt", members)), flatten(state))


def test_a_checkpoint_that_was_deflated(mount, tmp_path):
    torch.save(views(), tmp_path / "a.pt")
    path = write_zip(tmp_path / "b.pt", read_zip(tmp_path / "a.pt"), zipfile.ZIP_DEFLATED)
    assert_shows(mount(path), flatten(views()))


def test_a_bare_tensor_takes_the_name_of_its_file(mount, save):
    assert_shows(mount(save(torch.eye(3))), {"saved": np.eye(3, dtype="f4")})


def test_a_whole_module_has_the_names_of_its_state_dict(mount, save):
    model = small_model()
    assert_shows(mount(save({"net": model})), flatten({"net": model.state_dict()}))


def test_torchscript(mount, tmp_path):
    model = small_model().eval()
    traced = torch.jit.trace(model, torch.ones(2, 4))
    traced.save(str(tmp_path / "traced.pt"))
    assert_shows(mount(tmp_path / "traced.pt"), flatten(model.state_dict()))

    torch.jit.freeze(traced).save(str(tmp_path / "frozen.pt"))
    constants = [np.load(path) for path in (mount(tmp_path / "frozen.pt") / "constants").iterdir()]
    assert any(np.array_equal(array, as_numpy(model.head.weight)) for array in constants)


class Subclass(torch.Tensor):
    pass


class Slotted:
    __slots__ = ("inner",)


class AttributeDict(collections.OrderedDict):
    def __init__(self, **items):
        super().__init__(items)
        vars(self).update(items)


def test_wrappers_and_other_objects(mount, save):
    one = torch.ones(2)
    tagged, slotted = torch.ones(2).as_subclass(Subclass), Slotted()
    tagged.note, tagged.extra, slotted.inner = "kept", one, one
    state = {
        "parameter": torch.nn.Parameter(one),
        "tagged": tagged,
        "storage": one.storage(),
        "options": argparse.Namespace(lr=0.1, mean=one),
        "pair": Pair(one, 3),
        "queue": collections.deque([one]),
        "default": collections.defaultdict(list, key=one),
        "both": AttributeDict(key=one, count=3),
        "slotted": slotted,
        "passed_over": [collections.Counter("aab"), torch.device("cpu"), torch.float16, print],
    }
    names = "parameter tagged tagged/extra storage options/mean pair/0 queue/0"
    names += " default/key both/key slotted/inner"
    assert_shows(mount(save(state)), dict.fromkeys(names.split(), one.numpy()))


def test_no_key_is_dropped(mount, save):
    keys = [1, "1", "a/b", None, 2.5, (0, 1), "..", ""]
    state = {key: torch.tensor(number) for number, key in enumerate(keys)}
    state["a"] = {"b": torch.tensor(len(keys))}
    mounted = mount(save(state))
    names = ["1", "1~1", "a/b", "None", "2.5", "5", "%%..", "%%", "a/b~2"]
    assert_shows(mounted, {name: np.array(number) for number, name in enumerate(names)})


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_numpy_arrays_in_a_checkpoint(mount, save, protocol):
    arrays = {
        "bytes": np.arange(256, dtype="u1"),
        "fortran": np.asfortranarray(np.linspace(-1, 1, 6).reshape(2, 3)),
        "strided": np.arange(20, dtype="i2")[::3],
        "text": np.array(["ab", "π"]),
        "empty": np.zeros((0, 2), "f4"),
    }
    mounted = mount(save({**arrays, "objects": np.array([{}])}, pickle_protocol=protocol))
    assert_shows(mounted, arrays)
    assert "objects" in mounted.stderr()


def test_what_is_no_plain_array_is_left_out_by_name(mount, save):
    state = {
        "a": torch.quantize_per_tensor(torch.ones(6), 0.5, 0, torch.quint4x2),
        "b": torch.empty(3, device="meta"),
        "kept": torch.arange(3),
    }
    mounted = mount(save({f"tensor_{name}": tensor for name, tensor in state.items()}))
    assert_shows(mounted, {"tensor_kept": np.arange(3)})
    lines = mounted.stderr().splitlines()
    for line, name, kind in zip(lines, "ab", ["quantized", "meta"], strict=True):
        assert f"tensor_{name}" in line and kind in line


def test_plain_values_become_bounded_metadata(cli, save):
    state = training_state()
    state |= {"best": float("inf"), "accuracy": np.float64(0.5), "name": "π", "essay": "x" * 5000}
    state |= {"history": list(range(100)), "vocabulary": {f"w{i}": i for i in range(5000)}}
    metadata = json.loads(cli("ls", "--json", save(state)).stdout)["metadata"]
    expected = {"epoch": 7, "best": "inf", "accuracy": 0.5, "name": "π"}
    expected |= {"optimizer/param_groups/0/lr": 0.25, "optimizer/param_groups/0/betas/0": 0.9}
    assert expected.items() <= metadata.items()
    assert not [key for key in metadata if key.startswith(("essay", "history", "model"))]
    assert len(metadata) == 1024


def test_cycles_show_each_tensor(mount, save):
    nodes = [{"w": torch.tensor(number)} for number in range(30)]
    for node in nodes:
        node.update(enumerate(nodes))
    mounted = mount(save(nodes[0]))
    assert sorted(int(np.load(mounted / f"{name}.npy")) for name in names_in(mounted)) == [
        *range(30)
    ]


def doubled(value, times):
    for _ in range(times):
        value = [value, value]
    return value


def test_sharing_with_no_tensor_in_it_is_passed_over(mount, save):
    state = {"laughs": doubled("ha", 60), "w": torch.ones(1)}
    assert_shows(mount(save(state)), {"w": np.ones(1, "f4")})


@pytest.mark.parametrize("leaf", [torch.ones(1), np.ones(100_000), {"k" * 100_000: torch.ones(1)}])
def test_a_pickle_that_expands_by_sharing(save, leaf):
    assert "shared references" in refusal(save(doubled(leaf, 50)))


def test_folders_past_the_limit(save):
    value = torch.ones(1)
    for _ in range(70):
        value = [value]
    assert "64" in refusal(save(value))


def test_a_rank_past_the_limit(save):
    said = refusal(save({"high": torch.ones(1).as_strided([1] * 65, [1] * 65)}))
    assert "high" in said and "64" in said


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: b"]" * 200_000 + b"a" * 199_999 + b".", "deeper than the limit of 256"),
        (lambda: b"Nr\xff\xff\xff\x7f.", "memo slot"),
        (lambda: b"\x8e" + b"\xff" * 8, "cut short"),
        (lambda: b"]" * 20_000_000, "zip bomb"),
        (lambda: b"N" * 100_000_001, "100 MB"),
    ],
)
def test_pickles_past_the_limits(tmp_path, make, reason):
    members = {"a/data.pkl": b"\x80\x04" + make()}
    assert reason in refusal(write_zip(tmp_path / "a.pt", members, zipfile.ZIP_DEFLATED))


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_nothing_in_a_pickle_runs(mount, save, tmp_path):
    witness = tmp_path / "witness"
    call = Call(open, str(witness), "w")
    mounted = mount(save({"call": call, "w": torch.ones(1)}))
    assert_shows(mounted, {"w": np.ones(1, "f4")})
    assert not witness.exists()
    pickle.loads(pickle.dumps(call)).close()
    assert witness.exists()


@pytest.mark.parametrize("fraction", [0.01, 0.2, 0.9, 0.999])
def test_a_cut_off_download_is_called_one(save, fraction):
    path = save(training_state())
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * fraction)])
    assert "cut short" in refusal(path)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda members: members.pop("a/data/0"), "no member a/data/0"),
        (lambda members: members.update({"a/data/0": bytes(8)}), "found 8 bytes"),
        (
            lambda members: members.update(
                {"a/data.pkl": members["a/data.pkl"].replace(b"QK\0", b"QK\1")}
            ),
            "storage of 20 bytes, expected 20 at byte 4",
        ),
    ],
)
def test_damage_names_the_tensor(tmp_path, damage, reason):
    torch.save({"weight": torch.ones(5)}, tmp_path / "a.pt")
    damage(members := read_zip(tmp_path / "a.pt"))
    said = refusal(write_zip(tmp_path / "b.pt", members))
    assert "weight" in said and reason in said


@pytest.mark.parametrize("mtime", [1, 1.5])
def test_the_old_tar_format_is_named(tmp_path, mtime):
    with tarfile.open(tmp_path / "old.pt", "w", format=tarfile.PAX_FORMAT) as archive:
        for name in ["sys_info", "pickle", "tensors", "storages"]:
            member = tarfile.TarInfo(name)
            member.mtime = mtime
            archive.addfile(member, io.BytesIO())
    said = refusal(tmp_path / "old.pt")
    assert "tar format" in said and "torch.load" in said


def test_what_python_2_wrote(mount, tmp_path):
    """An OrderedDict as a list of pairs, the first rebuild function, and a view of a storage."""
    ids = {
        "whole": ("storage", torch.FloatStorage, "7", "cpu", 8, None),
        "part": ("storage", torch.FloatStorage, "7", "cpu", 8, ("8", 2, 5)),
    }
    pairs = [[f"{key}.w", Call(torch._utils._rebuild_tensor, key, 1, (2,), (2,))] for key in ids]

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return ids.get(value) if isinstance(value, str) else None

    with open(tmp_path / "old.pt", "wb") as file:
        magic = torch.serialization.MAGIC_NUMBER
        for value in [magic, 1001, {}, Call(collections.OrderedDict, pairs), ["7"]]:
            Pickler(file, 2).dump(value)
        file.write(np.int64(8).tobytes() + np.arange(8, dtype="f4").tobytes())
    expected = flatten(torch.load(tmp_path / "old.pt", weights_only=False))
    assert expected["part.w"].tolist() == [3, 5]
    assert_shows(mount(tmp_path / "old.pt"), expected)


def test_a_legacy_pickle_longer_than_the_first_read(mount, tmp_path):
    state = {f"layer{number}": torch.tensor([number]) for number in range(3000)}
    torch.save(state, tmp_path / "a.pt", _use_new_zipfile_serialization=False)
    mounted = mount(tmp_path / "a.pt")
    assert names_in(mounted) == set(state)
    assert np.load(mounted / "layer2999.npy").tolist() == [2999]


@pytest.mark.parametrize(
    "name",
    [
        "burn/checkpoint.pt",
        "burn/simple_legacy.pt",
        "candle/fortran_tensor_3d.pth",
        "candle/test.pt",
        "candle/test_with_key.pt",
    ],
)
def test_the_corpus(mount, corpus, name):
    expected = flatten(torch.load(corpus / name, weights_only=torch.__version__ >= "2"))
    assert expected
    assert_shows(mount(corpus / name), expected)
