"""Comparing two sources by value."""

import math
import os
import struct
from collections.abc import Mapping
from typing import Literal, TypedDict, get_args

import numpy as np

from . import _names, _native
from ._store import Store, _pass_warnings_on
from ._tensor import handle_of

#: In the order of npyfs_diff_status.
Status = Literal["same", "close", "different", "shape", "only_a", "only_b"]
_STATUSES: tuple[Status, ...] = get_args(Status)


class Difference(TypedDict):
    """How one tensor compares, as in `npyfs diff --json`. A figure with no value is None."""

    name: str
    status: Status
    mismatched: int | None
    max_abs: float | None
    worst_index: list[int] | None
    rel_l2: float | None
    cosine: float | None


def _provider_of(source: object) -> "_native.ProviderHandle":
    if isinstance(source, Store):
        return source._provider
    if isinstance(source, (str, bytes, os.PathLike)):
        flags = _native.OPEN_READ_ONLY | _native.OPEN_DEQUANTIZE
        return _native.provider_open(os.fsencode(source), flags)
    values = source if isinstance(source, Mapping) else {"array": source}
    return _native.provider_of_tensors(
        tuple((_names.encode(name), handle_of(value)) for name, value in values.items())
    )


def _figure(value: float) -> float | None:
    return None if math.isnan(value) else value


def _difference_of(row: tuple[bytes, int, int, float, int, bytes, float, float]) -> Difference:
    name, number, mismatched, max_abs, flat_index, packed_shape, rel_l2, cosine = row
    status = _STATUSES[number]
    worst_index = None
    if not math.isnan(max_abs):
        shape = [size for (size,) in struct.iter_unpack("q", packed_shape)]
        worst_index = [int(index) for index in np.unravel_index(flat_index, shape)]
    return {
        "name": _names.decode_all(name + b"\0")[0],
        "status": status,
        "mismatched": mismatched if status in ("same", "close", "different") else None,
        "max_abs": _figure(max_abs),
        "worst_index": worst_index,
        "rel_l2": _figure(rel_l2),
        "cosine": _figure(cosine),
    }


def diff(a: object, b: object, rtol: float = 0, atol: float = 0) -> list[Difference]:
    """Compares every tensor of two sources by value, as npyfs-diff(1) does.

    Each is a path, a Store, a mapping from names to arrays such as a state dict, or one array.
    Two values agree as in numpy.isclose(a, b, rtol, atol, equal_nan=True).
    """
    try:
        rows = _native.provider_diff(_provider_of(a), _provider_of(b), rtol, atol)
    finally:
        _pass_warnings_on()
    return [_difference_of(row) for row in rows]
