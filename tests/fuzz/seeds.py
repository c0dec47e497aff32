"""First inputs for the fuzz targets: seeds_NAME() yields those of fuzz_NAME.c.

Each needs only NumPy, and adds files from the format's own library where that is installed.
"""

import importlib
import io
import json
import pickle
import struct
import tempfile
import warnings
import zipfile
import zlib
from pathlib import Path

import numpy as np

warnings.simplefilter("ignore")

DTYPES = [
    "<f4",
    ">c16",
    "?",
    "S3",
    ">U2",
    "<M8[25s]",
    "V0",
    [("a", "<f4", (2, 3)), ("n", [("x", "i1"), ("y", ">i2")], (2,))],
    [(("Title", "it's"), "<f8"), (((1, b"x", 0.5), "\u03c0\n\xe9\u200b"), ("<u2", (2,)), (2,))],
    np.dtype([("a", "u1"), ("b", "<f8"), ("c", "<i2")], align=True),
    [("q4_0", "V18")],
    [("float8_e4m3fn", "u1")],
]


def optional(module):
    try:
        return importlib.import_module(module)
    except ImportError:
        return None


def in_memory(save):
    stream = io.BytesIO()
    save(stream)
    return stream.getvalue()


def on_disk(save):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "seed")
        save(str(path))
        return path.read_bytes()


def npy(array):
    return in_memory(lambda stream: np.save(stream, array))


def arrays():
    matrix = np.arange(6, dtype="f4").reshape(2, 3)
    return {"a/b": matrix, "t": matrix.T, "scalar": np.array(7), "empty": np.zeros((0, 2), "f2")}


def seeds_descr():
    yield from (b"bfloat16", b"datetime64[ns]", b"r'<f4' \"\"", b"[('a', 'f', 0x3)]")
    for dtype in DTYPES:
        yield repr(np.lib.format.dtype_to_descr(np.dtype(dtype))).encode()


def seeds_header():
    yield b'{"shape": (2L, 3L,), u"fortran_order": True, "descr": "<f1"} # comment'
    yield b"{'descr': ('<V2', (2,)), 'fortran_order': False, 'shape': ()}"
    for descr in seeds_descr():
        yield b"{'descr': %s, 'fortran_order': False, 'shape': (2, 3), }\n" % descr


def seeds_npy():
    yield from importlib.import_module("seeds_pickles").object_arrays()
    yield b"".join(map(npy, arrays().values()))
    for dtype in DTYPES:
        yield npy(np.zeros((2, 3), dtype))


seeds_stream = seeds_npy


def seeds_spec():
    yield from (b"2x2xf32=[1 2][3 -inf]", b"4xi8=-0x7", b"2xi1=true,0", b"8xq4_0=@-", b"0xui64")
    yield from (b"f16=6e-8", b"bf16=1.5", b"f8E4M3FN=nan", b"3xcomplex<f64>=1,2j,1e3-2j")


def seeds_safetensors():
    for dtype, size in {"F32": 32, "BF16": 16, "F8_E4M3": 8, "F6_E2M3": 6, "F4": 4}.items():
        entry = {"dtype": dtype, "shape": [2, 4], "data_offsets": [0, size]}
        header = json.dumps({"__metadata__": {"k": "v"}, "a/\0\u03c0": entry}).encode()
        yield struct.pack("<Q", len(header)) + header + bytes(range(size))
    if library := optional("safetensors.numpy"):
        yield library.save({name: array.copy() for name, array in arrays().items()}, {"k": "v"})


def seeds_shards():
    yield b'{"metadata": {"a": [NaN, -Infinity, 9223372036854775808]}, "weight_map": {}}'
    weights = dict.fromkeys("ab", "shard.safetensors")
    yield json.dumps({"metadata": {"total_size": 12}, "weight_map": weights}).encode()


def seeds_gguf():
    for order in "<>":
        key = struct.pack(f"{order}Q17sII", 17, b"general.alignment", 4, 8)
        tensor = struct.pack(f"{order}Q3sIQQIQ", 3, b"a.b", 2, 32, 2, 8, 0)
        yield (b"GGUF" + struct.pack(f"{order}IQQ", 3, 1, 1) + key + tensor).ljust(104 + 72, b"\1")
    if not (gguf := optional("gguf")):
        return

    def save(path, kind):
        writer = gguf.GGUFWriter(path, "llama")
        writer.add_array("tokens", ["a", "b"])
        writer.add_float32("scale", 0.5)
        block_bytes = gguf.GGML_QUANT_SIZES[kind][1]
        writer.add_tensor("w", np.ones((2, block_bytes), "u1"), raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    for kind in gguf.GGML_QUANT_SIZES:
        yield on_disk(lambda path, kind=kind: save(path, kind))


def seeds_irpa():
    blob = b'TENSORv0:{"type": "Tensor", "dtype": "float32", "shape": [2]}'
    metadata = b"abc" + blob + b"shard.safetensors"
    tails = {
        1: struct.pack("<Q16sB", 8, b"\0\0\x80\x3f", 4),
        2: struct.pack("<QQ", 0, 8),
        3: struct.pack("<4Q", 3 + len(blob), 17, 0, 8),
    }
    entries = b"".join(
        (struct.pack("<QI6Q", 60 + len(tail), kind, 0, kind - 1, 1, 3, len(blob), 0) + tail).ljust(
            (60 + len(tail) + 15) // 16 * 16, b"\0"
        )
        for kind, tail in tails.items()
    )
    ranges = [96, len(entries), 96 + len(entries), len(metadata), 512, 8]
    header = struct.pack("<4s4x10Q8x", b"IRPA", 88, 0, 0, len(tails), *ranges)
    yield (header + entries + metadata).ljust(520, b"\0")
    if runtime := optional("iree.runtime"):
        contiguous = {name: array.copy() for name, array in arrays().items() if array.size}
        yield on_disk(lambda path: runtime.save_archive_file(contiguous, path))


def checkpoints(zipped):
    if not (torch := optional("torch")):
        return
    weight = torch.arange(12.0).reshape(3, 4)
    views = {"t": weight.t(), "s": weight[1:, ::2], "wide": weight[0].expand(5, 4).bfloat16()}
    flagged = torch.ones(2, dtype=torch.cfloat).conj()
    objects = [torch.nn.BatchNorm1d(2), {"state": {0: views}, "list": [flagged, {1}, 2**70, None]}]
    for protocol in (2, 5):
        options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
        for saved in (objects[0].state_dict(), *objects):
            stream = io.BytesIO()
            torch.save(saved, stream, **options)
            yield stream.getvalue()


def seeds_zip():
    yield in_memory(np.savez)
    yield in_memory(lambda stream: np.savez(stream, **arrays()))
    yield in_memory(lambda stream: np.savez_compressed(stream, **arrays()))
    yield from checkpoints(zipped=True)
    yield from importlib.import_module("seeds_pickles").archives()


def seeds_torch_legacy():
    yield bytes.fromhex("80028a0a6cfc9c46f9206aa850192e 80024de9032e 80027d2e 80027d2e 80025d2e")
    for checkpoint in checkpoints(zipped=False):
        yield from (checkpoint, checkpoint * 2)


def seeds_pickle():
    for protocol in (2, 5):
        yield pickle.dumps({**arrays(), "plain": [np.float32(2), -(2**40), 0.5, {1}]}, protocol)
    others = importlib.import_module("seeds_pickles")
    yield pickle.dumps(others.objects(), 5)
    for checkpoint in checkpoints(zipped=True):
        with zipfile.ZipFile(io.BytesIO(checkpoint)) as archive:
            yield archive.read("archive/data.pkl")


def seeds_inflate():
    for level, count in [(0, 50), (1, 500), (9, 100_000)]:
        yield zlib.compress(npy(np.arange(count) % 251), level)[2:-4]


def seeds_name():
    yield from (b"a/b.weight", b"/../.", b".raw/a.npy/%%%25\0", b"%%x%2Enpy/%%.npy", b"a/" * 65)
    yield b"x" * 300 + b"/" + "\u03c0".encode() * 150


def seeds_recipe():
    yield b"npyfs recipe 1\narena=/a%0A\nsnapshot=s\nfolder=a/b\naccess=ro\n"
    yield b"npyfs recipe 1\nstore=/a\nscope=%25\nstore=/b\nscope=\noverlay=/o\n"
