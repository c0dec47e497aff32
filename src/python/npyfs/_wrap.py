"""Other libraries' arrays as the library's tensors, with no copy where their memory allows."""

import functools
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _dtypes, _native

if TYPE_CHECKING:
    import torch

DLPACK_VERSION = (1, 1)
DLPACK_CPU = (1, 0)


def wrap(value: Any) -> "_native.TensorHandle":
    if isinstance(value, (np.ndarray, np.generic)):
        return _wrap_numpy(value)
    # Whoever has a torch tensor has imported torch.
    if (torch := sys.modules.get("torch")) and torch.is_tensor(value):
        return _wrap_torch(value)
    if type(value).__name__ == "PyCapsule":
        return _native.dlpack_import(value)
    if hasattr(value, "__dlpack__"):
        try:
            return _native.dlpack_import(_ask_for_capsule(value))
        except (BufferError, RuntimeError, TypeError, ValueError):
            if not hasattr(value, "__array__"):
                raise
    # NumPy would take bytes for one string, unlike every other buffer.
    return _wrap_numpy(memoryview(value) if isinstance(value, bytes) else value)


def describe(value: Any) -> tuple[str, tuple[int, ...]]:
    """The type and shape that wrap() would give. An array is not read, on whatever device it is."""
    if (torch := sys.modules.get("torch")) and torch.is_tensor(value):
        _require_plain(value)
        dtype = torch.float32 if value.is_quantized else value.dtype
    elif isinstance(getattr(value, "dtype", None), np.dtype) and hasattr(value, "shape"):
        dtype = value.dtype
    elif isinstance(getattr(value, "dtype", None), str) and hasattr(value, "_handle"):
        return value.dtype, value.shape  # The package's own Tensor.
    else:
        spelling, _, _, shape, *_ = _native.tensor_describe(wrap(value))
        return spelling, shape

    spelling, items = _stored_type(dtype)
    shape = tuple(value.shape)
    return spelling, shape if items == 1 else (*shape[:-1], shape[-1] * items if shape else items)


@functools.lru_cache(maxsize=256)
def _stored_type(dtype: Any) -> tuple[str, int]:
    """What an array's type is stored as, and how many elements each of its items holds."""
    if isinstance(dtype, np.dtype):
        sample = np.zeros(1, dtype)
    else:
        sample = sys.modules["torch"].empty(1, dtype=dtype, device="cpu")
    spelling, _, _, (items,), *_ = _native.tensor_describe(wrap(sample))
    return spelling, items


def _ask_for_capsule(value: Any) -> object:
    try:
        return value.__dlpack__(max_version=DLPACK_VERSION, dl_device=DLPACK_CPU)
    except TypeError:  # The producer predates these arguments.
        return value.__dlpack__()


def _wrap_numpy(value: Any) -> "_native.TensorHandle":
    array = np.asarray(value)
    dtype = _dtypes.spell_numpy(array.dtype)
    if _dtypes.is_ml_dtype(array.dtype) and not array.dtype.isnative:
        # Their names say nothing of byte order.
        return _wrap_numpy(array.astype(array.dtype.newbyteorder("=")))
    if _dtypes.is_ml_dtype(array.dtype) and not _dtypes.is_known(dtype):
        # Such as int4: the smallest of NumPy's types that keeps the values.
        kinds = (np.uint8, np.int8, np.float32, np.complex64)
        return _wrap_numpy(array.astype(next(k for k in kinds if np.can_cast(array.dtype, k))))

    shape, strides = array.shape, array.strides
    if array.dtype.names and (items := _dtypes.block_items(dtype)) > 1:
        # A raw form, whose last axis counts blocks.
        array = np.ascontiguousarray(array)
        shape, strides = (*array.shape[:-1], array.shape[-1] * items), ()
    return _native.tensor_wrap(
        array, array.ctypes.data, dtype, shape, strides, array.flags.writeable
    )


def _require_plain(value: "torch.Tensor") -> None:
    if value.is_meta or value.is_nested:
        raise TypeError(f"a {'meta' if value.is_meta else 'nested'} tensor holds no plain array")


def _wrap_torch(value: "torch.Tensor") -> "_native.TensorHandle":
    _require_plain(value)
    tensor = value.detach()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.layout != sys.modules["torch"].strided:
        tensor = tensor.to_dense()
    tensor = tensor.cpu().resolve_conj().resolve_neg()

    dtype, shape = _dtypes.spell(tensor.dtype), tuple(tensor.shape)
    strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
    if dtype == "float4_e2m1fn_x2":
        tensor = tensor.contiguous()
        dtype, shape, strides = "float4_e2m1fn", (*shape[:-1], 2 * shape[-1] if shape else 2), ()
    if not _dtypes.is_known(dtype):
        raise TypeError(f"a tensor of {tensor.dtype} cannot be stored")
    if tensor.numel() and not _has_memory(tensor):
        raise TypeError(f"a {type(value).__name__} has no memory of its own")
    return _native.tensor_wrap(tensor, tensor.data_ptr(), dtype, shape, strides, True)


def _has_memory(tensor: Any) -> bool:
    """Sharded training shrinks a storage to nothing, while its views keep shape and offset."""
    if not tensor.data_ptr():
        return False
    storage = tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else tensor.storage()
    steps = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return bool((tensor.storage_offset() + steps + 1) * tensor.element_size() <= storage.nbytes())
