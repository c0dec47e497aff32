"""GGUF files, against gguf-py."""

import ctypes
import os
import struct
import subprocess
import sys

import numpy as np
import pytest

from support import ROOT, SOAK, released, stores
from support.stores import gguf_file, gguf_key, gguf_record, gguf_string

DECODED = (
    *("BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"),
    *("IQ4_NL", "IQ4_XS", "TQ1_0", "TQ2_0", "MXFP4", "NVFP4"),
    *("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"),
)
F32, Q4_0, I8 = 0, 2, 24
UINT8, UINT32, STRING, ARRAY = 0, 4, 8, 9


@pytest.fixture
def gguf():
    return pytest.importorskip("gguf")


def save(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def random_blocks(gguf, name, rows):
    """The type, and rows of three blocks of any bytes."""
    if not hasattr(gguf.GGMLQuantizationType, name):
        pytest.skip(f"this gguf-py lacks {name}")
    kind = gguf.GGMLQuantizationType[name]
    _, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    return kind, np.random.default_rng(kind).integers(0, 256, (rows, 3 * block_bytes), "u1")


def save_blocks(gguf, path, kind, blocks, **options):
    writer = gguf.GGUFWriter(path, "test", **options)
    writer.add_tensor("x", blocks, raw_dtype=kind)
    save(writer)
    return path


@pytest.mark.parametrize("name", DECODED)
def test_random_blocks_decode_exactly(mount, gguf, tmp_path, name):
    kind, blocks = random_blocks(gguf, name, 30_000 if SOAK else 700)
    with np.errstate(invalid="ignore", over="ignore"):
        expected = gguf.dequantize(blocks, kind)
    mounted = mount(save_blocks(gguf, tmp_path / "model", kind, blocks))
    found = np.load(mounted / "x.npy")
    assert (found.dtype, found.shape) == (np.float32, expected.shape)
    assert os.getxattr(mounted / "x.npy", "user.npyfs.dtype").decode() == name.lower().replace(
        "bf16", "bfloat16"
    )

    same = found.view("u4") == expected.view("u4")
    if name in ("Q4_1", "Q5_1"):  # Which of two NaNs a sum keeps is the compiler's choice.
        same |= np.isnan(found) & np.isnan(expected)
    assert same.all()
    assert np.load(mounted / ".raw/x.npy").tobytes() == blocks.tobytes()

    image = (mounted / "x.npy").read_bytes()
    with open(mounted / "x.npy", "rb", buffering=0) as file:
        for offset, size in [(127, 2), (129, 1), (1151, 1030), (len(image) - 7, 99)]:
            assert os.pread(file.fileno(), size, offset) == image[offset : offset + size]


def test_q8_1_has_no_decoder_and_is_raw_in_both_trees(mount, tmp_path):
    data = gguf_file([gguf_record(b"x", [64], 9)], bytes(range(72)))
    expected = {"x": np.frombuffer(bytes(range(72)), [("q8_1", "V36")])}
    mounted = mount(stores.write(tmp_path / "model", data))
    stores.assert_same_arrays(stores.load_all(mounted), expected)
    stores.assert_same_arrays(stores.load_all(mounted / ".raw"), expected)


def scaled_fields(bits, levels):
    def decode(blocks):
        fields = blocks[:, 2:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1
        return (
            blocks[:, :2].copy().view("f2")
            * np.array(levels, "f4")[fields.reshape(len(blocks), -1)]
        )

    return decode


@pytest.mark.parametrize(
    ("number", "size", "decode"),
    [
        (15, 292, lambda blocks: blocks[:, :4].copy().view("f4") * blocks[:, 4:260].view("i1")),
        (41, 18, scaled_fields(1, [-1, 1])),
        (42, 18, scaled_fields(2, [-1, 0, 1, 2])),
    ],
    ids=["q8_k", "q1_0", "q2_0"],
)
def test_types_that_only_ggml_decodes(tmp_path, number, size, decode):
    """With GGML_LIBRARY, the path of a libggml-base.so, its own decoders are asked too."""
    import npyfs

    blocks = np.random.default_rng(number).integers(0, 256, (50, size), "u1")
    blocks[:, 1 if size == 18 else 3] &= 0xBF  # keeps each scale finite
    expected = decode(blocks)
    data = gguf_file([gguf_record(b"x", expected.shape, number)], blocks.tobytes())
    store = npyfs.open(stores.write(tmp_path / "model", data))
    stores.assert_same_arrays(dict(store), {"x": expected})

    ggml = ctypes.CDLL(os.environ.get("GGML_LIBRARY"))
    name = {15: "q8_K", 41: "q1_0", 42: "q2_0"}[number]
    if to_float := getattr(ggml, f"dequantize_row_{name}", None):
        values = np.empty_like(expected)
        to_float(blocks.ctypes, values.ctypes, ctypes.c_int64(values.size))
        assert values.tobytes() == expected.tobytes()


def test_the_codebooks_are_those_of_gguf_py(gguf, tmp_path):
    source = "src/tensor/widen_codebooks.c"
    (tmp_path / source).parent.mkdir(parents=True)
    subprocess.run([sys.executable, ROOT / "scripts/make-codebooks", tmp_path], check=True)
    assert (tmp_path / source).read_text() == (ROOT / source).read_text()


@pytest.mark.parametrize("writer", ["released", "current"])
def test_an_arena_has_later_types_as_the_first_release_had_them(cli, mount, shm, writer):
    """Its catalog holds the sizes of widened files, which both versions have to agree on."""
    blocks = np.frombuffer(bytes(range(132)), [("iq2_xxs", "V66")])
    path = stores.write(shm / "model", gguf_file([gguf_record(b"x", [512], 16)], blocks.tobytes()))
    runs = {"released": released.build().run, "current": cli}
    runs[writer]("import", shm / "arena", path)
    mounted = mount("--arena", shm / "arena")
    np.save(mounted / "y.npy", blocks)
    stores.assert_same_arrays(stores.load_all(mounted), {"x": blocks, "y": blocks})
    for run in runs.values():
        run("check", shm / "arena")


@pytest.mark.parametrize("order", ["LITTLE", "BIG"])
@pytest.mark.parametrize("alignment", [1, 32, 4096])
def test_plain_types_keep_their_shape(mount, gguf, tmp_path, order, alignment):
    types = ["f2", "f4", "f8", "i1", "i2", "i4", "i8"]
    arrays = {dtype: np.arange(6, dtype=dtype).reshape(2, 3) for dtype in types}
    writer = gguf.GGUFWriter(tmp_path / "model", "test", endianess=gguf.GGUFEndian[order])
    writer.add_custom_alignment(alignment)
    for name, array in arrays.items():
        writer.add_tensor(name, array.copy())
    save(writer)

    mark = ">" if order == "BIG" else "<"
    expected = {name: array.astype(mark + name) for name, array in arrays.items()}
    stores.assert_same_arrays(stores.load_all(mount(tmp_path / "model")), expected)


@pytest.mark.parametrize("name", ["BF16", "Q4_0", "Q8_0", "Q4_K", "Q6_K", "MXFP4"])
def test_big_endian_blocks_read_like_little_endian_ones(mount, gguf, tmp_path, name):
    converter = pytest.importorskip("gguf.scripts.gguf_convert_endian")
    kind, blocks = random_blocks(gguf, name, 3000)
    little = mount(save_blocks(gguf, tmp_path / "little", kind, blocks))

    path = save_blocks(gguf, tmp_path / "big", kind, blocks, endianess=gguf.GGUFEndian.BIG)
    (tensor,) = gguf.GGUFReader(path, "r+").tensors
    flat = tensor._replace(data=np.asarray(tensor.data).reshape(-1))
    if name == "BF16":
        flat.data.view("u2").byteswap(inplace=True)
    else:
        for offset in range(0, blocks.size, blocks.shape[1] // 3):
            converter.byteswap_tensors[kind](flat, offset)
    big = mount(path)
    for tree in [".", ".raw"]:
        stores.assert_same_arrays(stores.load_all(big / tree), stores.load_all(little / tree))
    with open(big / ".raw/x.npy", "rb", buffering=0) as file:
        assert os.pread(file.fileno(), 20, 129) == (little / ".raw/x.npy").read_bytes()[129:149]


def test_the_corpus(mount, gguf, corpus):
    class Reader(gguf.GGUFReader):
        def _push_field(self, field, skip_sum=False):
            self.fields.pop(field.name, None)  # IREE's files repeat a key.
            return super()._push_field(field, skip_sum)

    paths = sorted(corpus.glob("*/*.gguf"))
    assert paths
    for path in paths:
        expected = {tensor.name: tensor.data for tensor in Reader(path).tensors}
        stores.assert_same_arrays(stores.load_all(mount(path)), expected)


@pytest.mark.parametrize("order", ["LITTLE", "BIG"])
def test_keys_become_json(gguf, tmp_path, order):
    writer = gguf.GGUFWriter(tmp_path / "model", "test", endianess=gguf.GGUFEndian[order])
    values = {"bool": True, "string": "é\0" * 9000, "float32": 0.5, "float64": 0.1}
    for bits in [8, 16, 32, 64]:
        values |= {f"int{bits}": -(1 << bits - 1), f"uint{bits}": (1 << min(bits, 63)) - 1}
    values["array"] = [[1, 2], [3]]
    for name, value in values.items():
        getattr(writer, f"add_{name}")(name, value)
    writer.add_uint64("huge", 1 << 63)
    writer.add_float32("infinite", -np.inf)
    writer.add_array("short", ["a"] * 1024)
    writer.add_array("tokens", ["a"] * 1025)
    writer.add_array("scores", [0.5] * 1025)
    save(writer)
    assert stores.listing(tmp_path / "model")["metadata"] == values | {
        "general.architecture": "test",
        "huge": str(1 << 63),
        "infinite": "-inf",
        "short": ["a"] * 1024,
        "tokens": {"array": "string", "length": 1025},
        "scores": {"array": "float32", "length": 1025},
    }


def test_repeated_and_ill_formed_keys(tmp_path):
    keys = [gguf_key(b"k", UINT8, b"\1"), gguf_key(b"k", UINT8, b"\2")]
    keys.append(gguf_key(b"\xff\0", STRING, gguf_string(b"a\xc3")))
    path = stores.write(tmp_path / "model", gguf_file(keys=keys, version=2))
    assert stores.listing(path)["metadata"] == {"k": 1, "\ufffd\ufffd": "a\ufffd"}


def test_unknown_and_retired_types_are_left_out(mount, tmp_path):
    records = [gguf_record(b"old", [32], 4), gguf_record(b"new", [32], 999)]
    data = gguf_file([*records, gguf_record(b"x", [], I8)], b"\7")
    mounted = mount(stores.write(tmp_path / "model", data))
    assert stores.load_all(mounted) == {"x": 7}
    assert "retired ggml type 4" in mounted.stderr() and "unknown ggml type 999" in mounted.stderr()


@pytest.fixture
def split_set(gguf, tmp_path):
    arrays = {f"w{i}": np.full((2, 3), i, "f4") for i in range(4)}
    writer = gguf.GGUFWriter(
        tmp_path / "m.gguf", "test", split_max_tensors=2, small_first_shard=True
    )
    for name, array in arrays.items():
        writer.add_tensor(name, array)
    save(writer)
    return [tmp_path / f"m-0000{i}-of-00003.gguf" for i in (1, 2, 3)], arrays


def test_a_split_set_opens_from_any_part(mount, split_set):
    parts, arrays = split_set
    for part in parts:
        stores.assert_same_arrays(stores.load_all(mount(part)), arrays)
        assert stores.listing(part)["metadata"]["general.architecture"] == "test"


def test_faulty_parts_are_named(split_set):
    (first, second, third), _ = split_set
    third.write_bytes(second.read_bytes())
    assert f"{third.name}: found a file that is not part 3 of 3" in stores.refusal(first)
    third.write_text("<html>not found</html>")
    assert f"{third.name}: found an HTML page" in stores.refusal(first)
    third.unlink()
    assert third.name in stores.refusal(first) and "download" in stores.refusal(first)
    assert "NAME-00002-of-00003.gguf" in stores.refusal(second.rename(second.with_name("m")))


DAMAGED = {
    "version": (gguf_file(version=1), "version 1, expected 2 or 3"),
    "cut counts": (gguf_file()[:12], "cut short"),
    "cut table": (gguf_file([gguf_record(b"x", [1], F32)])[:40], "tensor x: cut short"),
    "cut data": (gguf_file([gguf_record(b"x", [2], F32)], bytes(7)), "tensor x: cut short"),
    "offset": (gguf_file([gguf_record(b"x", [1], F32, 2**64 - 4)], bytes(4)), "x: found offset"),
    "ragged": (gguf_file([gguf_record(b"x", [2, 16], Q4_0)], bytes(18)), "multiple of 32"),
    "overflow": (gguf_file([gguf_record(b"x", [1 << 62, 4], F32)]), "tensor x"),
    "negative": (gguf_file([gguf_record(b"x", [2**64 - 1], F32)]), "tensor x"),
    "twice": (gguf_file([gguf_record(b"twin", [0], F32)] * 2), "twin"),
    "value type": (gguf_file(keys=[gguf_key(b"k", 13, b"\0")]), "key k: found value type 13"),
    "alignment": (
        gguf_file(keys=[gguf_key(b"general.alignment", UINT32, struct.pack("<I", 24))]),
        "power of two",
    ),
    "nesting": (
        gguf_file(keys=[gguf_key(b"k", ARRAY, struct.pack("<IQ", ARRAY, 1) * 99)]),
        "limit of 32",
    ),
}


@pytest.mark.parametrize("case", DAMAGED)
def test_damage_is_named(tmp_path, case):
    data, words = DAMAGED[case]
    assert words in stores.refusal(stores.write(tmp_path / "model", data))
