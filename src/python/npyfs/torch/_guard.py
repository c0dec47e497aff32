"""The cheap checks that notice a NaN or an Inf while the step that made it is still at hand."""

import collections
import math
from collections.abc import Callable
from typing import Any

import torch

from ._audit import Audit, Kinds, Usual, kinds_of
from ._backward import Backward
from ._diagnosis import Diagnosis, Fault, Signs, bad_member
from ._norms import Norms, norms
from ._passes import Call, Pass
from ._replay import Recording
from ._state import GROUPS, State
from ._values import Values, is_finite

# Of the passes that still wait for a backward pass, the latest are kept.
_MOST_PASSES = 8
# The most bytes of activations that a replay copies into the job's own memory.
_MOST_EVIDENCE = 4 << 30


def _is_ready(probe: Any) -> bool:
    """Whether it can be read without waiting for a device."""
    return isinstance(probe, float)


class Guard:
    """Each check returns the fault that it found. `room` tells how many bytes a scene may take."""

    def __init__(self, state: State, room: Callable[[], int]) -> None:
        self._state, self._room = state, room
        self._usual = Usual()
        self._lesson: Audit | None = None
        self._knows_members = False
        self._passes: collections.deque[Pass] = collections.deque(maxlen=_MOST_PASSES)
        self._latest: Pass | None = None
        self._trained_on: Pass | None = None  # The latest that recorded a gradient.
        self._scaler: Any = None
        # The first step shows whether the model draws from Python's or NumPy's random numbers.
        self._draws = self._has_stepped = False
        # The versions of the gradients after each backward pass of this step.
        self._backward_versions: list[list[int]] = []
        self._steps_are_plain = False
        self._is_unchecked = False
        self._versions: list[tuple[int, int]] = []
        # Whether more than the update wrote to parameters in the last step. If so, their versions
        # are noted after a backward pass.
        self._others_write = True
        self._before_others: Values = {}

    def pass_begins(self, current: Pass) -> None:
        if not self._usual.known and self._lesson is None:
            self._lesson = Audit(self._usual)
            current.tracers.append(self._lesson)
        waiting = [each for each in self._passes if any(c.records_gradient for c in each.calls)]
        self._passes.clear()
        self._passes.extend([*waiting, current])
        self._latest = current

    def call_begins(self, call: Call, args: tuple[Any, ...], kwargs: Values) -> None:
        self._trained_on = self._latest if call.records_gradient else self._trained_on
        draws = self._draws or not self._has_stepped
        call.recording = Recording(self._state.modules_of(call.module), args, kwargs, draws)

    def forget_unrecorded(self) -> None:
        """Drops the latest pass if one of its calls was interrupted before it had a recording."""
        latest = self._latest
        if latest and not all(call.recording for call in latest.calls):
            if latest in self._passes:
                self._passes.remove(latest)
            self._trained_on = None if self._trained_on is latest else self._trained_on
            self._latest = self._lesson = None

    def call_ends(self, call: Call, output: object) -> Fault | None:
        call.recording.finish(output)
        if not (self._draws or self._has_stepped):
            self._draws = call.recording.random_state.others_have_moved()
        if self._is_final(call):
            return self.check_outputs()
        # The first pass may show that a NaN which no loss uses is usual.
        can_tell = self._usual.known and all(map(_is_ready, call.recording.probes.values()))
        return self.check_outputs() if can_tell else None

    def _is_final(self, call: Call) -> bool:
        """Whether no later check can be counted on for it."""
        return not call.records_gradient or self._state.optimizer is None

    def check_outputs(self) -> Fault | None:
        """For passes that no backward pass follows, as when a script skips a bad loss."""
        bad = [each for each in self._passes if self._has_bad_output(each)]
        if not bad and self._latest and self._is_final(self._latest.principal):
            self._learn()
        return self._diagnose(bad, Signs(output=True)) if bad else None

    def _has_bad_output(self, source: Pass) -> bool:
        """It reads the pass's probes, once."""
        for call in source.calls:
            probes, call.recording.probes = call.recording.probes, {}
            name = self._state.module_names.get(id(call.module), "")
            # A module without parameters, such as a metric, may well return a NaN.
            for path, probe in probes.items() if call.recording.has_parameters else ():
                largest = float(probe)
                kinds = Kinds.NAN if math.isnan(largest) else Kinds.NONE
                if largest == math.inf and self._usual.known and self._is_final(call):
                    kinds = Kinds.PLUS_INF
                if self._usual.beyond(kinds, "out", name, path):
                    return True
        return False

    def count_seeds(self) -> int:
        return sum(len(call.recording.seeds) for each in self._passes for call in each.calls)

    def _reached(self) -> list[Pass]:
        return [each for each in self._passes if any(call.recording.seeds for call in each.calls)]

    def check_backward(self, backward: Backward) -> Fault | None:
        """It comes before clipping can spread a NaN, and tells accumulated batches apart.

        Where neither happened in the last step, and no other optimizer can come first, the
        gradients are left to the check before the update, which saves reading them twice.
        """
        if self._others_write:
            self._before_others = self._named_versions()
        self._scaler = backward.scaler
        self._backward_versions.append(backward.versions_after)
        is_first = len(self._backward_versions) == 1
        self._is_unchecked = self._steps_are_plain and is_first and not backward.scaler
        if self._is_unchecked and all(math.isfinite(float(loss)) for loss in backward.losses):
            return None
        return self._check_gradients(self._state.roster().gradient_norms(), backward.losses)

    def check_before_pass(self) -> Fault | None:
        if self._is_unchecked:
            return self._check_gradients(self._state.roster().gradient_norms(), [])
        return self.check_outputs()

    def _check_gradients(self, found: Norms, losses: list[Any]) -> Fault | None:
        self._is_unchecked = False
        signs = Signs(gradients=self._bad_gradients(found))
        signs.loss = next((loss for loss in map(float, losses) if not math.isfinite(loss)), None)
        reached = self._reached()
        fault = None
        if signs.gradients or signs.loss is not None:
            suspects = reached or ([self._trained_on] if self._trained_on else [])
            signs.output = any(map(self._has_bad_output, suspects))
            signs.loss_scale = self._loss_scale()
            fault = self._diagnose(suspects, signs)
        elif reached or not self._passes:
            self._learn()
        for source in reached:
            self._passes.remove(source)
            for call in source.calls:
                call.recording.seeds.clear()
                call.recording.probes.clear()
        return fault

    def _bad_gradients(self, found: Norms) -> list[str]:
        suspects = found.suspects()
        gradients = self._state.roster().gradients() if suspects else {}
        return [name for name in suspects if not is_finite(gradients[name])]

    def _loss_scale(self) -> float:
        return 1.0 if self._scaler is None else float(self._scaler.get_scale())

    def check_before_update(self, gradients: Norms) -> Fault | None:
        earlier, self._backward_versions = self._backward_versions, []
        roster = self._state.roster()
        self._others_write = roster.parameter_versions() != self._versions
        is_alone = not self._others_write and self._state.trains_all(roster)
        self._steps_are_plain = is_alone and earlier == [roster.gradient_versions()]
        if self._is_unchecked or not earlier:
            fault = self._check_gradients(gradients, [])
        elif (bad := self._bad_gradients(gradients)) and self._loss_scale() <= 1:
            note = "the gradients were good when the backward pass ended"
            fault = Fault("backward", None, f"grads/{bad[0]}", note, self._trained_on)
        else:
            fault = None
        return fault or self._in_changed_parameters() or self._in_settings()

    def _in_changed_parameters(self) -> Fault | None:
        """A bad value that the script wrote need not reach the loss, and is not the update's.

        One that came after the backward pass is that of another optimizer's update.
        """
        before, self._before_others = self._before_others, {}
        if not self._others_write:
            return None
        fault = self._bad_parameter(self._state.roster().parameter_norms())
        if fault is None:
            return None
        name = fault.tensor or ""
        if name in before and before[name] != self._named_versions().get(name):
            note = "another optimizer or the script changed it after the backward pass"
            return Fault("update", None, name, note, self._trained_on)
        fault.source = self._trained_on
        return fault

    def _named_versions(self) -> Values:
        roster = self._state.roster()
        return {f"params/{n}": each for n, each in zip(roster.named, roster.parameter_versions())}

    def _in_settings(self) -> Fault | None:
        for index, group in enumerate(self._state.groups()):
            rate = group.get("lr")
            if isinstance(rate, float) and not math.isfinite(rate):
                name = f"{GROUPS}{index}/lr"
                return Fault("update", None, name, source=self._trained_on)
        return None

    def check_after_update(self, found: Norms) -> Fault | None:
        self._versions = self._state.roster().parameter_versions()
        self._has_stepped |= self._latest is not None
        self._passes.clear()
        fault = self._bad_parameter(found)
        note = "the parameters and the optimizer's state are from after this update"
        return fault and Fault("update", None, fault.tensor, note, self._trained_on)

    def _bad_parameter(self, found: Norms) -> Fault | None:
        suspects = found.suspects()
        parameters = self._state.parameters() if suspects else {}
        return bad_member({f"params/{name}": parameters[name] for name in suspects}, self._usual)

    def check_at_end(self) -> Fault | None:
        """A model may raise an exception of its own when it meets a NaN."""
        if self._latest and self._latest.failed:
            return self._diagnose([self._latest], Signs())
        return self.check_before_pass()

    def _diagnose(self, passes: list[Pass], signs: Signs) -> Fault | None:
        budget = min(self._room() // 2, _MOST_EVIDENCE)
        return Diagnosis(self._state, self._usual, signs, budget).of(passes)

    def _learn(self) -> None:
        """After the first healthy pass, takes what it held that is not finite for usual."""
        if self._usual.known:
            return
        # A watch that began within a step has its first pass yet to come.
        self._usual.known = self._latest is not None
        self._has_stepped |= self._state.optimizer is None
        if self._lesson:
            self._lesson.teach()
        self._lesson = None
        if not self._knows_members:
            self._learn_members()

    def _learn_members(self) -> None:
        self._knows_members = True
        members = {f"buffers/{name}": each for name, each in self._state.buffers().items()}
        members |= {f"params/{name}": each for name, each in self._state.parameters().items()}
        for name in norms(members).suspects():
            kinds = kinds_of(members[name])
            is_parameter = isinstance(members[name], torch.nn.Parameter)
            self._usual.learn(kinds & ~Kinds.NAN if is_parameter else kinds, name)
