"""The tensors and numbers inside nested values, and simple questions about them."""

import dataclasses
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from .._tensor import Tensor

Values = dict[str, Any]


def local(tensor: Any) -> Any:
    """This rank's shard of a distributed tensor. It never starts a collective."""
    if type(tensor) in (torch.Tensor, torch.nn.Parameter):
        return tensor
    if hasattr(tensor, "to_local"):
        with torch.no_grad():
            tensor = tensor.to_local()
    return tensor.trigger_wait() if hasattr(tensor, "trigger_wait") else tensor


def children(value: Any) -> Iterable[tuple[Any, Any]]:
    """The keys and items of a container; nothing for any other value."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, (list, tuple)):
        return enumerate(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return ((f.name, getattr(value, f.name, None)) for f in dataclasses.fields(value))
    return ()


def leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The tensors and numbers in a value, with containers as folders."""
    if isinstance(value, torch.Tensor):
        if value.is_meta or torch.nn.parameter.is_lazy(value):
            return
        value = local(value)
        if not hasattr(value, "__tensor_flatten__"):
            yield name, value
            return
        # A tensor that is made of others, such as an 8-bit one with its scales.
        for part in value.__tensor_flatten__()[0]:
            yield from leaves(f"{name}/{part}", getattr(value, part))
    elif isinstance(value, (numbers.Number, np.ndarray)):
        # A Fraction or a 128-bit seed is a setting that no array can hold.
        if not np.asarray(value).dtype.hasobject:
            yield name, value
    else:
        for key, item in children(value):
            yield from leaves(f"{name}/{key}", item)


def tensors(value: Any, name: str = "") -> Values:
    return {path: leaf for path, leaf in leaves(name, value) if isinstance(leaf, torch.Tensor)}


def arguments(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Values:
    """A call's arguments by position or keyword."""
    return {str(position): value for position, value in enumerate(args)} | dict(kwargs)


def rebuilt(value: Any, change: Callable[[Any], Any]) -> Any:
    """New dicts, lists and tuples like those of the value, with change(item) for all else."""
    if type(value) is dict:
        return {key: rebuilt(item, change) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(rebuilt(item, change) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(rebuilt(item, change) for item in value)
    return change(value)


def scalar(tensor: Any) -> Any:
    """A tensor's one value: a float, or a copy on its device so that this need not wait."""
    tensor = local(tensor).detach()
    return float(tensor) if tensor.is_cpu else tensor.reshape(()).to(torch.float32, copy=True)


def host_copy(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return leaf.detach().to("cpu", copy=True)
    return np.array(leaf)


def size_of(leaf: Any) -> int:
    if isinstance(leaf, torch.Tensor):
        return int(leaf.numel() * leaf.element_size())
    return int(np.asarray(leaf).nbytes)


def floats(tensor: Any) -> Any:
    """A tensor's stored values in a form that torch can reduce, or None if it has no floats."""
    tensor = local(tensor)
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta or tensor.is_nested:
        return None
    if hasattr(tensor, "__tensor_flatten__") or str(tensor.dtype).startswith("torch.float4"):
        return None
    if not (tensor.is_floating_point() or tensor.is_complex()):
        return None
    if tensor.layout != torch.strided:
        tensor = (tensor.coalesce() if tensor.is_sparse else tensor).values()
    return tensor.float() if tensor.element_size() == 1 else tensor


def is_finite(value: Any) -> bool:
    checked = (floats(tensor) for tensor in tensors(value).values())
    return all(bool(torch.isfinite(tensor).all()) for tensor in checked if tensor is not None)


def storable(values: Values, left_out: Callable[[str, Exception], None]) -> dict[str, Tensor]:
    """The values as the library's tensors. One that cannot be stored must not cost the rest."""
    result = {}
    for name, value in values.items():
        try:
            result[name] = Tensor(value)
        except (TypeError, ValueError, RuntimeError) as error:
            left_out(name, error)
    return result
