"""Norms of many tensors at once. They serve both the history and the search for NaNs."""

import contextlib
import math
import operator
from typing import Any, NamedTuple

import torch

from ._values import Values, floats

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class Norms(NamedTuple):
    places: dict[str, int]  #: Each name's index in the vector.
    vector: Any  #: On the tensors' device.

    def read(self) -> Any:
        """The norms in the order of the names. It waits for the device."""
        return self.vector.cpu().numpy()[list(self.places.values())]

    def suspects(self) -> list[str]:
        """One name for each norm that is not finite. A norm can overflow where no element does."""
        values = self.vector.tolist()
        if math.isfinite(sum(values)):
            return []
        first_names = {index: name for name, index in reversed(self.places.items())}
        return [first_names[i] for i, value in enumerate(values) if not math.isfinite(value)]


@torch.no_grad()
def _norms_of_alike(tensors: list[Any]) -> Any:
    ops: Any = torch
    if tensors[0].element_size() > 2:
        return torch.stack(ops._foreach_norm(tensors))
    # In 16 bits a norm would be coarse, and overflow at 65504.
    try:
        return torch.stack(ops._foreach_norm(tensors, dtype=torch.float32))
    except TypeError:  # Before torch 2.3.
        return torch.stack([ops.linalg.vector_norm(t, dtype=torch.float32) for t in tensors])


def norms(tensors: Values) -> Norms:
    """The L2 norms of the tensors that hold floats. A tied tensor is read once."""
    groups: dict[object, dict[int, Any]] = {}
    with torch.no_grad():
        for key, tensor in {id(tensor): tensor for tensor in tensors.values()}.items():
            if (values := floats(tensor)) is not None:
                groups.setdefault((values.device, values.dtype), {})[key] = values
    parts = [_norms_of_alike(list(group.values())) for group in groups.values()]
    vector = torch.cat([part.to(parts[0].device) for part in parts]) if parts else torch.zeros(0)
    return Norms(_places(tensors, [key for group in groups.values() for key in group]), vector)


def _places(tensors: Values, ids: list[int]) -> dict[str, int]:
    index_of = {key: index for index, key in enumerate(ids)}
    return {name: index_of[id(t)] for name, t in tensors.items() if id(t) in index_of}


class _Batch:
    """The short way for tensors that are all of one plain kind, as most models' are."""

    def __init__(self, named: Values) -> None:
        unique = {id(tensor): tensor for tensor in named.values()}
        self.tensors = list(unique.values())
        self._places = _places(named, list(unique))
        is_plain = all(
            type(t) in _PLAIN and t.dtype in _FLOATS and not t.is_meta for t in self.tensors
        )
        self._is_alike = is_plain and len({(t.device, t.dtype) for t in self.tensors}) == 1

    def norms(self, tensors: list[Any]) -> Norms | None:
        """Of these tensors or of their gradients. None if it takes the long way."""
        if self._is_alike and not any(tensor is None for tensor in tensors):
            with contextlib.suppress(RuntimeError):  # A gradient is sparse, say.
                return Norms(self._places, _norms_of_alike(tensors))
        return None


class Roster:
    """A model's parameters, prepared once, since each step measures them and their gradients."""

    def __init__(self, parameters: Values) -> None:
        self.named = parameters
        self._trains = [parameter.requires_grad for parameter in parameters.values()]
        self._all = _Batch(parameters)
        self._trained = _Batch({name: p for name, p in parameters.items() if p.requires_grad})

    def is_of(self, parameters: list[Any]) -> bool:
        """Whether these are its parameters, and none has been frozen or thawed."""
        same = len(parameters) == len(self.named) and all(
            map(operator.is_, parameters, self.named.values())
        )
        return same and self._trains == [parameter.requires_grad for parameter in parameters]

    def gradients(self) -> Values:
        return {name: p.grad for name, p in self.named.items() if p.grad is not None}

    def parameter_norms(self) -> Norms:
        return self._all.norms(self._all.tensors) or norms(self.named)

    def gradient_norms(self) -> Norms:
        gradients = [parameter.grad for parameter in self._trained.tensors]
        return self._trained.norms(gradients) or norms(self.gradients())

    def parameter_versions(self) -> list[tuple[int, int]]:
        """By name. They change with each write that does not go through `.data`."""
        return [(id(parameter), parameter._version) for parameter in self.named.values()]

    def gradient_versions(self) -> list[int]:
        return [-1 if (grad := p.grad) is None else grad._version for p in self._all.tensors]
