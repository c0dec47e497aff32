"""Arrays to and from MLIR's memref descriptors, with no copy.

Descriptors are ctypes structures. A function with the attribute llvm.emit_c_interface takes a
pointer to each:

    kernel._mlir_ciface_scale(ctypes.byref(ranked(x)), ctypes.byref(unranked(y)))
"""

import ctypes
import functools
import weakref
from typing import Any

from numpy.typing import NDArray

from . import _dtypes, _native
from ._tensor import Tensor, adopt

__all__ = ["Ranked", "Unranked", "ranked", "ranked_type", "to_array", "to_tensor", "unranked"]


class Ranked(ctypes.Structure):
    """The start of every ranked descriptor. The offset, like the strides, counts elements."""

    _fields_ = (
        ("allocated", ctypes.c_void_p),
        ("aligned", ctypes.c_void_p),
        ("offset", ctypes.c_int64),
    )
    #: What the descriptor shows, if ranked() made it.
    tensor: Tensor | None = None


class Unranked(ctypes.Structure):
    """A rank, and the address of a descriptor of that rank."""

    _fields_ = (("rank", ctypes.c_int64), ("descriptor", ctypes.c_void_p))
    #: What that address points to, if unranked() made it.
    ranked: Ranked | None = None


@functools.cache
def ranked_type(rank: int) -> type[Ranked]:
    """The structure for a rank, which adds `sizes` and `strides`. An instance can take a result."""
    if not 0 <= rank <= _native.MAX_RANK:
        raise ValueError(f"the rank is {rank}; expected 0 to {_native.MAX_RANK}")
    axes = ctypes.c_int64 * rank
    return type(f"Ranked{rank}", (Ranked,), {"_fields_": (("sizes", axes), ("strides", axes))})


def ranked(array: object, element: str | None = None, *, base: object = None) -> Ranked:
    """The descriptor of an array's memory, which it keeps alive.

    `element`, such as "f32", is checked against the array's type. The offset is 0, unless the
    array is a view of `base`: it then counts from the start of that, as after memref.subview.
    """
    tensor = Tensor(array)
    descriptor = ranked_type(len(tensor.shape))()
    _native.memref_export(tensor._handle, element, ctypes.addressof(descriptor))
    descriptor.tensor = tensor
    if base is not None and tensor.nbytes:
        start = ranked(base, tensor.dtype).aligned
        descriptor.offset, rest = divmod(descriptor.aligned - start, tensor.raw().itemsize)
        if rest:
            raise ValueError("the array does not start at an element of its base")
        descriptor.allocated = descriptor.aligned = start
    return descriptor


def unranked(array: object, element: str | None = None, *, base: object = None) -> Unranked:
    """Like ranked(), for an argument of the type memref<*x...>."""
    inner = ranked(array, element, base=base)
    descriptor = Unranked(len(inner.sizes), ctypes.addressof(inner))
    descriptor.ranked = inner
    return descriptor


def to_tensor(descriptor: ctypes.Structure, element: object, *, free: bool = False) -> Tensor:
    """The memory that a ranked or unranked descriptor shows, be it ours or from MLIR's bindings.

    `element` is MLIR's spelling, such as "f32", or a NumPy type. With free=True the memory is a
    result that a kernel allocated, and is freed along with the last view of it.
    """
    if not isinstance(descriptor, ctypes.Structure):
        raise TypeError(f"a descriptor is a ctypes structure, not {type(descriptor).__name__}")
    if not isinstance(element, str):
        element = adopt(_native.tensor_wrap(None, 0, _dtypes.spell(element), (0,), (), False)).dtype

    address, size = ctypes.addressof(descriptor), ctypes.sizeof(descriptor)
    is_unranked = size == ctypes.sizeof(Unranked)
    if is_unranked:
        outer = Unranked.from_address(address)
        address, rank = outer.descriptor or 0, outer.rank
    else:
        rank, rest = divmod(size - ctypes.sizeof(Ranked), 2 * ctypes.sizeof(ctypes.c_int64))
        if rest:
            raise TypeError(f"a structure of {size} bytes is no descriptor with 64-bit indices")

    source = getattr(getattr(descriptor, "ranked", descriptor), "tensor", None)
    if free and source is not None:
        raise ValueError("the descriptor shows an array's memory, which is not for us to free")
    owner = _Owner(descriptor)
    writable = source is None or source.writable
    tensor = adopt(_native.memref_import(owner, address, rank, element, writable))
    if source is not None and tensor.raw().itemsize != source.raw().itemsize:
        raise ValueError(f"the descriptor shows {source.dtype}, which is not the size of {element}")
    if free:
        _free_with(owner, Ranked.from_address(address).allocated)
        if is_unranked:  # A kernel allocates the inner descriptor of such a result too.
            _free_with(owner, address)
    return tensor


def to_array(descriptor: ctypes.Structure, element: object, *, free: bool = False) -> NDArray[Any]:
    """to_tensor(...).raw(): a view, never widened."""
    return to_tensor(descriptor, element, free=free).raw()


class _Owner:
    """Lives as long as one imported tensor, while its descriptor may be used again."""

    def __init__(self, descriptor: ctypes.Structure) -> None:
        self.descriptor = descriptor


def _free_with(owner: _Owner, address: int | None) -> None:
    free = ctypes.CDLL(None).free
    weakref.finalize(owner, free, ctypes.c_void_p(address)).atexit = False
