"""Learning rates that were saved from outside, and that hold against a schedule.

The optimizer's group shows the scaled rate, so that the script logs what is in use. A scheduler
may compute its next value from that, so the schedule's own is put back while a scheduler steps.
"""

import dataclasses
import functools
import math
import weakref
from typing import Any

import torch

from . import _taps
from ._state import State

_all: "weakref.WeakSet[Rates]" = weakref.WeakSet()
_patches: dict[type, _taps.Patch] = {}
_depth = 0


def _apart(a: float, b: float) -> float:
    return abs(math.log(a / b))


@dataclasses.dataclass
class _Rate:
    scheduled: float
    used: float
    factor: float | None  # None while the schedule has been at zero.

    def follow(self, scheduled: float) -> None:
        if scheduled != self.scheduled:
            self.scheduled = scheduled
            if self.factor is not None:
                self.used = scheduled * self.factor
            elif scheduled:
                self.factor = self.used / scheduled

    def notice(self, found: float) -> None:
        """The script may have set the rate itself: afresh, or from the scaled one by `*=`."""
        if found == self.used:
            return
        can_tell = min(found, self.used, self.scheduled) > 0
        is_from_scaled = can_tell and _apart(found, self.used) < _apart(found, self.scheduled)
        self.follow(found / self.factor if self.factor and is_from_scaled else found)


class Rates:
    def __init__(self, state: State) -> None:
        self._state = state
        self._rates: dict[int, _Rate] = {}

    def save(self, index: int, rate: float) -> None:
        self.enforce()
        earlier = self._rates.get(index)
        scheduled = earlier.scheduled if earlier else self._get(index)
        self._rates[index] = _Rate(scheduled, rate, rate / scheduled if scheduled else None)
        self._set(index, rate)
        _all.add(self)
        _patch_schedulers()

    def enforce(self) -> None:
        for index, rate in self._rates.items():
            rate.notice(self._get(index))
            self._set(index, rate.used)

    def before_scheduler(self) -> None:
        self.enforce()
        for index, rate in self._rates.items():
            self._set(index, rate.scheduled)

    def after_scheduler(self, scheduler: Any) -> None:
        is_ours = scheduler.optimizer.param_groups is self._state.optimizer.param_groups
        for index, rate in self._rates.items():
            rate.follow(self._get(index))
            self._set(index, rate.used)
            if is_ours and hasattr(scheduler, "_last_lr"):
                scheduler._last_lr[index] = rate.used

    def close(self) -> None:
        _all.discard(self)
        for kind in [] if _all else list(_patches):
            if _patches[kind].undo():
                del _patches[kind]

    def _get(self, index: int) -> float:
        return float(self._state.groups()[index]["lr"])

    def _set(self, index: int, rate: float) -> None:
        group = self._state.groups()[index]
        if isinstance(group["lr"], torch.Tensor):
            group["lr"].detach().fill_(rate)
        else:
            group["lr"] = rate


def _patch_schedulers() -> None:
    module: Any = torch.optim.lr_scheduler
    base = getattr(module, "LRScheduler", module._LRScheduler)
    for kind in {*_taps.family(base), *_taps.family(module.ReduceLROnPlateau)}:
        if "step" in vars(kind) and kind not in _patches:
            _patches[kind] = _taps.Patch(kind, "step", _wrap_step)


def _wrap_step(original: _taps.Function) -> _taps.Function:
    @functools.wraps(original)
    def step(scheduler: Any, *args: Any, **kwargs: Any) -> Any:
        global _depth
        # A scheduler may step others, or its base class.
        affected = [] if _depth else list(_all)
        for rates in affected:
            rates.before_scheduler()
        _depth += 1
        try:
            return original(scheduler, *args, **kwargs)
        finally:
            _depth -= 1
            for rates in affected:
                rates.after_scheduler(scheduler)

    return step
