"""npyfs.memref. tests/peers has the kernels that MLIR compiles."""

import ctypes
import weakref

import numpy as np
import pytest

from npyfs import memref


def test_a_descriptor_is_read_in_elements():
    values = np.arange(8, dtype="int32")
    descriptor = memref.ranked_type(1)(None, values.ctypes.data, 2, (3,), (2,))
    assert memref.to_array(descriptor, "i32").tolist() == [2, 4, 6]
    assert memref.to_array(descriptor, np.uint32).dtype == "uint32"


@pytest.mark.parametrize("describe", [memref.ranked, memref.unranked])
@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "complex64"])
@pytest.mark.parametrize("index", [np.s_[...], np.s_[::-1, 1::2], np.s_[1, 2, ...], np.s_[None]])
def test_an_array_goes_out_and_in_again_with_no_copy(describe, dtype, index):
    whole = np.arange(12).reshape(3, 4).astype(dtype)
    back = memref.to_array(describe(whole[index], base=whole), dtype)
    assert back.dtype == dtype and back.tolist() == whole[index].tolist()
    assert np.shares_memory(back, whole) and back.flags.writeable


def test_the_offset_is_zero_unless_a_base_is_given():
    whole = np.zeros((4, 6), "float32")
    view = whole[1::2, 4::-2]
    alone, within = memref.ranked(view), memref.ranked(view, "f32", base=whole)
    assert (alone.aligned, alone.offset) == (view.ctypes.data, 0)
    assert (within.aligned, within.offset) == (whole.ctypes.data, 10)
    assert (list(within.sizes), list(within.strides)) == ([2, 3], [12, -2])
    assert ctypes.sizeof(within) == 24 + 2 * 16


def test_a_broadcast_array_has_strides_of_zero_and_stays_read_only():
    descriptor = memref.unranked(np.broadcast_to(np.arange(3.0), (2, 3)))
    assert list(descriptor.ranked.strides) == [0, 1]
    assert not memref.to_array(descriptor, "f64").flags.writeable


def test_a_descriptor_and_its_views_keep_the_array_alive():
    source = np.ones(3)
    gone = weakref.ref(source)
    view = memref.to_array(memref.unranked(source), "f64")
    del source
    assert gone() is not None
    del view
    assert gone() is None


def test_small_floats_are_not_widened(arena):
    arena.share("x", 3, "float8_e5m2").view("u1")[:] = 0x3E
    tensor = memref.to_tensor(memref.ranked(arena.tensor("x"), "f8E5M2"), "f8E5M2")
    assert (tensor.nbytes, tensor.numpy().tolist()) == (3, [1.5] * 3)


def test_misuse_is_refused():
    with pytest.raises(ValueError, match=r"found float64 \(2,\), expected a memref of f32"):
        memref.ranked(np.zeros(2), "f32")
    with pytest.raises(ValueError, match="not for us to free"):
        memref.to_array(memref.ranked(np.zeros(2)), "f64", free=True)
    with pytest.raises(ValueError, match="shows uint8, which is not the size of f64"):
        memref.to_array(memref.unranked(np.zeros(2, "u1")), "f64")
    with pytest.raises(ValueError, match="needs a descriptor"):
        memref.to_array(memref.Unranked(), "f64")
    with pytest.raises(TypeError, match="ctypes structure"):
        memref.to_array(np.zeros(2), "f64")
