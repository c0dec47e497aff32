"""Decoding GGUF blocks in the library, against ggml's own to_float on one core.

GGML_LIBRARY names libggml-base.so, which conda-forge's llama.cpp has. Both sides write to the same
memory, which is in use already. ggml always has the blocks in memory. From a file, we also copy
them out of the page cache, so that a file that is cut short gives an error and not SIGBUS.
"""

import ctypes
import os
import statistics
import struct
from ctypes import POINTER, byref, c_bool, c_char_p, c_int64, c_size_t, c_uint64, c_void_p
from unittest import mock

import numpy as np
from pairs import PROGRAM, scratch, timed_pairs

COUNT = 4096 * 4096
BFLOAT16, TYPE_COUNT = 30, 42
ToFloat = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_int64)


class Traits(ctypes.Structure):
    _fields_ = (
        *[("name", c_char_p), ("block_items", c_int64), ("interleave", c_int64)],
        *[("block_bytes", c_size_t), ("quantized", c_bool), ("to_float", ToFloat)],
    )


def ggml_types():
    """The number and traits of each type that NumPy lacks and ggml has a decoder for."""
    try:
        ggml = ctypes.CDLL(os.environ.get("GGML_LIBRARY", "libggml-base.so"))
    except OSError as error:
        raise ImportError(name="libggml-base.so; set GGML_LIBRARY") from error
    ggml.ggml_get_type_traits.restype = POINTER(Traits)
    for number in range(TYPE_COUNT):
        traits = ggml.ggml_get_type_traits(number).contents
        if traits.to_float and (traits.quantized or number == BFLOAT16):
            yield number, traits


class Array(ctypes.Structure):
    _fields_ = (
        *[("dtype", c_char_p), ("rank", c_size_t), ("shape", POINTER(c_int64))],
        *[("strides", c_void_p), ("data", c_void_p)],
    )


def open_blocks(library, path, number, blocks, in_memory):
    header = b"GGUF" + struct.pack("<IQQQ1sIQIQ", 3, 1, 0, 1, b"x", 1, COUNT, number, 0)
    path.write_bytes(header.ljust(64, b"\0") + blocks.tobytes())
    store, stored, wrapped = c_void_p(), c_void_p(), c_void_p()
    assert library.npyfs_provider_open(bytes(path), None, byref(store)) == 0
    assert library.npyfs_provider_load(store, None, b"x", byref(stored)) == 0
    library.npyfs_provider_release(store)
    if not in_memory:
        return stored
    library.npyfs_tensor_dtype.restype = c_char_p
    array = Array(
        library.npyfs_tensor_dtype(stored), 1, (c_int64 * 1)(COUNT), 0, blocks.ctypes.data
    )
    assert library.npyfs_tensor_wrap(byref(array), 0, None, None, byref(wrapped)) == 0
    library.npyfs_tensor_release(stored)
    return wrapped


def time_type(path, number, traits, values, in_memory):
    # No byte is zero or has a top bit, so no scale is subnormal or a NaN, which could be slow.
    blocks = np.random.default_rng(number).integers(4, 124, (4096, traits.block_bytes), "u1")
    blocks = np.tile(blocks, (COUNT // traits.block_items // len(blocks), 1))
    library = ctypes.CDLL(str(PROGRAM.with_name("libnpyfs.so")))
    tensor, out = (
        open_blocks(library, path, number, blocks, in_memory),
        c_void_p(values.ctypes.data),
    )

    def ours():
        assert library.npyfs_tensor_widen(tensor, c_uint64(0), out, c_size_t(COUNT)) == 0

    pairs = timed_pairs(ours, lambda: traits.to_float(blocks.ctypes.data, out, COUNT), 5)
    library.npyfs_tensor_release(tensor)
    return pairs


def worst_type(folder, threads, in_memory):
    values = np.ones(COUNT, "float32")
    with scratch(folder) as path, mock.patch.dict(os.environ, NPYFS_THREADS=str(threads)):
        results = {
            traits.name.decode(): time_type(path / "x.gguf", number, traits, values, in_memory)
            for number, traits in ggml_types()
        }
    ratios = {name: statistics.median(a / b for a, b in pairs) for name, pairs in results.items()}
    order = sorted(ratios, key=ratios.get, reverse=True)
    print("  " + ", ".join(f"{name} {ratios[name]:.2f}" for name in order))
    return results[order[0]]


def decode_memory(folder):
    """The worst GGUF type, 16 Mi elements in memory, on one core | ggml's to_float"""
    return worst_type(folder, 1, in_memory=True)


def decode_memory_two(folder):
    """The same on two cores | ggml's to_float, on one"""
    return worst_type(folder, 2, in_memory=True)


def decode_file(folder):
    """The worst GGUF type, from a file, on one core | ggml's to_float, from memory"""
    return worst_type(folder, 1, in_memory=False)


def decode_file_two(folder):
    """The same on two cores | ggml's to_float, on one"""
    return worst_type(folder, 2, in_memory=False)


TARGETS = {decode_memory: 1.0, decode_memory_two: 0.6, decode_file: 1.0, decode_file_two: 0.6}
