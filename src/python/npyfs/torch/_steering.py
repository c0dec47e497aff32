"""What is saved from outside: parameters, buffers, the optimizer's numbers, and pause_at."""

import re
from typing import Any, NamedTuple

import numpy as np
import torch

from .._tensor import Tensor
from ._load import to_torch
from ._outlet import Outlet
from ._rates import Rates
from ._replay import is_distributed
from ._state import GROUPS, State
from ._values import Values, is_finite

WRITABLE = ("params/", "buffers/", "optimizer/")
PAUSE_AT = "pause_at"
_RATE = re.compile(re.escape(GROUPS) + r"(\d+)/lr")


class _Save(NamedTuple):
    name: str
    tensor: Tensor
    part: str | None  #: If the values are a slice's, what stands between its brackets.


class Steering:
    def __init__(self, state: State, outlet: Outlet) -> None:
        self.pause_at = -1
        self.rates = Rates(state)
        #: Saves that have yet to be applied, oldest first, since two names may be one tensor.
        self.waiting: list[_Save] = []
        #: This step's gradients come of a fault.
        self.spoiled = False
        self._repaired = False
        self._state, self._outlet = state, outlet

    def receive(self, name: str, part: str | None, tensor: Tensor | None) -> None:
        if tensor is None:
            self._outlet.ignored(self._outlet.prefix + name)
        elif name == PAUSE_AT:
            self.pause_at = int(tensor.numpy().item())
        else:
            if part is None:
                self.waiting = [save for save in self.waiting if save.name != name]
            self.waiting.append(_Save(name, tensor, part))

    def apply(self) -> None:
        """Only while no backward pass is outstanding, since that needs the old values."""
        waiting, self.waiting = self.waiting, []
        values = self._state.values() if waiting else {}
        for save in waiting:
            try:
                self._write(save, values)
            except (ValueError, TypeError, IndexError, RuntimeError) as error:
                self._outlet.warn(f"the save over {self._outlet.prefix}{save.name} failed: {error}")
        if waiting:
            self.warn_of_ranks()

    def abandon(self) -> None:
        waiting, self.waiting = self.waiting, []
        if names := ", ".join(dict.fromkeys(self._outlet.prefix + save.name for save in waiting)):
            self._outlet.warn(f"the watch ended before it could apply the save over {names}")

    def take_repair(self) -> bool:
        """Whether a tensor was saved after this step's fault, which its gradients would undo."""
        repaired, self._repaired, self.spoiled = self._repaired, False, False
        return repaired

    def warn_of_ranks(self) -> None:
        if is_distributed():
            self._outlet.warn_once(
                "this job is distributed: a write changes only this rank, and a pause can outlast "
                "the process group's timeout"
            )

    def _write(self, save: _Save, values: Values) -> None:
        name = save.name
        if name not in values:
            raise ValueError("the job has no such tensor any more")
        target, tensor, terms = values[name], save.tensor, _terms(save.part)
        expected = np.broadcast_to(False, tuple(np.shape(target)))[terms].shape
        if tensor.shape != expected:
            raise ValueError(f"found shape {tensor.shape}, expected {expected}")
        if 0 in expected:
            return
        if rate := _RATE.fullmatch(name):
            self.rates.save(int(rate[1]), float(tensor.numpy().item()))
        elif isinstance(target, torch.Tensor):
            _fill(self._for_writing(target), terms, to_torch(tensor))
            self._repaired |= self.spoiled
        elif isinstance(target, np.ndarray):
            target[terms] = tensor.numpy()
        else:
            self._state.set_number(name, tensor.numpy().item())

    def _for_writing(self, target: torch.Tensor) -> torch.Tensor:
        """What our optimizer does not train may be in the graph of a loss that is yet to go
        backward. That would raise if it saw the write, so this hides it."""
        is_ours = any(target is each for group in self._state.groups() for each in group["params"])
        return target if is_ours or target.is_sparse else target.data


def _term(text: str) -> Any:
    if ":" in text:
        return slice(*(int(end) if end else None for end in text.split(":")))
    return ... if text == "..." else None if text == "None" else int(text)


def _terms(part: str | None) -> tuple[Any, ...]:
    """The library has checked the index."""
    texts = (part or "").replace(" ", "").split(",")
    return tuple(_term(text) for text in texts if text not in ("", "()"))


def _assign(target: torch.Tensor, terms: tuple[Any, ...], values: torch.Tensor) -> None:
    """As target[terms] = values in NumPy. Torch takes no negative steps."""
    skipped = target.dim() - sum(term not in (None, ...) for term in terms)
    axis = 0
    for term in terms:
        if term is ...:
            axis += skipped
        elif term is None:
            target, axis = target.unsqueeze(axis), axis + 1
        elif isinstance(term, int):
            target = target.select(axis, term)
        else:
            span = range(target.shape[axis])[term]
            if span.step < 0:
                span, values = span[::-1], values.flip(axis)
            target = target[(*[slice(None)] * axis, slice(span.start, span.stop, span.step))]
            axis += 1
    target.copy_(values)


def _fill(target: torch.Tensor, terms: tuple[Any, ...], saved: torch.Tensor) -> None:
    converted = saved.to(target.dtype)
    if not is_finite(converted) and is_finite(saved):
        raise ValueError(f"it has values that overflow {target.dtype}")
    with torch.inference_mode(False), torch.no_grad():
        if target.is_sparse:
            dense = target.detach().to_dense()
            _assign(dense, terms, converted)
            target.copy_(dense.to_sparse())  # A detached one would get the values alone.
        else:
            _assign(target.detach(), terms, converted)
