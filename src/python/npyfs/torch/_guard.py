"""The cheap checks that notice a NaN or an Inf while the step that made it is still at hand."""

import collections
import math
from collections.abc import Callable
from typing import Any

import torch

from ._audit import Audit, Kinds, Usual, kinds_of
from ._backward import Backward
from ._diagnosis import Diagnosis, Fault, Signs, bad_member
from ._history import Norms, norms
from ._passes import Call, Pass
from ._replay import Recording
from ._state import State
from ._values import Values, is_finite

# Of the passes that still wait for a backward pass, the latest are kept.
_MOST_PASSES = 8


def _is_ready(probe: Any) -> bool:
    """Whether it can be read without waiting for a device."""
    return bool(probe.device.type == "cpu")


class Guard:
    """Each check returns the fault that it found. `room` tells how many bytes a scene may take."""

    def __init__(self, state: State, room: Callable[[], int]) -> None:
        self._state, self._room = state, room
        self._usual = Usual()
        self._lesson: Audit | None = None
        self._passes: collections.deque[Pass] = collections.deque(maxlen=_MOST_PASSES)
        self._latest: Pass | None = None
        self._scaler: Any = None
        self._backward_was_good = False
        self._versions: dict[str, tuple[int, int]] = {}

    def pass_begins(self, current: Pass) -> None:
        if not self._usual.known and self._lesson is None:
            self._lesson = Audit(self._usual)
            current.tracers.append(self._lesson)
        waiting = [each for each in self._passes if any(c.records_gradient for c in each.calls)]
        self._passes.clear()
        self._passes.extend([*waiting, current])
        self._latest = current

    def call_begins(self, call: Call, args: tuple[Any, ...], kwargs: Values) -> None:
        call.recording = Recording(self._state.modules_of(call.module), args, kwargs)

    def call_ends(self, call: Call, output: object) -> Fault | None:
        call.recording.finish(output)
        if not call.records_gradient:
            return self.check_outputs()
        # The first pass may show that a NaN which no loss uses is usual.
        can_tell = self._usual.known and all(map(_is_ready, call.recording.probes.values()))
        return self.check_outputs() if can_tell else None

    def check_outputs(self) -> Fault | None:
        """For passes that no backward pass follows, as when a script skips a bad loss."""
        bad = [each for each in self._passes if self._has_bad_output(each)]
        if not bad and self._latest and not self._latest.principal.records_gradient:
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
                if largest == math.inf and self._usual.known and not call.records_gradient:
                    kinds = Kinds.PLUS_INF
                if self._usual.beyond(kinds, "out", name, path):
                    return True
        return False

    def reached(self) -> list[Pass]:
        return [each for each in self._passes if any(call.recording.seeds for call in each.calls)]

    def check_backward(self, backward: Backward) -> Fault | None:
        """It comes before clipping can spread a NaN, and tells accumulated batches apart."""
        self._scaler = backward.scaler
        fault = self._check_gradients(norms(self._state.gradients()), backward.losses)
        self._backward_was_good = fault is None
        return fault

    def _check_gradients(self, found: Norms, losses: list[Any]) -> Fault | None:
        signs = Signs(gradients=self._bad_gradients(found))
        signs.loss = next((loss for loss in losses if not is_finite(loss)), None)
        reached = self.reached()
        fault = None
        if signs.gradients or signs.loss is not None:
            suspects = reached or ([self._latest] if self._latest else [])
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
        gradients = self._state.gradients() if suspects else {}
        return [name for name in suspects if not is_finite(gradients[name])]

    def _loss_scale(self) -> float:
        return 1.0 if self._scaler is None else float(self._scaler.get_scale())

    def check_before_update(self, gradients: Norms) -> Fault | None:
        if not self._backward_was_good:
            fault = self._check_gradients(gradients, [])
        elif (bad := self._bad_gradients(gradients)) and self._loss_scale() <= 1:
            note = "the gradients were good when the backward pass ended"
            fault = Fault("backward", None, f"grads/{bad[0]}", note, self._latest)
        else:
            fault = None
        self._backward_was_good = False
        return fault or self._in_changed_parameters() or self._in_settings()

    def _in_changed_parameters(self) -> Fault | None:
        """A bad value that the script wrote need not reach the loss, and is not the update's."""
        changed = {
            f"params/{name}": parameter
            for name, parameter in self._state.parameters().items()
            if self._versions.get(name) != (id(parameter), parameter._version)
        }
        suspects = norms(changed).suspects() if changed else []
        fault = bad_member({name: changed[name] for name in suspects}, self._usual)
        if fault:
            fault.source = self._latest
        return fault

    def _in_settings(self) -> Fault | None:
        for index, group in enumerate(self._state.groups()):
            rate = group.get("lr")
            if isinstance(rate, float) and not math.isfinite(rate):
                return Fault(
                    "update", None, f"optimizer/param_groups/{index}/lr", None, self._latest
                )
        return None

    def check_after_update(self, found: Norms) -> Fault | None:
        parameters = self._state.parameters()
        self._versions = {name: (id(p), p._version) for name, p in parameters.items()}
        self._passes.clear()
        suspects = {f"params/{name}": parameters[name] for name in found.suspects()}
        fault = bad_member(suspects, self._usual)
        note = "the parameters and the optimizer's state are from after this update"
        return fault and Fault("update", None, fault.tensor, note, self._latest)

    def check_at_end(self) -> Fault | None:
        """A model may raise an exception of its own when it meets a NaN."""
        if self._latest and self._latest.failed:
            return self._diagnose([self._latest], Signs())
        return self.check_outputs()

    def _diagnose(self, passes: list[Pass], signs: Signs) -> Fault | None:
        return Diagnosis(self._state, self._usual, signs, self._room()).of(passes)

    def _learn(self) -> None:
        """After the first healthy pass, takes what it held that is not finite for usual."""
        if self._usual.known:
            return
        self._usual.known = True
        if self._lesson:
            self._lesson.teach()
        self._lesson = None
        members = {f"buffers/{name}": each for name, each in self._state.buffers().items()}
        members |= {f"params/{name}": each for name, each in self._state.parameters().items()}
        for name in norms(members).suspects():
            kinds = kinds_of(members[name])
            is_parameter = isinstance(members[name], torch.nn.Parameter)
            self._usual.learn(kinds & ~Kinds.NAN if is_parameter else kinds, name)
