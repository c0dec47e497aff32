"""A second optimizer of the watched model, which steps after the watched one."""

from collections.abc import Callable
from typing import Any

from . import _taps


class Sequel(_taps.Listener):
    """Calls `ends` after its optimizer's turn, if that is due. Until then a step is half done."""

    wants_passes = False

    def __init__(self, optimizer: Any, ends: Callable[[], None]) -> None:
        self.optimizer, self._ends = optimizer, ends
        self.is_due = False
        _taps.listen(self)

    def close(self) -> None:
        _taps.unlisten(self)

    def step_ends(self) -> None:
        if self.is_due:
            self.is_due = False
            self._ends()

    def step_skipped(self, scaler: Any) -> None:
        self.step_ends()
