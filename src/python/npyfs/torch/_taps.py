"""Hearing of what a training loop does: module calls, backward passes and optimizer steps.

These wrap torch's own methods, because its module hooks would change the run. They are pickled
and copied with the model, switch fused attention paths off, make torch.compile recompile, and in
torch 1 do not see keyword arguments.
"""

import contextlib
import functools
import importlib
import os
import threading
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

Function = Callable[..., Any]

#: Stands for the output of a call that raised.
FAILED = object()


class Listener:
    """What it overrides is called outside of torch.compile, and never in a forked child."""

    optimizer: Any = None
    #: Whether module calls and backward passes have to be tapped for it.
    wants_passes = True

    @property
    def deaf(self) -> bool:
        """Whether it has no use for the calls inside the one that it entered last."""
        return False

    def enter(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """A module is called. Returns whether leave() is to follow."""
        return False

    def leave(self, output: object) -> None: ...
    def loss_scaled(self, scaler: Any, loss: object) -> None: ...
    def backward_begins(self, roots: object) -> None: ...
    def backward_ends(self) -> None: ...
    def step_begins(self) -> None: ...
    def step_ends(self) -> None: ...

    def optimizer_called(self, optimizer: object) -> None:
        """Any tapped optimizer is about to step, also one that is not the listener's."""

    def update_begins(self) -> None:
        """The gradients are final. If the step has a closure, this follows each call of it."""

    def step_skipped(self, scaler: Any) -> None:
        """A GradScaler did not call the optimizer."""


class _Thread(threading.local):
    muted = False
    only: Listener | None = None


class Patch:
    """Replaces a class's or a module's function with `wrap(function)`."""

    def __init__(self, owner: object, name: str, wrap: Callable[[Function], Function]) -> None:
        self._owner, self._name = owner, name
        self._original = getattr(owner, name)
        self._wrapper = _never_compiled(wrap(self._original))
        setattr(owner, name, self._wrapper)

    def undo(self) -> bool:
        """False if something has wrapped it since, in which case it has to stay."""
        if getattr(self._owner, self._name) is not self._wrapper:
            return False
        setattr(self._owner, self._name, self._original)
        return True


_thread = _Thread()
_listeners: "list[weakref.ref[Listener]]" = []
_patches: dict[tuple[object, str], Patch] = {}
_step_taps: "weakref.WeakValueDictionary[int, _StepTap]" = weakref.WeakValueDictionary()
_backward_depth = 0

_cuda: Any = torch.cuda
_compiler: Any = getattr(torch, "compiler", None)
_is_compiling: Callable[[], bool] = getattr(_compiler, "is_compiling", lambda: False)
_core: Any = torch._C
_FAKE_MODE = getattr(getattr(_core, "_TorchDispatchModeKey", None), "FAKE", None)
_graph_task: Callable[[], int] = getattr(_core, "_current_graph_task_id", lambda: -1)
_functorch: Any = getattr(_core, "_functorch", None)
_transform: Callable[[], object] = getattr(_functorch, "peek_interpreter_stack", lambda: None)


def untraced(function: Function) -> Function:
    """Keeps torch.compile out of a function, and out of all that it calls."""
    shielded: Function = function if _compiler is None else _compiler.disable(function)
    return shielded


def _never_compiled(function: Function) -> Function:
    """Keeps torch.compile from starting at a function. It still compiles what that calls."""
    if _compiler is not None:
        importlib.import_module("torch._dynamo.eval_frame").skip_code(function.__code__)
    return function


def is_capturing() -> bool:
    """Whether a CUDA graph is being captured, which a copy or a wait would break."""
    return bool(_cuda.is_initialized() and _cuda.is_current_stream_capturing())


def family(base: type) -> Iterator[type]:
    """A class and all that derive from it."""
    yield base
    children: list[type] = base.__subclasses__()
    for child in children:
        yield from family(child)


def listen(listener: Listener) -> None:
    """The listener lives as long as its optimizer. Without one, the caller has to hold it."""
    if listener in _present():
        return
    _listeners.append(weakref.ref(listener))
    if listener.optimizer is not None:
        tap_steps(listener.optimizer).listeners.append(listener)
    _update_patches()


def unlisten(listener: Listener) -> None:
    _listeners[:] = [ref for ref in _listeners if ref() not in (None, listener)]
    tap = _step_taps.get(id(listener.optimizer))
    if tap and listener in tap.listeners:
        tap.listeners.remove(listener)
        if not (tap.listeners or tap.stays):
            tap.remove()
    _update_patches()


@contextlib.contextmanager
def only(listener: Listener) -> Iterator[None]:
    """Within the block, no other listener hears of this thread, and no tapped optimizer steps."""
    before = _thread.only, _thread.muted
    _thread.only, _thread.muted = listener, False
    try:
        yield
    finally:
        _thread.only, _thread.muted = before


def _present() -> list[Listener]:
    if _thread.only:
        return [_thread.only]
    return [listener for ref in _listeners if (listener := ref())]


def _tell(event: str, *details: object) -> None:
    for listener in _present():
        getattr(listener, event)(*details)


def _update_patches() -> None:
    listeners = _present()
    wanted: dict[tuple[object, str], Callable[[Function], Function]] = {}
    if listeners:
        scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
        wanted[scaler, "step"] = _wrap_scaler_step
        wanted.update({(k, "scale"): _wrap_scale for k in family(scaler) if "scale" in vars(k)})
    if any(listener.wants_passes for listener in listeners):
        wanted[torch.nn.Module, "__call__"] = _wrap_call
        wanted[torch.autograd, "backward"] = _wrap_backward

    for place in wanted.keys() - _patches.keys():
        _patches[place] = Patch(*place, wanted[place])
    for place in _patches.keys() - wanted.keys():
        if _patches[place].undo():
            del _patches[place]


def _is_real_call() -> bool:
    """False for a checkpoint's second run, and for calls that only trace the model."""
    if _thread.only:
        return True
    if _backward_depth > 0 or _graph_task() != -1 or is_capturing():
        return False
    is_fake = _FAKE_MODE is not None and _core._get_dispatch_mode(_FAKE_MODE)
    return not (is_fake or _core._get_tracing_state() or _transform())


def _enter(module: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Listener]:
    if not _is_real_call():
        return []
    # One listener may add another, which is then to hear of this same call.
    asked: list[Listener] = []
    entered = []
    while fresh := [listener for listener in _present() if listener not in asked]:
        asked += fresh
        entered += [listener for listener in fresh if listener.enter(module, args, kwargs)]
    _thread.muted = bool(entered) and all(each.deaf or not each.wants_passes for each in asked)
    return entered


def _leave(entered: list[Listener], output: object) -> None:
    _thread.muted = False
    while entered:
        try:
            entered.pop().leave(output)
        except BaseException:
            _leave(entered, FAILED)
            raise


def _wrap_call(original: Function) -> Function:
    enter, leave = untraced(_enter), untraced(_leave)

    # Where torch.compile meets this inside a model, it sees only the first branch.
    def call(module: object, /, *args: Any, **kwargs: Any) -> Any:
        if _is_compiling() or _thread.muted or not (entered := enter(module, args, kwargs)):
            return original(module, *args, **kwargs)
        output = FAILED
        try:
            output = original(module, *args, **kwargs)
        finally:
            leave(entered, output)
        return output

    return call


def _wrap_backward(original: Function) -> Function:
    tell = untraced(_tell)

    @functools.wraps(original)
    def backward(tensors: object, *args: Any, **kwargs: Any) -> None:
        global _backward_depth
        # A reentrant checkpoint starts a backward pass inside another.
        outermost = _backward_depth == 0
        if outermost:
            tell("backward_begins", tensors)
        _backward_depth += 1
        try:
            original(tensors, *args, **kwargs)
        finally:
            _backward_depth -= 1
        if outermost:
            tell("backward_ends")

    return backward


def _wrap_scale(original: Function) -> Function:
    tell = untraced(_tell)

    @functools.wraps(original)
    def scale(scaler: Any, outputs: object) -> Any:
        if scaler.is_enabled():
            tell("loss_scaled", scaler, outputs)
        return original(scaler, outputs)

    return scale


def _wrap_scaler_step(original: Function) -> Function:
    find = untraced(lambda optimizer: _step_taps.get(id(optimizer)))

    @functools.wraps(original)
    def step(scaler: Any, optimizer: object, *args: Any, **kwargs: Any) -> Any:
        tap = find(optimizer)
        calls = tap and tap.calls
        result = original(scaler, optimizer, *args, **kwargs)
        if tap and tap.calls == calls:
            tap.tell("step_skipped", scaler)
        return result

    return step


class _StepTap:
    """Wraps one optimizer's step() as learning-rate schedulers do, since torch 1 has no hooks."""

    def __init__(self, optimizer: Any) -> None:
        self.listeners: list[Listener] = []
        self.calls = 0
        self.stays = False  #: Also when its last listener leaves.
        self.tell = untraced(self._tell)
        self._optimizer = optimizer
        inner, begin = optimizer.step, untraced(self._begin)

        # Gradient scalers read the signature, and schedulers look for their marks.
        @functools.wraps(getattr(inner, "__func__", inner))
        def step(_: object, *args: Any, **options: Any) -> Any:
            args, options = begin(args, options)
            result = inner(*args, **options)
            self.tell("step_ends")
            return result

        attributes = vars(optimizer)
        self._displaced = {"step": attributes["step"]} if "step" in attributes else {}
        self._step = attributes["step"] = types.MethodType(_never_compiled(step), optimizer)

    def remove(self) -> None:
        # If something has wrapped our step since, ours stays in the chain with no listeners.
        attributes = vars(self._optimizer)
        if attributes.get("step") is self._step:
            del attributes["step"], _step_taps[id(self._optimizer)]
            attributes.update(self._displaced)

    def _tell(self, event: str, *details: object) -> None:
        for listener in list(self.listeners):
            getattr(listener, event)(*details)

    def _begin(self, args: tuple[Any, ...], options: dict[str, Any]) -> tuple[object, object]:
        if _thread.only:
            raise RuntimeError("the model would take an optimizer's step")
        _tell("optimizer_called", self._optimizer)
        self.calls += 1
        self._tell("step_begins")
        if args and callable(args[0]):
            return (self._followed(args[0]), *args[1:]), options
        if callable(options.get("closure")):
            return args, {**options, "closure": self._followed(options["closure"])}
        self._tell("update_begins")
        return args, options

    def _followed(self, closure: Function) -> Function:
        def evaluate(*args: Any, **kwargs: Any) -> Any:
            loss = closure(*args, **kwargs)
            self.tell("update_begins")
            return loss

        return _never_compiled(evaluate)


def tap_steps(optimizer: object) -> _StepTap:
    if (tap := _step_taps.get(id(optimizer))) is None:
        tap = _step_taps[id(optimizer)] = _StepTap(optimizer)
    return tap


def _forget_in_child() -> None:
    """A forked child, such as a data loader's worker, is not the job."""
    _listeners.clear()
    for tap in _step_taps.values():
        tap.listeners.clear()


os.register_at_fork(after_in_child=_forget_in_child)
