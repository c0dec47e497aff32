"""What happens when the guard finds a fault: the snapshot, the line, and a pause or an error."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from . import _scene
from ._backward import Backward
from ._diagnosis import Fault, buffers_before, inputs_of
from ._guard import Guard
from ._norms import Norms
from ._outlet import say
from ._passes import Call, Pass
from ._steering import PAUSE_AT
from ._values import Values

if TYPE_CHECKING:
    from ._job import Job

_Answer = TypeVar("_Answer")


class Alarm:
    """After a fault the checks rest. To pause or raise again, they wake after a healthy step."""

    def __init__(self, job: "Job", action: str) -> None:
        self._job, self._action = job, action
        self._guard: Guard | None = Guard(job.state, job.outlet.room)
        self._has_kept = False
        self._is_broken = False
        self._awaiting_gradients: Fault | None = None
        self._error: FloatingPointError | None = None
        self._wants_pause = False
        self._gradients_were_good = False

    @property
    def is_alert(self) -> bool:
        return not self._is_broken and (self._guard is not None or self._action != "snapshot")

    def count_seeds(self) -> int:
        """It grows when a backward pass reaches one of the model's calls."""
        return self._ask(Guard.count_seeds) or 0

    def raise_if_due(self) -> None:
        error, self._error = self._error, None
        if error:
            raise error

    def take_pause(self) -> bool:
        wanted, self._wants_pause = self._wants_pause, False
        return wanted

    def pass_begins(self, current: Pass) -> None:
        self._check(Guard.check_before_pass)
        self._check(Guard.pass_begins, current)

    def call_begins(self, call: Call, args: tuple[Any, ...], kwargs: Values) -> None:
        self._check(Guard.call_begins, call, args, kwargs)

    def forget_unrecorded(self) -> None:
        self._ask(Guard.forget_unrecorded)

    def call_ends(self, call: Call, output: object) -> None:
        fault = self._ask(Guard.call_ends, call, output)
        if fault and fault.phase == "loss" and call.records_gradient:
            self._awaiting_gradients = fault
        elif fault:
            self._report(fault)

    def backward_ends(self, backward: Backward) -> None:
        self._check(Guard.check_backward, backward)

    def update_begins(self, gradients: Norms) -> None:
        self._check(Guard.check_before_update, gradients)
        self._gradients_were_good = self._guard is None and not gradients.suspects()

    def update_ends(self, parameters: Norms) -> None:
        if self._gradients_were_good and self.is_alert and not parameters.suspects():
            self._guard = Guard(self._job.state, self._job.outlet.room)
        self._check(Guard.check_after_update, parameters)
        self._wants_pause = False  # The end of the step comes next, and the job pauses there.

    def finish(self) -> None:
        self._action = "snapshot"
        self._check(Guard.check_at_end)

    def _ask(self, check: Callable[..., _Answer], *details: object) -> _Answer | None:
        if self._guard is None or self._awaiting_gradients:
            return None
        try:
            return check(self._guard, *details)
        except Exception as error:
            self._guard, self._is_broken = None, True
            problem = f"{type(error).__name__}: {error}"
            self._job.outlet.warn(f"NaNs are not looked for after step {self._job.step}: {problem}")
            return None

    def _check(self, check: Callable[..., Fault | None], *details: object) -> None:
        if fault := self._awaiting_gradients or self._ask(check, *details):
            self._report(fault)

    def _report(self, fault: Fault) -> None:
        job = self._job
        self._guard = self._awaiting_gradients = None
        found = _scene.description(fault, job.step, job.outlet.prefix)
        line = _scene.as_line(found)
        say(line)
        if not self._has_kept:
            self._has_kept = True
            metadata = {"first_nan": found}
            try:
                say(
                    _scene.keep(
                        job.outlet, "first-nan", self._values(fault), fault.tensor, metadata
                    )
                )
            except Exception as error:
                job.outlet.warn(f"the first NaN was not kept: {type(error).__name__}: {error}")
        if self._action == "raise":
            self._error = FloatingPointError(line)
        elif self._action == "pause":
            self._wants_pause = True
            job.pause_here()

    def _values(self, fault: Fault) -> Values:
        values = self._job.values() | buffers_before(fault.source, self._job.state)
        if fault.phase not in ("loss", "backward", "update"):
            values = {name: each for name, each in values.items() if not name.startswith("grads/")}
        values.pop(PAUSE_AT, None)
        return values | inputs_of(fault.source) | fault.evidence
