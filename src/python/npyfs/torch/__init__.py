"""Watching a PyTorch training run through an arena. See npyfs-torch(7)."""

import numbers
import operator
import time
import warnings
from typing import Any, Literal

import torch

from .._arena import Arena
from .._store import Path
from . import _taps
from ._job import Features, Job
from ._load import load
from ._outlet import Outlet
from ._record import record

__all__ = ["Watch", "load", "record", "watch"]

# The most of the wall time that attempts may take while they fail, whatever was asked for.
_FAILING_OVERHEAD = 0.1

# A watch lives as long as its optimizer. One that has none is held here until it stops.
_without_optimizer: "set[Watch]" = set()


class Watch:
    """Follows a run until stop() or the end of a with block. watch() makes one."""

    published: int  #: Commits made so far.

    def __init__(
        self,
        arena: Arena | Path,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer | None,
        prefix: str,
        overhead: float,
        every: int | None,
        features: Features | None = None,
    ) -> None:
        if not 0 < overhead <= 1:
            raise ValueError(f"overhead is {overhead}; expected above 0 and at most 1")
        if every is not None and every < 1:
            raise ValueError(f"every is {every}; expected 1 or more")
        features = features or Features()
        self.published = 0
        self._has_history = features.history > 0
        timer = None if features.on_demand else _Timer(self, overhead, every)
        self._job = Job(Outlet(arena, prefix, features.folders), model, optimizer, features, timer)
        if optimizer is None:
            _without_optimizer.add(self)
        _taps.listen(self._job)

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def step(self) -> int:
        """Steps taken so far. Set it when a run resumes."""
        return self._job.step

    @step.setter
    def step(self, step: int) -> None:
        self._job.step = step

    def stop(self) -> None:
        """Stops watching. What was published stays, and what was offered goes."""
        _without_optimizer.discard(self)
        self._job.stop()

    def publish(self) -> int:
        """Publishes now, as after the last step of a run, and returns the version. It may raise."""
        version = self._job.store()
        self.published += 1
        return version

    def log(self, **values: Any) -> None:
        """Gives history/KEY its number for this step. A tensor is not waited for."""
        if not self._has_history:
            self._job.outlet.warn_once("log() keeps nothing, since the watch has history=0")
        for key, value in values.items():
            if key == "step":
                raise ValueError("history/step is the watch's own; log under another name")
            self._job.chronicle.log(key, _number(key, value))


def _number(key: str, value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.numel() == 1:
        return value.detach().clone()
    if isinstance(value, numbers.Real) or getattr(value, "shape", None) == ():
        return float(value)
    raise TypeError(f"{key} is a {type(value).__name__} that is not one number")


class _Timer:
    """Publishes as often as fits in a share of the wall time, or else every so many steps."""

    def __init__(self, owner: Watch, overhead: float, every: int | None) -> None:
        self._owner, self._every = owner, every
        self._overhead = 1.0 if every else overhead
        self._not_before = 0.0
        self._last_failure: str | None = None

    def is_due(self, count: int) -> bool:
        return time.monotonic() >= self._not_before and not (self._every and count % self._every)

    def publish(self, seconds_spent: float = 0.0) -> None:
        start, overhead, failure = time.monotonic() - seconds_spent, self._overhead, None
        try:
            self._owner.publish()
        except Exception as error:
            overhead, failure = min(overhead, _FAILING_OVERHEAD), f"{type(error).__name__}: {error}"
        self._not_before = start + (time.monotonic() - start) / overhead

        is_news, self._last_failure = failure != self._last_failure, failure
        if failure and is_news:
            path = self._owner._job.outlet.arena.path
            message = f"step {self._owner.step} was not published to {path}: {failure}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def watch(
    arena: Arena | Path,
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer | None = None,
    prefix: str = "run",
    *,
    overhead: float = 0.01,
    every: int | None = None,
    on_demand: bool = False,
    activations: str | None = None,
    on_nan: Literal["snapshot", "pause", "raise"] | None = None,
    history: int = 0,
    writable: bool = False,
) -> Watch:
    """Shows a run's state under `prefix`: params/, buffers/, grads/, optimizer/ and step.

    Copies are published as one commit after the optimizer's steps, as often as fits in the
    fraction `overhead` of the wall time, or else after every `every` steps. With `on_demand`,
    everything is offered instead, and copied only when it is read.

    `activations` is a glob of the modules whose outputs are shown. `on_nan` keeps the scene of the
    first NaN or Inf as a snapshot, `history` keeps norms over that many steps, and with `writable`
    a save reaches the job. A failure gives a RuntimeWarning, and training goes on.
    """
    if on_nan not in (None, "snapshot", "pause", "raise"):
        raise ValueError(f"on_nan is {on_nan!r}; expected 'snapshot', 'pause', 'raise' or None")
    if not isinstance(activations, str | None):
        raise TypeError(f"activations is {activations!r}; expected a glob such as '*', or None")
    if operator.index(history) < 0:
        raise ValueError(f"history is {history}; expected 0 steps or more")
    features = Features(bool(on_demand), activations, on_nan, history, bool(writable))
    return Watch(arena, model, optimizer, prefix, overhead, every, features)
