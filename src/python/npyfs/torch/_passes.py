"""Forward passes: where one begins and ends, and the names of what it computes.

A pass is usually one call of the model. A script that calls the model's parts itself, as a
Lightning training_step does, makes one pass of several outermost calls.
"""

import collections
import fnmatch
import time
from collections.abc import Callable, Container
from typing import Any

import torch

from .. import _wrap
from ._state import State, is_compiled, unwrapped
from ._taps import FAILED
from ._values import Values, arguments, host_copy, leaves

INPUTS, ACTIVATIONS = "inputs/", "activations/"
# A loop that calls one part for ever must not keep all of its calls.
_MOST_CALLS = 256


class Tracer:
    """Hears of every call of the model's modules in one pass."""

    def inputs(self, values: Values) -> None:
        """The pass's inputs. If this comes again, the later ones count."""

    def enter(self, name: str, module: Any, values: Values) -> None: ...

    def leave(self, output: object) -> None: ...


class Labels:
    """Names the outputs of a pass's calls. A module's second call is NAME~1."""

    def __init__(self) -> None:
        self._calls: collections.Counter[str] = collections.Counter()

    def next(self, name: str) -> str:
        earlier = self._calls[name]
        self._calls[name] += 1
        label = ACTIVATIONS + name if name else "output"
        return f"{label}~{earlier}" if earlier else label


class Capture(Tracer):
    """Notes the types and shapes of a pass's inputs and activations, and copies those wanted."""

    def __init__(
        self, glob: str, wanted: Container[str] | None, left_out: Callable[[str, Exception], None]
    ) -> None:
        self.layouts: Values = {}
        self.values: Values = {}
        self.seconds = 0.0
        self._glob, self._wanted, self._left_out = glob, wanted, left_out
        self._labels = Labels()
        self._open: list[str | None] = []

    def inputs(self, values: Values) -> None:
        layouts = {k: v for k, v in self.layouts.items() if not k.startswith(INPUTS)}
        copies = {k: v for k, v in self.values.items() if not k.startswith(INPUTS)}
        self.layouts, self.values = {}, {}
        self._add(INPUTS.rstrip("/"), values)
        self.layouts |= layouts
        self.values |= copies

    def enter(self, name: str, module: Any, values: Values) -> None:
        matches = name and fnmatch.fnmatchcase(name, self._glob)
        self._open.append(self._labels.next(name) if matches else None)

    def leave(self, output: object) -> None:
        if label := self._open.pop():
            self._add(label, output)

    def _add(self, label: str, value: object) -> None:
        start = time.monotonic()
        for name, leaf in leaves(label, value):
            # The fused path of a TransformerEncoder passes nested tensors, which have no shape.
            if getattr(leaf, "is_nested", False):
                leaf = leaf.to_padded_tensor(0.0)
            try:
                self.layouts[name] = _wrap.describe(leaf)
            except TypeError as error:
                self._left_out(name, error)
                continue
            if self._wanted is None or name in self._wanted:
                self.values[name] = host_copy(leaf)
        self.seconds += time.monotonic() - start


class Call:
    """An outermost call of the model or of one of its parts."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.records_gradient = torch.is_grad_enabled()
        self.failed = False
        self.recording: Any = None  #: What a replay needs, if NaNs are looked for.


class Pass:
    def __init__(self, first: Call, training: bool) -> None:
        self.calls = [first]
        self.principal = first  #: The call whose arguments are the pass's inputs.
        self.training = training
        self.tracers: list[Tracer] = []
        self.closed = False  #: No more calls can join it.
        self.whole = False  #: It is closed, or the model's own call has returned.

    @property
    def failed(self) -> bool:
        return self.calls[-1].failed


class Passes:
    """Groups module calls into passes.

    `begins` gets each new pass, to give it tracers. What that or a tracer raises goes to `trouble`,
    and the pass goes on untraced.
    """

    def __init__(
        self, state: State, begins: Callable[[Pass], None], trouble: Callable[[Exception], None]
    ) -> None:
        self.latest: Pass | None = None
        self._state, self._begins, self._trouble = state, begins, trouble
        self._open: list[bool] = []  # For each call in progress, whether it is compiled.

    @property
    def deaf(self) -> bool:
        """Whether the calls inside the present one are of no interest."""
        return bool(self._open and self.latest and (self._open[-1] or not self.latest.tracers))

    @property
    def depth(self) -> int:
        return len(self._open)

    def unwind(self, depth: int) -> None:
        """Forgets a call whose enter() was interrupted, and its pass if it was an outermost one."""
        del self._open[depth:]
        if not self._open:
            self.latest = None

    def member(self, module: Any) -> Any:
        """The model's module whose call this is, or None."""
        if self.deaf:
            return None
        # Once compiled, the model itself is not seen to be called.
        if not self._open and "_orig_mod" in module._modules:
            module = unwrapped(module) if unwrapped(module) is self._state.root else module
        return module if id(module) in self._state.module_names else None

    def enter(self, module: Any, args: tuple[Any, ...], kwargs: Values) -> Call | None:
        """Takes a module that has a member(). Returns the call, if it is an outermost one."""
        member = self.member(module)
        call = None if self._open else Call(member)
        current = self._join(call) if call else self.latest
        assert current
        self._open.append(is_compiled(module))
        values = arguments(args, kwargs)
        for tracer in current.tracers:
            if call is current.principal:
                self._try(tracer.inputs, values)
            self._try(tracer.enter, self._state.module_names.get(id(member), ""), member, values)
        return call

    def leave(self, output: object) -> Call | None:
        """Returns the call, if it was an outermost one."""
        current = self.latest
        assert current
        self._open.pop()
        call = None if self._open else current.calls[-1]
        if call:
            call.failed = output is FAILED
            current.whole = call.module is self._state.root or current.whole
        for tracer in current.tracers:
            self._try(tracer.leave, output)
        return call

    def _try(self, function: Callable[..., None], *args: object) -> None:
        assert self.latest
        try:
            function(*args)
        except Exception as error:
            self.latest.tracers.clear()
            self._trouble(error)

    def close(self) -> None:
        if self.latest and not self._open:
            self.latest.closed = self.latest.whole = True

    def _join(self, call: Call) -> Pass:
        current, root = self.latest, self._state.root
        if current and self._continues(current, call):
            current.calls.append(call)
            current.principal = call if call.module is root else current.principal
            return current
        self.close()
        self.latest = Pass(call, root.training)
        self._try(self._begins, self.latest)
        return self.latest

    def _continues(self, current: Pass, call: Call) -> bool:
        if current.closed or current.failed or len(current.calls) >= _MOST_CALLS:
            return False
        # By identity, since a module may have an == of its own, as a metric has.
        starts_again = any(call.module is c.module for c in (current.calls[0], current.principal))
        return not starts_again and current.training == self._state.root.training
