"""Large safetensors, GGUF and IRPA stores, and ones past the limits."""

import os
import struct

import numpy as np
import pytest

from support import SOAK, stores
from support.stores import MIB, Irpa, gguf_file, gguf_key, gguf_record, gguf_string
from support.stores import safetensors_entry as entry

GIB = 1 << 30
I8 = 24
STRING, ARRAY = 8, 9


def assert_private_memory(mounted, most):
    if not stores.is_sanitized():
        assert stores.process_figure(mounted.pid, "status", "RssAnon") <= most


def huge_safetensors():
    header = {"big": entry("BF16", [3 * GIB], 0, 6 * GIB)}
    header["rest"] = entry("I8", [10 * GIB], 6 * GIB, 16 * GIB)
    return stores.safetensors_file(header)


def huge_gguf():
    return gguf_file(
        [gguf_record(b"big", [3 * GIB], 30), gguf_record(b"rest", [10 * GIB], I8, 6 * GIB)]
    )


def huge_irpa():
    archive = Irpa()
    for name, dtype, items, begin, size in [
        (b"big", "bfloat16", 3, 0, 6),
        (b"rest", "int8", 10, 6, 10),
    ]:
        place = struct.pack("<QQ", begin * GIB, size * GIB)
        archive.entry(Irpa.DATA, name, place, stores.irpa_blob(dtype, [items * GIB], "PYTORCH:"))
    start = archive.build()
    return start[:80] + struct.pack("<Q", 16 * GIB) + start[88:]


@pytest.mark.parametrize("make", [huge_safetensors, huge_gguf, huge_irpa])
def test_a_16_gib_store_costs_only_its_index(mount, tmp_path, make):
    start = make()
    path = stores.write(tmp_path / "model", start, len(start) + 16 * GIB)
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), bytes.fromhex("803f0040"), len(start) + 6 * GIB - 4)
        os.pwrite(file.fileno(), b"\7", len(start) + 16 * GIB - 1)
    mounted = mount(path)
    assert stores.process_figure(mounted.pid, "io", "rchar") < MIB
    assert stores.process_figure(mounted.pid, "status", "RssFile") < 64 * MIB

    big = np.load(mounted / "big.npy", mmap_mode="r")
    assert (big.shape, big[-3:].tolist()) == ((3 * GIB,), [0, 1, 2])
    assert np.load(mounted / "rest.npy", mmap_mode="r")[-2:].tolist() == [0, 7]
    del big

    piece = bytearray(32 * MIB)
    for name in ["big.npy", "rest.npy"]:
        with open(mounted / name, "rb", buffering=0) as file:
            file.seek(0 if SOAK else -4 * len(piece), os.SEEK_SET if SOAK else os.SEEK_END)
            while file.readinto(piece):
                assert_private_memory(mounted, 64 * MIB)
    path.unlink()


def test_memory_for_many_tensors(mount, tmp_path):
    count = 100_000
    names = [f"model.layers.{i}.self_attn.q_proj.weight" for i in range(count)]
    tensors = {name: ("I32", [1, 1], struct.pack("<i", i)) for i, name in enumerate(names)}
    mounted = mount(stores.write(tmp_path / "model", stores.safetensors_of(tensors)))
    assert len(os.listdir(mounted)) == count
    assert np.load(mounted / f"{names[-1]}.npy") == count - 1
    assert_private_memory(mounted, 32 * MIB + 500 * count)


def test_memory_for_a_vocabulary(mount, tmp_path):
    count = 1_000_000
    tokens = struct.pack("<IQ", STRING, count) + gguf_string(b"token") * count
    data = gguf_file([gguf_record(b"x", [], I8)], b"\7", [gguf_key(b"tokens", ARRAY, tokens)])
    mounted = mount(stores.write(tmp_path / "model", data))
    assert np.load(mounted / "x.npy") == 7
    assert_private_memory(mounted, 32 * MIB)


def overlapping_names():
    """Small, but each entry refers to one long blob."""
    archive = Irpa().data(b"x", b"", bytes(MIB))
    first = archive.entries[0]
    for i in range(200):
        archive.entries.append(first[:20] + archive.string(b"%d" % i) + first[36:])
    return archive.build()


def irpa_with(offset, value):
    data = Irpa().build()
    return data[:offset] + struct.pack("<Q", value) + data[offset + 8 :]


DEEP = "/".join("d" * 70)
TOO_LONG = 100_000_001
PAST_LIMITS = {
    "safetensors index": (lambda: struct.pack("<Q", TOO_LONG) + b'{"a name', "100 MB"),
    "safetensors rank": (lambda: stores.safetensors_of({"x": ("U8", [1] * 65, b"1")}), "64"),
    "safetensors value": (lambda: stores.safetensors_of({"x": ("U8", [1] * MIB, b"1")}), "1 MiB"),
    "safetensors depth": (lambda: stores.safetensors_of({DEEP: ("U8", [], b"1")}), "64"),
    "list of shards": (lambda: b'{"weight_map": {'.ljust(1000), "100 MB"),
    "GGUF tensors": (lambda: b"GGUF" + struct.pack("<IQQ", 3, 2_000_001, 0), "2 million"),
    "GGUF keys": (lambda: b"GGUF" + struct.pack("<IQQ", 3, 0, 1 << 60), "100 MB"),
    "GGUF string": (
        lambda: gguf_file(keys=[gguf_key(b"k", STRING, struct.pack("<Q", TOO_LONG))]),
        "100 MB",
    ),
    "GGUF array": (
        lambda: gguf_file(keys=[gguf_key(b"k", ARRAY, struct.pack("<IQ", STRING, 1 << 61))]),
        "100 MB",
    ),
    "GGUF rank": (lambda: gguf_file([gguf_record(b"x", [1] * 65, I8)], b"1"), "64"),
    "GGUF depth": (lambda: gguf_file([gguf_record(DEEP.encode(), [], I8)], b"1"), "64"),
    "IRPA entries": (lambda: irpa_with(32, 2_000_001), "2 million"),
    "IRPA segment": (lambda: irpa_with(64, TOO_LONG), "100 MB"),
    "IRPA sharing": (overlapping_names, "100 MB"),
}


@pytest.mark.parametrize("case", PAST_LIMITS)
def test_limits_are_named_in_little_memory(tmp_path, case):
    make, limit = PAST_LIMITS[case]
    # A hole lets the file be as long as it claims, except where that would be damage too.
    size = 2 * TOO_LONG if limit == "100 MB" else None
    assert limit in stores.refusal(stores.write(tmp_path / "model", make(), size))
