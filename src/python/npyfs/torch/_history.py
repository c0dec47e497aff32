"""Norms of many tensors at once, and vectors over the last steps."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from ._values import Values, floats, local

# Rows stay on their device until this many have gathered, so that a step need not wait for it.
_MOST_PENDING = 64
# A script that never steps must not keep all of its losses.
_MOST_LOSSES = 4096
_PLAIN = (torch.Tensor, torch.nn.Parameter)


class Norms(NamedTuple):
    places: dict[str, int]  #: Each name's index in the vector.
    vector: Any  #: On the tensors' device.

    def read(self) -> Any:
        """The norms in the order of the names. It waits for the device."""
        return self.vector.cpu().numpy()[list(self.places.values())]

    def suspects(self) -> list[str]:
        """The names whose norm is not finite. A norm can overflow where no element does."""
        finite = np.isfinite(self.read())
        return [] if finite.all() else [name for name, ok in zip(self.places, finite) if not ok]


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
            is_usual = type(tensor) in _PLAIN and tensor.dtype is torch.float32
            if not is_usual or tensor.layout is not torch.strided or tensor.is_meta:
                tensor = floats(tensor)
            if tensor is not None:
                groups.setdefault((tensor.device, tensor.dtype), {})[key] = tensor
        parts = [_norms_of_alike(list(group.values())) for group in groups.values()]

    places = {key: i for i, key in enumerate(key for group in groups.values() for key in group)}
    found = {name: places[id(tensor)] for name, tensor in tensors.items() if id(tensor) in places}
    vector = torch.cat([part.to(parts[0].device) for part in parts]) if parts else torch.zeros(0)
    return Norms(found, vector)


class _Row(NamedTuple):
    step: int
    norms: dict[str, Norms]
    logged: Values


class History:
    """A ring of the last `length` steps, with a column for each name."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._count = 0
        self._steps = np.zeros(length, np.int64)
        self._table = np.zeros((length, 0))
        self._columns: dict[str, int] = {}
        self._blank: list[float] = []
        self._pending: list[_Row] = []
        self._last: _Row | None = None
        self._logged: Values = {}

    def log(self, key: str, number: Any, step_has_begun: bool) -> None:
        """Between two steps, a number belongs to the earlier one unless that has it already."""
        if step_has_begun or self._last is None or key in self._last.logged:
            self._logged[key] = number
        else:
            self._last.logged[key] = number

    def add(self, step: int, by_folder: dict[str, Norms]) -> None:
        if len(self._pending) >= _MOST_PENDING:
            self._flush()
        elif self._last and not self._pending:  # It may have gained numbers since its flush.
            self._write_logged(self._count - 1, self._last)
        self._last = _Row(step, by_folder, self._logged)
        self._pending.append(self._last)
        self._logged = {}

    def values(self) -> Values:
        self._flush()
        if self._last is None:
            return {}
        self._write_logged(self._count - 1, self._last)
        order = np.arange(max(0, self._count - self._length), self._count) % self._length
        vectors = self._table[order].T
        values = {f"history/{name}": vectors[column] for name, column in self._columns.items()}
        return {"history/step": self._steps[order], **values}

    def _flush(self) -> None:
        for row in self._pending:
            at = self._count % self._length
            self._steps[at], self._table[at] = row.step, self._blank
            for folder, each in row.norms.items():
                # A parameter that had no gradient in some step had a norm of zero.
                columns = self._place([f"{folder}/{name}" for name in each.places], 0)
                self._table[at, columns] = each.read()
            self._write_logged(self._count, row)
            self._count += 1
        self._pending.clear()

    def _write_logged(self, number: int, row: _Row) -> None:
        columns = self._place(list(row.logged), np.nan)
        self._table[number % self._length, columns] = [float(n) for n in row.logged.values()]

    def _place(self, names: list[str], blank: float) -> list[int]:
        """The columns of these names. A new one holds `blank` for the steps so far."""
        if new := [name for name in names if name not in self._columns]:
            self._columns.update({name: len(self._blank) + i for i, name in enumerate(new)})
            self._blank += [blank] * len(new)
            self._table = np.hstack([self._table, np.full((self._length, len(new)), blank)])
        return [self._columns[name] for name in names]


class Chronicle:
    """Feeds a history from the events of a job. With a length of 0 it keeps nothing."""

    def __init__(self, length: int, logs_loss: bool) -> None:
        self.step_has_begun = False
        self._history = History(length) if length else None
        self._logs_loss = logs_loss
        self._returned: list[Any] = []
        self._propagated: list[Any] = []

    def log(self, key: str, number: Any) -> None:
        if self._history:
            self._history.log(key, number, self.step_has_begun)

    def values(self) -> Values:
        return self._history.values() if self._history else {}

    def returned(self, output: object) -> None:
        loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
        self._note(self._returned, loss)

    def propagated(self, losses: list[Any]) -> None:
        for loss in losses:
            self._note(self._propagated, loss)

    def _note(self, losses: list[Any], loss: object) -> None:
        if self._logs_loss and isinstance(loss, torch.Tensor) and loss.numel() == 1:
            losses.append(local(loss).detach().reshape(()).to(torch.float32, copy=True))
            del losses[:-_MOST_LOSSES]

    def forget_losses(self) -> None:
        self._returned, self._propagated = [], []

    def add(self, step: int, gradients: Norms | None, parameters: Norms | None) -> None:
        # A script that accumulates gradients divides each batch's loss before it goes backward.
        if self._returned:
            self.log("loss", sum(self._returned) / len(self._returned))
        elif self._propagated:
            self.log("loss", sum(self._propagated))
        self.forget_losses()
        self.step_has_begun = False
        if self._history:
            found = {"grad_norm": gradients, "param_norm": parameters}
            self._history.add(step, {folder: each for folder, each in found.items() if each})
