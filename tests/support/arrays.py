"""Arrays, and the bytes of their files according to NumPy."""

import io
import struct

import numpy as np


def npy(*arrays):
    """What np.save writes for each array, concatenated."""
    stream = io.BytesIO()
    for array in arrays:
        np.save(stream, array)
    return stream.getvalue()


def header_of(text, length=None, version=1):
    """A header with any text. It is `length` bytes long, by default the next multiple of 64."""
    size_format = "<H" if version == 1 else "<I"
    prefix = 8 + struct.calcsize(size_format)
    encoded = text.encode()
    length = length or -(-(prefix + len(encoded) + 1) // 64) * 64
    padded = encoded.ljust(length - prefix - 1) + b"\n"
    return b"\x93NUMPY" + bytes([version, 0]) + struct.pack(size_format, len(padded)) + padded


def header(descr, shape, length=None, version=1):
    """A header in NumPy's spelling, also for what NumPy would not write."""
    text = f"{{'descr': {descr!r}, 'fortran_order': False, 'shape': {shape!r}, }}"
    return header_of(text, length, version)


def arrays_in(data):
    """Every array in the bytes of a file."""
    stream = io.BytesIO(data)
    arrays = []
    while stream.tell() < len(data):
        arrays.append(np.load(stream, max_header_size=1 << 20))
    return arrays


def assert_same(actual, expected):
    """The same type, shape, order and bits."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert np.isfortran(actual) == np.isfortran(expected)
    same_bits = actual.tobytes() == expected.tobytes()
    assert same_bits, f"{actual!r} is not {expected!r}"


def stamped(stamp, most=100_000):
    """An array that is full of its stamp, and whose size follows from it."""
    return np.full(1 + stamp * 7919 % most, stamp, "<i8")


def stamp_of(array, most=100_000):
    """The stamp of such an array, which must be whole."""
    stamp = int(array[0])
    assert np.array_equal(array, stamped(stamp, most)), f"torn: {array!r}"
    return stamp
