"""The library's types, to and from those of NumPy, ml_dtypes and PyTorch."""

import ast
import functools
import importlib
import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex

import numpy as np

from . import _native

Shape = SupportsIndex | Iterable[SupportsIndex]

# ml_dtypes gives each of these elements a byte, where checkpoints pack them.
_PADDED = ("float4_", "float6_")


def axes(shape: Shape) -> tuple[int, ...]:
    """A shape as NumPy takes it: a size, or several."""
    sizes = shape if isinstance(shape, Iterable) else [shape]
    return tuple(operator.index(size) for size in sizes)


@functools.lru_cache(maxsize=256)
def block_items(spelling: str) -> int:
    """How many elements of a type are stored together. ValueError if the library lacks it."""
    empty = _native.tensor_wrap(None, 0, spelling, (0,), (), False)
    return _native.tensor_describe(empty)[2]


def is_known(spelling: str) -> bool:
    try:
        block_items(spelling)
    except ValueError:
        return False
    return True


def is_ml_dtype(dtype: "np.dtype[Any]") -> bool:
    return dtype.type.__module__.startswith("ml_dtypes")


def spell_numpy(dtype: "np.dtype[Any]") -> str:
    if dtype.hasobject:
        raise TypeError(f"an array of {dtype} holds Python objects, which cannot be stored")
    if is_ml_dtype(dtype):
        return dtype.name + "_padded" if dtype.name.startswith(_PADDED) else dtype.name
    if dtype.names is not None:
        return repr(np.lib.format.dtype_to_descr(dtype))
    if dtype.subdtype is not None:
        raise TypeError(f"{dtype} has a shape of its own: make that a part of the array's")
    return dtype.str


def spell(dtype: object) -> str:
    """Takes the library's names, PyTorch's types, and whatever numpy.dtype takes."""
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    if isinstance(dtype, str) and is_known(dtype):
        return dtype
    return spell_numpy(np.dtype(dtype))  # type: ignore[call-overload]


@functools.lru_cache(maxsize=256)
def from_descr(descr: str) -> "np.dtype[Any]":
    return np.lib.format.descr_to_dtype(ast.literal_eval(descr))


@functools.lru_cache(maxsize=256)
def from_ml_dtypes(name: str) -> "np.dtype[Any] | None":
    """The type with the same bits, if ml_dtypes is installed and has it."""
    if not name.startswith(("bfloat", "float8_", "complex32")) and not name.endswith("_padded"):
        return None
    try:
        module = importlib.import_module("ml_dtypes")
        scalar: type[np.generic] = getattr(module, name.removesuffix("_padded"))
    except (ImportError, AttributeError):
        return None
    return np.dtype(scalar)
