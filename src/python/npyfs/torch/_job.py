"""What a watch does at each event of the training loop."""

import contextlib
import dataclasses
import functools
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, cast

import numpy as np
import torch

from . import _taps
from ._alarm import Alarm
from ._backward import Backward, losses_in
from ._diagnosis import inputs_of
from ._history import Chronicle
from ._norms import Norms, Roster
from ._outlet import Outlet, say
from ._passes import ACTIVATIONS, INPUTS, Call, Capture, Pass, Passes
from ._sequel import Sequel
from ._server import Server
from ._state import State
from ._steering import PAUSE_AT, Steering
from ._values import Values

# Modules that are added to the model are found after this long at most.
_REFRESH_PERIOD_S = 1.0
_Method = TypeVar("_Method", bound=Callable[..., None])


@dataclasses.dataclass(frozen=True)
class Features:
    on_demand: bool = False
    activations: str | None = None
    on_nan: str | None = None
    history: int = 0
    writable: bool = False
    logs_loss: bool = False

    @property
    def can_pause(self) -> bool:
        return self.writable or self.on_nan == "pause"

    @property
    def folders(self) -> list[str]:
        computed = [] if self.activations is None else [INPUTS, ACTIVATIONS]
        history = ["history/"] if self.history else []
        return ["params/", "buffers/", "grads/", "optimizer/", *computed, *history]


class Timer(Protocol):
    """Decides when copies are stored, for a job that is not on demand."""

    def is_due(self, count: int) -> bool: ...
    def publish(self, seconds_spent: float = 0.0) -> None: ...


def _shielded(method: _Method) -> _Method:
    """Nothing that goes wrong in a watch is worth a training run."""

    @functools.wraps(method)
    def shielded(job: "Job", *args: Any) -> None:
        try:
            method(job, *args)
        except Exception as error:
            job.trouble(error)
        if job.alarm:
            job.alarm.raise_if_due()

    return cast(_Method, shielded)


class Job(_taps.Listener):
    def __init__(
        self, outlet: Outlet, model: Any, optimizer: Any, features: Features, timer: Timer | None
    ) -> None:
        self.step = 0
        self.optimizer, self.outlet = optimizer, outlet
        self.state = State(model, optimizer, wide_settings=features.writable)
        self.passes = Passes(self.state, self._pass_begins, self.trouble)
        self.wants_passes = optimizer is None or features != Features()
        self.chronicle = Chronicle(features.history, features.logs_loss)
        self._features, self._timer = features, timer
        self._steering = Steering(self.state, outlet)
        self._server: Server | None = None
        if features.on_demand or features.writable or features.on_nan:
            self._server = Server(
                outlet, self._steering, self.values, features.on_demand, features.writable
            )
            self._server.at_hand = self._computed
        self.alarm = Alarm(self, features.on_nan) if features.on_nan else None

        self._skipped = 0
        self._stopped = False
        self._scaled: tuple[list[Any], Any] | None = None
        self._backward: Backward | None = None
        self._backward_is_outstanding = False
        self._gradient_norms: Norms | None = None
        # The latest capture, and the pass that it is of.
        self._capture: tuple[Capture, Pass] | None = None
        self._missed_a_pass = False
        self._sequel: Sequel | None = None
        self._next_refresh = 0.0
        # A pass is followed on one thread at a time, which is the optimizer's once that is known.
        self._following = threading.RLock()
        self._trainer: int | None = None

    def stop(self) -> None:
        if self._stopped:
            return
        if self.alarm:
            self.alarm.finish()
        _taps.unlisten(self)
        self.end_steps_with(None)
        self._stopped = True
        self._steering.rates.close()
        if self._server:
            with contextlib.suppress(OSError):
                self._server.collect()
        self.outlet.close()
        self._steering.abandon()

    def trouble(self, error: Exception) -> None:
        if not self._stopped:
            problem = f"{type(error).__name__}: {error}"
            message = f"watching step {self.step} for {self.outlet.arena.path} failed: {problem}"
            self.outlet.warn_once(message, problem)

    def values(self) -> Values:
        """All but the inputs and activations."""
        values: Values = {"step": np.int64(self.step)}
        if self._skipped:
            values["skipped_steps"] = np.int64(self._skipped)
        if self._features.can_pause:
            values[PAUSE_AT] = np.int64(self._steering.pause_at)
        return values | self.state.values() | self.chronicle.values()

    def store(self) -> int:
        values = self.values()
        if self._server and self._timer:
            self._server.relist(values)
        values.pop(PAUSE_AT, None)
        if not self._features.writable and (name := self.outlet.overwritten()):
            self.outlet.ignored(name)
        return self.outlet.store(values | self._computed())

    def _computed(self) -> Values:
        """What is at hand of the latest pass."""
        if self._capture and self._capture[0].values and not self._capture[1].failed:
            return self._capture[0].values
        return {} if self._features.activations is None else inputs_of(self.passes.latest)

    def _is_elsewhere(self) -> bool:
        return self._trainer not in (None, threading.get_ident()) or _taps.is_capturing()

    # Forward passes.

    @property
    def deaf(self) -> bool:
        return self.passes.deaf

    def enter(self, module: Any, args: tuple[Any, ...], kwargs: Values) -> bool:
        if not self.wants_passes or self._is_elsewhere() or not self._following.acquire(False):
            return False
        depth, follows = self.passes.depth, False
        try:
            if self.passes.member(module) is not None:
                if (call := self.passes.enter(module, args, kwargs)) and self.alarm:
                    self.alarm.call_begins(call, args, kwargs)
                follows = True
        except BaseException:
            # No leave() follows a Ctrl-C that lands here, and a notebook trains on after one.
            self.passes.unwind(depth)
            if self.alarm:
                self.alarm.forget_unrecorded()
            raise
        finally:
            if not follows:
                self._following.release()
        return follows

    def leave(self, output: object) -> None:
        try:
            if (call := self.passes.leave(output)) and not call.failed:
                self._call_ends(call, output)
        finally:
            self._following.release()

    def _pass_begins(self, current: Pass) -> None:
        if self._sequel and self._sequel.is_due:
            self._give_up_sequel()
        if (now := time.monotonic()) >= self._next_refresh:
            self._next_refresh = now + _REFRESH_PERIOD_S
            self.state.refresh()
        self.chronicle.step_has_begun = True
        if self.alarm:
            self.alarm.pass_begins(current)
        self._note_layouts()
        trains = current.training or torch.is_grad_enabled()
        # A timer publishes after a step, with that step's pass and not with an evaluation's.
        if self._timer and self.optimizer is not None and not trains:
            return
        capture = self._new_capture(current, trains)
        if capture:
            current.tracers.append(capture)
        self._capture = (capture, current) if capture else None

    def _new_capture(self, current: Pass, trains: bool) -> Capture | None:
        glob, server = self._features.activations, self._server
        if glob is None:
            return None
        if self._timer:
            self._missed_a_pass = not self._timer.is_due(self.step + 1)
            return None if self._missed_a_pass else Capture(glob, None, self.outlet.left_out)
        assert server
        if not (server.listed and server.knows_a_pass):
            learns = trains or not server.layouts
            return Capture(glob, (), self.outlet.left_out) if learns else None
        return server.capture_for(current, glob)

    def _note_layouts(self) -> None:
        if self._server and self._capture and self._capture[1].whole:
            self._server.note(self._capture[0].layouts)

    @_shielded
    def _call_ends(self, call: Call, output: object) -> None:
        self._backward_is_outstanding |= call.records_gradient
        if call.records_gradient:
            self.chronicle.returned(output)
        if self.alarm:
            self.alarm.call_ends(call, output)
        assert self.passes.latest
        if self.optimizer is None and call is self.passes.latest.calls[0]:
            self._gradient_norms = self._norms(Roster.gradient_norms)
            self._finish_step(self._norms(Roster.parameter_norms))
        elif not call.records_gradient:
            self._safe_point(step_ended=False)

    # Backward passes.

    @_shielded
    def loss_scaled(self, scaler: Any, loss: object) -> None:
        if self.wants_passes and not self._is_elsewhere():
            self._scaled = losses_in(loss), scaler

    @_shielded
    def backward_begins(self, roots: object) -> None:
        if self.wants_passes and not self._is_elsewhere():
            self.passes.close()
            losses, scaler = self._scaled or (losses_in(roots), None)
            self._backward = Backward(self.state, losses, scaler, self._count_seeds())
            self._scaled = None

    @_shielded
    def backward_ends(self) -> None:
        if self._backward is None or self._is_elsewhere():
            return
        backward, self._backward = self._backward, None
        if not backward.finish(self._count_seeds()):
            return
        self._backward_is_outstanding = False
        self.chronicle.propagated(backward.losses)
        if self.alarm:
            self.alarm.backward_ends(backward)
        if self.optimizer is None:
            self._safe_point(step_ended=False)
        self._pause_for_fault()

    def _count_seeds(self) -> int:
        return self.alarm.count_seeds() if self.alarm else 0

    # Steps.

    @_shielded
    def step_begins(self) -> None:
        if self._sequel and self._sequel.is_due:
            self._give_up_sequel()
        self._trainer = threading.get_ident()
        self.chronicle.step_has_begun = True
        if not _taps.is_capturing():
            self._steering.rates.enforce()

    @_shielded
    def update_begins(self) -> None:
        if _taps.is_capturing():
            return
        self.passes.close()
        self._backward_is_outstanding = False
        self._gradient_norms = found = self._norms(Roster.gradient_norms)
        # A fused optimizer gets the gradients still scaled, and divides them itself.
        if found and (scale := getattr(self.optimizer, "grad_scale", None)) is not None:
            self._gradient_norms = found._replace(vector=found.vector / scale)
        if found and self.alarm:
            self.alarm.update_begins(found)
            self._pause_for_fault()
        if self._steering.take_repair():
            self.optimizer.zero_grad(set_to_none=True)

    @_shielded
    def step_ends(self) -> None:
        if _taps.is_capturing():
            self.step += 1
        elif self._sequel:
            self._sequel.is_due = True
        else:
            self._update_ends()

    def end_steps_with(self, optimizer: Any) -> None:
        """From now on a step lasts until this optimizer, unless it is None, has stepped too."""
        if self._sequel:
            self._sequel.close()
        self._sequel = None if optimizer is None else Sequel(optimizer, self._sequel_ends)

    @_shielded
    def _sequel_ends(self) -> None:
        self._update_ends()

    def _give_up_sequel(self) -> None:
        self.end_steps_with(None)
        self._update_ends()

    def _update_ends(self) -> None:
        found = self._norms(Roster.parameter_norms)
        if found and self.alarm:
            self.alarm.update_ends(found)
        self._finish_step(found)

    @_shielded
    def step_skipped(self, scaler: Any) -> None:
        self._skipped += 1
        self._backward_is_outstanding = False
        self._steering.take_repair()
        self.chronicle.forget_losses()
        if (scale := scaler.get_scale()) <= 1:
            self.outlet.warn_once(
                f"training has stalled at step {self.step}: the GradScaler skips the update, since "
                f"the gradients are NaN or Inf even at a scale of {scale}",
                "stalled",
            )
        self._after_step(self._skipped)

    def _norms(self, measure: Callable[[Roster], Norms]) -> Norms | None:
        is_needed = self._features.history or (self.alarm and self.alarm.is_alert)
        return measure(self.state.roster()) if is_needed else None

    def _finish_step(self, parameter_norms: Norms | None) -> None:
        self.step += 1
        self.chronicle.add(self.step, self._gradient_norms, parameter_norms)
        self._gradient_norms = None
        self._after_step(self.step)

    def _outline(self) -> object:
        """It is cheap, and changes in the usual cases in which the job gains names."""
        with_state = len(getattr(self.optimizer, "state", ()))
        return self.step > 0, self._skipped > 0, with_state, len(self.chronicle.keys)

    def _after_step(self, count: int) -> None:
        self._note_layouts()
        if self._server:
            self._server.step()
            if not self._timer:
                self._server.list_when_due(self._outline())
        # Copies that are due wait for a step whose pass was captured, so that all are of one step.
        missed, self._missed_a_pass = self._missed_a_pass, False
        if self._timer and not missed and self._timer.is_due(count):
            self._timer.publish(self._capture[0].seconds if self._capture else 0.0)
        self._safe_point(step_ended=True)

    # Safe points.

    def pause_here(self) -> None:
        self._steering.pause_at = self.step

    def _pause_for_fault(self) -> None:
        """The job pauses before the update, while its weights are still good."""
        if self.alarm and self.alarm.take_pause():
            self._steering.spoiled = True
            self._safe_point(step_ended=False)

    def _is_paused(self) -> bool:
        reached = 0 <= self._steering.pause_at <= self.step
        return reached and not (self._backward_is_outstanding or self._stopped)

    def _safe_point(self, step_ended: bool) -> None:
        server = self._server
        if server is None or not (server.has_work or self._is_paused()):
            return
        try:
            while self._serve(server, step_ended):
                server.sleep()
        finally:
            self._end_pause(server)

    def _serve(self, server: Server, step_ended: bool) -> bool:
        """Returns whether the job is paused."""
        server.collect()
        if not self._backward_is_outstanding:
            self._steering.apply()
        paused = self._is_paused()
        if paused:
            self._begin_pause(server)
        else:
            self._end_pause(server)
        server.answer(paused, step_ended)
        return paused

    def _begin_pause(self, server: Server) -> None:
        if server.at_rest:
            return
        if self._timer:
            self._timer.publish()
        server.at_rest = True
        server.relist(self.values())
        say(f"paused at step {self.step}; save -1 as {self.outlet.prefix}{PAUSE_AT} to go on")
        self._steering.warn_of_ranks()

    def _end_pause(self, server: Server) -> None:
        was_paused, server.at_rest = server.at_rest, False
        if was_paused and not self._stopped:
            server.relist(self.values())
