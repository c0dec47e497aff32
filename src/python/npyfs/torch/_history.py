"""Vectors of norms and of logged numbers over the last steps."""

from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from ._norms import Norms
from ._values import Values, scalar

# Rows stay on their device until this many have gathered, so that a step need not wait for it.
_MOST_PENDING = 64
# A script that never steps must not keep all of its losses.
_MOST_LOSSES = 4096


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
        self._layouts: dict[str, tuple[dict[str, int], list[int]]] = {}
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
                self._write_norms(at, folder, each)
            self._write_logged(self._count, row)
            self._count += 1
        self._pending.clear()

    def _write_norms(self, at: int, folder: str, found: Norms) -> None:
        places, columns = self._layouts.get(folder, ({}, []))
        if found.places is not places:
            # A parameter that had no gradient in some step had a norm of zero.
            columns = self._place([f"{folder}/{name}" for name in found.places], 0)
            self._layouts[folder] = found.places, columns
        self._table[at, columns] = found.read()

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
        self.keys: set[str] = set()
        self._history = History(length) if length else None
        self._logs_loss = logs_loss
        self._returned: deque[Any] = deque(maxlen=_MOST_LOSSES)
        self._propagated: deque[Any] = deque(maxlen=_MOST_LOSSES)

    def log(self, key: str, number: Any) -> None:
        if self._history:
            self.keys.add(key)
            self._history.log(key, number, self.step_has_begun)

    def values(self) -> Values:
        return self._history.values() if self._history else {}

    def returned(self, output: object) -> None:
        loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
        if self._logs_loss and isinstance(loss, torch.Tensor) and loss.numel() == 1:
            self._returned.append(scalar(loss))

    def propagated(self, losses: list[Any]) -> None:
        if self._logs_loss:
            self._propagated.extend(losses)

    def forget_losses(self) -> None:
        self._returned.clear()
        self._propagated.clear()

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
