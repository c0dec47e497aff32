"""Any source as a state dict."""

import warnings

import numpy as np
import torch

from .._store import Path, Store, open
from .._tensor import Tensor

# NumPy has no such types, so their bits go over as bytes.
_BEYOND_NUMPY = ("bfloat", "float8", "float4", "complex32")


def to_torch(tensor: Tensor) -> torch.Tensor:
    """A copy in the stored type, or in float32 if torch lacks that. TypeError if not of numbers."""
    shape, dtype = tensor.shape, getattr(torch, tensor.dtype, None)
    if tensor.dtype == "float4_e2m1fn" and shape and shape[-1] % 2 == 0:
        shape, dtype = (*shape[:-1], shape[-1] // 2), getattr(torch, "float4_e2m1fn_x2", None)
    if isinstance(dtype, torch.dtype) and tensor.dtype.startswith(_BEYOND_NUMPY):
        result = torch.empty(shape, dtype=dtype, device="cpu")
        if tensor.nbytes:
            target = result.view(-1).view(torch.uint8).numpy()
            target[:] = np.ascontiguousarray(tensor.raw()).reshape(-1).view(np.uint8)
        return result
    values = tensor.numpy()
    return torch.from_numpy(values.astype(values.dtype.newbyteorder("="), order="C"))


def load(source: Store | Path) -> dict[str, torch.Tensor]:
    """Copies of a source's tensors, in their stored types, as of one commit.

    A type that torch lacks, such as a GGUF's q4_k, gives float32. A tensor that does not hold
    numbers is left out with a RuntimeWarning.
    """
    store = (source if isinstance(source, Store) else open(source)).freeze()
    loaded = {}
    for name in store:
        try:
            loaded[name] = to_torch(store.tensor(name))
        except TypeError:
            message = f"{name} is left out: torch has no type like {store.tensor(name).dtype}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    return loaded
