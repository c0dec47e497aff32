"""Finding the model and the optimizer of a script that `npyfs run` started.

Every optimizer that the script makes is a candidate. The first module call that involves one's
parameters settles it, and the model is then the outermost module that holds them.
"""

import atexit
import functools
import gc
import os
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import _scene, _taps
from ._diagnosis import inputs_of
from ._job import Features, Job
from ._outlet import Outlet, say
from ._replay import is_distributed
from ._state import unwrapped
from ._steering import PAUSE_AT
from ._values import Values

_HISTORY = 1000
# A script may train one model after another. One that makes an optimizer for each step is not
# followed for ever, since each search costs a walk over all of Python's objects.
_MOST_SEARCHES = 32
# The watch moves on when others take this many steps while its optimizer rests, or never began.
_IDLE_STEPS, _UNUSED_STEPS = 100, 2


def _trained_by(optimizer: Any) -> set[int]:
    return {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}


def _held_by(module: Any) -> set[int]:
    return {id(parameter) for parameter in module.parameters()}


def _outermost_holders(trained: set[int], called: Any) -> list[Any]:
    """Few modules that together hold the trained parameters, with the largest first."""
    found = [each for each in gc.get_objects() if issubclass(type(each), torch.nn.Module)]
    # One that is still being built, or being copied, has no members yet.
    found = [each for each in [*found, called] if "_modules" in getattr(each, "__dict__", ())]
    inner = {id(child) for each in found for child in each._modules.values()}
    in_use = {id(value) for _, value in _variables()}

    def merit(module: Any) -> tuple[int, bool, bool]:
        has_called = any(each is called for each in module.modules())
        return len(_held_by(module) & trained), has_called, id(module) in in_use

    holders = []
    for module in sorted((m for m in found if id(m) not in inner), key=merit, reverse=True):
        if held := _held_by(module) & trained:
            holders.append(unwrapped(module))
            trained = trained - held
    return holders


def _variables() -> Iterator[tuple[str, object]]:
    """The variables of the script's functions that are running, innermost first."""
    frame: types.FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("torch", "npyfs"):
            yield from list(frame.f_locals.items())
        frame = frame.f_back


def _find_model(optimizer: Any, called: Any) -> Any:
    """Loose modules and tensors are joined under the names of their variables or their classes."""
    holders = _outermost_holders(_trained_by(optimizer), called)
    if len(holders) == 1:
        return holders[0]
    held = {key for holder in holders for key in _held_by(holder)}
    loose = [p for group in optimizer.param_groups for p in group["params"] if id(p) not in held]
    names = {id(value): name for name, value in _variables() if name != "self"}
    joined = torch.nn.Module()
    for members, parts in ((joined._modules, holders), (joined._parameters, loose)):
        for part in parts:
            name = names.get(id(part), type(part).__name__)
            members[f"{name}{len(members)}" if name in members else name] = part
    return joined


def _prefix() -> str:
    if is_distributed():
        return f"rank{torch.distributed.get_rank()}"
    return f"rank{os.environ['RANK']}" if os.environ.get("RANK", "").isdigit() else "run"


def watch_everything(arena: str, model: Any, optimizer: Any, on_nan: str | None) -> Job:
    features = Features(True, "*", on_nan, _HISTORY, writable=True, logs_loss=True)
    job = Job(Outlet(arena, _prefix(), features.folders, say), model, optimizer, features, None)
    _taps.listen(job)
    return job


class _Discovery(_taps.Listener):
    """It holds the job weakly, so that a script can still free a model that it is done with."""

    def __init__(self, arena: str, on_nan: str | None, on_found: Callable[[], None]) -> None:
        self._arena, self._on_nan, self._on_found = arena, on_nan, on_found
        self._searches = 0
        self.forget()

    def forget(self) -> None:
        self._job: Callable[[], Job | None] = lambda: None
        self._candidates: list[weakref.ref[Any]] = []
        self._passed_over: set[int] = set()
        self._followers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._steps_of_others = 0

    def add(self, optimizer: Any) -> None:
        # Tapped now, it stays tapped under whatever wraps or saves its step() later.
        if self._searches < _MOST_SEARCHES:
            _taps.tap_steps(optimizer).stays = True
            self._candidates = [*(ref for ref in self._candidates if ref()), weakref.ref(optimizer)]
            self._passed_over.clear()
            _taps.listen(self)

    @property
    def deaf(self) -> bool:
        return not self._candidates

    def enter(self, module: Any, args: tuple[Any, ...], kwargs: Values) -> bool:
        if self._candidates and torch.is_grad_enabled() and id(module) not in self._passed_over:
            self._passed_over.add(id(module))
            held = _held_by(module)
            alive = [optimizer for ref in reversed(self._candidates) if (optimizer := ref())]
            if matching := [each for each in alive if not held.isdisjoint(_trained_by(each))]:
                self._watch(max(matching, key=lambda each: len(_trained_by(each))), module)
        return False

    def optimizer_called(self, optimizer: object) -> None:
        job = self._job()
        if job and optimizer is job.optimizer:
            self._candidates.clear()
            self._steps_of_others = 0
            return
        # With no job, no module was seen, as when all that the script does is compiled.
        self._steps_of_others += 1
        if job is None or self._steps_of_others > (_IDLE_STEPS if job.step else _UNUSED_STEPS):
            self._watch(optimizer, None)
        elif job.step and not job.chronicle.step_has_begun and optimizer not in self._followers:
            # Each is tried once, since one that only sometimes follows would delay the other steps.
            self._followers.add(optimizer)
            if not _held_by(job.state.model).isdisjoint(_trained_by(optimizer)):
                job.end_steps_with(optimizer)

    def _watch(self, optimizer: Any, called: Any) -> None:
        self._candidates.clear()
        self._followers.clear()
        self._steps_of_others = 0
        self._searches += 1
        if self._searches > _MOST_SEARCHES:
            return
        self._on_found()
        try:
            model = _find_model(optimizer, called)
            if earlier := self._job():
                earlier.stop()
            job = watch_everything(self._arena, model, optimizer, self._on_nan)
            job.step = _taps.tap_steps(optimizer).calls
            self._job = weakref.ref(job)
        except Exception as error:
            self._searches = _MOST_SEARCHES
            say(f"this process is not watched: {type(error).__name__}: {error}")

    def finish(self) -> None:
        """Python keeps an uncaught exception in sys.last_value, whoever has its excepthook."""
        job = self._job()
        if job and isinstance(getattr(sys, "last_value", None), Exception):
            try:
                values = job.values() | inputs_of(job.passes.latest)
                del values[PAUSE_AT]
                say("the state at the crash is " + _scene.keep(job.outlet, "crash", values))
            except Exception as error:
                say(f"the state at the crash was not kept: {type(error).__name__}: {error}")
        if job:
            job.stop()


def start(arena: str, on_nan: str, on_found: Callable[[], None]) -> None:
    """For the sitecustomize module of `npyfs run`, once the script has imported torch."""
    discovery = _Discovery(arena, None if on_nan == "off" else on_nan, on_found)
    original = torch.optim.Optimizer.__init__

    @functools.wraps(original)
    def construct(optimizer: Any, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        discovery.add(optimizer)

    base: Any = torch.optim.Optimizer
    base.__init__ = construct
    atexit.register(discovery.finish)
    os.register_at_fork(after_in_child=discovery.forget)
