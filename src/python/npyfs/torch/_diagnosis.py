"""From the signs of a NaN or an Inf to the phase and the module that it came from."""

import dataclasses
import warnings

import torch

from ._audit import Audit, Frame, Inquest, Origin, Usual, kinds_of
from ._passes import ACTIVATIONS, Pass
from ._replay import Unsafe, is_distributed, replay
from ._state import State
from ._values import Values, is_finite, leaves, tensors


@dataclasses.dataclass
class Fault:
    phase: str
    module: str | None = None
    tensor: str | None = None  #: Its name under the prefix.
    note: str | None = None
    source: Pass | None = None
    #: What only the diagnosis has, in the order of its computation.
    evidence: Values = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Signs:
    """What the cheap checks found."""

    output: bool = False
    loss: float | None = None  #: The loss, if it is bad.
    gradients: list[str] = dataclasses.field(default_factory=list)
    loss_scale: float = 1.0

    @property
    def may_be_overflow(self) -> bool:
        """A GradScaler raises its scale until the gradients overflow, and then backs off."""
        return self.loss_scale > 1 and self.loss is None and not self.output


@dataclasses.dataclass
class _Replayed:
    source: Pass
    audit: Audit
    origins: list[Origin]  # One for each call that made a bad gradient.
    obstacle: str | None


def inputs_of(source: Pass | None) -> Values:
    recording = source and source.principal.recording
    return dict(leaves("inputs", recording.inputs())) if recording else {}


def buffers_before(source: Pass | None, state: State) -> Values:
    """The small buffers as the pass found them, since a NaN spoils running statistics."""
    found: Values = {}
    for call in reversed(source.calls if source else []):
        for module, attributes in call.recording.attributes if call.recording else ():
            path = state.module_names.get(id(module))
            for key, buffer in attributes.get("_buffers", {}).items():
                found.update(leaves(f"buffers/{path}.{key}" if path else f"buffers/{key}", buffer))
    return found


def bad_member(values: Values, usual: Usual) -> Fault | None:
    """The first of these parameters and buffers that is bad, and the module that has it."""
    for name, value in values.items():
        if any(usual.beyond(kinds_of(tensor), name) for tensor in tensors(value).values()):
            return Fault("parameter", name.partition("/")[2].rpartition(".")[0], name)
    return None


class Diagnosis:
    """Asks in the order of the computation: inputs, parameters, forward, loss, backward."""

    def __init__(self, state: State, usual: Usual, signs: Signs, budget: int) -> None:
        self._state, self._usual, self._signs, self._budget = state, usual, signs, budget

    def of(self, passes: list[Pass]) -> Fault | None:
        """None if the signs have an innocent cause."""
        replays = None
        if self._signs.may_be_overflow:
            replays = [self._replay(each) for each in passes]
            if not any(origin.has_nan for each in replays for origin in each.origins):
                return None
        if fault := self._in_inputs(passes) or self._in_members(passes):
            return fault
        replays = replays or [self._replay(each) for each in passes]
        for replayed in replays:
            if fault := self._in_forward(replayed):
                return fault
        return self._after_forward(replays)

    def _in_inputs(self, passes: list[Pass]) -> Fault | None:
        for source in passes:
            if recording := source.principal.recording:
                owner = self._state.module_names.get(id(source.principal.module), "")
                for path, tensor in tensors(recording.inputs()).items():
                    if self._usual.beyond(kinds_of(tensor), "in", owner, path):
                        return Fault("input", None, f"inputs{path}", source=source)
        return None

    def _in_members(self, passes: list[Pass]) -> Fault | None:
        source = passes[0] if passes else None
        members = {f"params/{name}": p for name, p in self._state.parameters().items()}
        fault = bad_member(members | buffers_before(source, self._state), self._usual)
        return fault and dataclasses.replace(fault, source=source)

    def _replay(self, source: Pass) -> _Replayed:
        replayed = _Replayed(source, Audit(self._usual, self._budget), [], None)
        signs = self._signs
        scale = signs.loss_scale if signs.gradients and signs.loss is None else None
        for call in source.calls:
            inquest = Inquest(replayed.audit, self._state.module_names)
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # The first run has given them.
                    replay(call.recording, inquest, scale)
            except Unsafe as reason:
                replayed.obstacle = f"the pass was not replayed, since {reason}"
            except Exception as error:
                replayed.obstacle = f"a replay of the pass raised {type(error).__name__}: {error}"
            finally:
                inquest.release()
            replayed.origins += [inquest.origin] if inquest.origin else []
            if replayed.obstacle or replayed.audit.first_bad(also_hidden=False):
                break
        return replayed

    def _in_forward(self, replayed: _Replayed) -> Fault | None:
        audit = replayed.audit
        # A bad value that no output shows can still spoil the gradients, as 0 * Inf does.
        first = audit.first_bad(
            also_hidden=bool(self._signs.gradients) and self._signs.loss is None
        )
        if first is None:
            return None
        maker = audit.maker(first)
        shown = maker if maker and audit.bad_outputs(maker) else first
        tensor = shown.label + audit.bad_outputs(shown)[0]
        names = list(audit.values)
        names = names[: names.index(tensor) + 1] if tensor in names else names
        evidence = {n: audit.values[n] for n in names if n.startswith(ACTIVATIONS) or n == tensor}
        module = maker.name if maker else None
        fault = Fault("forward", module, tensor, None, replayed.source, evidence)
        if self._computes_loss(audit, shown):
            fault.phase, fault.module = "loss", fault.module or None
        elif maker is None:
            fault.note = f"the script's own code made it, before it called {first.name}"
        return fault

    def _computes_loss(self, audit: Audit, frame: Frame) -> bool:
        if isinstance(frame.module, torch.nn.modules.loss._Loss):
            return True
        return frame.parent is None and set(audit.bad_outputs(frame)) <= frame.scalars

    def _after_forward(self, replays: list[_Replayed]) -> Fault | None:
        signs = self._signs
        last = next((r for r in reversed(replays) if r.origins), replays[-1] if replays else None)
        if signs.output:
            fault = Fault("forward", note="a replay of the pass gave good values")
        elif signs.loss is not None:
            fault = Fault("loss", None, "loss", evidence={"loss": signs.loss})
        elif signs.gradients:
            fault = self._in_backward(last)
        else:
            return None
        if last is None:
            fault.note = "no call of the model was seen, so it may have begun in an earlier phase"
        else:
            fault.source, fault.note = last.source, last.obstacle or fault.note
        return fault

    def _in_backward(self, replayed: _Replayed | None) -> Fault:
        """Its tensor is the bad gradient nearest to the origin, as far as names can tell."""
        names = self._signs.gradients
        fault = Fault("backward", None, f"grads/{names[-1]}")
        calls = replayed.source.calls if replayed else []
        if replayed and replayed.origins:
            fault.module = replayed.origins[-1].module
            own = [name for name in names if name.rpartition(".")[0] == fault.module]
            fault.tensor = f"grads/{own[0]}" if own else fault.tensor
        elif not is_finite([call.recording.seeds for call in calls]):
            fault.note = "the gradient was bad when it came to the model"
        elif is_distributed():
            fault.note = "a replay gave good gradients, so it may have come from another rank"
        else:
            fault.note = "a replay of the pass gave good gradients"
        return fault
