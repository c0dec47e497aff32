"""Storing one forward pass, so that two can be compared."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch

from .._arena import Arena
from .._store import Path
from . import _taps
from ._outlet import Outlet
from ._passes import ACTIVATIONS, INPUTS, Capture, Pass, Passes
from ._state import State
from ._values import Values


class _Recorder(_taps.Listener):
    def __init__(self, model: torch.nn.Module, glob: str, outlet: Outlet) -> None:
        self.capture: Capture | None = None
        self.count = 0
        self._glob, self._thread = glob, threading.get_ident()
        self._outlet = outlet
        self._passes = Passes(State(model, None), self._pass_begins, self._trouble)

    def _trouble(self, error: Exception) -> None:
        raise error

    def _pass_begins(self, current: Pass) -> None:
        self.count += 1
        self.capture = Capture(self._glob, None, self._outlet.left_out)
        current.tracers.append(self.capture)

    def enter(self, module: Any, args: tuple[Any, ...], kwargs: Values) -> bool:
        if threading.get_ident() != self._thread or self._passes.member(module) is None:
            return False
        self._passes.enter(module, args, kwargs)
        return True

    def leave(self, output: object) -> None:
        self._passes.leave(output)


@contextlib.contextmanager
def record(
    arena: Arena | Path, model: torch.nn.Module, prefix: str, activations: str = "*"
) -> Iterator[None]:
    """Stores the inputs and activations of the forward pass in the block, as one commit.

    They replace inputs/ and activations/ under `prefix`. Nothing is stored if an exception leaves
    the block.
    """
    with contextlib.closing(Outlet(arena, prefix, (INPUTS, ACTIVATIONS), patient=True)) as outlet:
        recorder = _Recorder(model, activations, outlet)
        _taps.listen(recorder)
        try:
            yield
        finally:
            _taps.unlisten(recorder)
        if recorder.capture is None:
            outlet.warn("nothing was recorded, since the model was not called in the block")
            return
        if recorder.count > 1:
            outlet.warn(
                f"of the {recorder.count} forward passes in the block, the last is recorded"
            )
        outlet.store(recorder.capture.values)
