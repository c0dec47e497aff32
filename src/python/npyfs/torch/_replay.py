"""Running a call of the model again as it first ran, while leaving the model as it is.

Nothing is traced while training is healthy. Each outermost call leaves a Recording instead, which
costs little, and a fault is then looked for in a replay.
"""

import contextlib
import copy
import importlib
import pickle
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from . import _taps
from ._values import Values, arguments, floats, rebuilt, scalar, size_of, tensors

# A larger buffer is taken for a constant, such as a mask or a table of positions.
_SMALL_BUFFER = 1 << 14
# Of a larger output one column is probed, since a NaN in a layer spreads along its row.
_SMALL_OUTPUT = 1 << 16
# A replay gets copies of this many bytes of parameters, and shares the memory of the rest.
_MOST_COPIED = 256 << 20
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_hooks")


class Unsafe(Exception):
    """A replay would wait for other ranks, or could change the run. It says which."""


class _RandomState:
    """torch's, and if `whole` those of Python and NumPy too, which are slower to get."""

    def __init__(self, device: Any, whole: bool) -> None:
        self._device, self._on_host = device, torch.get_rng_state()
        self._others = (random.getstate(), np.random.get_state()) if whole else None
        self._backend = None if device.type == "cpu" else getattr(torch, device.type, None)
        self._on_device = self._backend and self._backend.get_rng_state(device)

    def others_have_moved(self) -> bool:
        now = random.getstate(), np.random.get_state()
        return self._others is not None and pickle.dumps(now) != pickle.dumps(self._others)

    def restore(self) -> None:
        if self._others:
            random.setstate(self._others[0])
            np.random.set_state(self._others[1])
        torch.set_rng_state(self._on_host)
        if self._backend:
            self._backend.set_rng_state(self._on_device, self._device)


def _autocast_type(device: Any) -> Any:
    """The type that autocast gives on that device now, or None."""
    ops: Any = torch
    if hasattr(ops, "get_autocast_dtype"):
        return ops.get_autocast_dtype(device.type) if ops.is_autocast_enabled(device.type) else None
    if device.type == "cpu":
        return ops.get_autocast_cpu_dtype() if ops.is_autocast_cpu_enabled() else None
    return ops.get_autocast_gpu_dtype() if ops.is_autocast_enabled() else None


def _copied(value: Any) -> Any:
    """A model may change its arguments in place, and a loader may reuse their memory."""
    if not isinstance(value, torch.Tensor):
        return value
    return value.detach().clone().requires_grad_(value.requires_grad)


def _attributes(module: Any) -> Values:
    """A module's attributes, with copies of what a call is known to change in place."""
    attributes: Values = vars(module).copy()
    for key in _HOOKS:
        if attributes[key]:
            attributes[key] = attributes[key].copy()
    if buffers := attributes.get("_buffers"):
        attributes["_buffers"] = {
            key: buffer.detach().clone() if _is_small(buffer) else buffer
            for key, buffer in buffers.items()
        }
    return attributes


def _is_small(buffer: Any) -> bool:
    return type(buffer) is torch.Tensor and buffer.numel() <= _SMALL_BUFFER


class Recording:
    """What one outermost call started from, and what came back to it."""

    def __init__(
        self, modules: list[Any], args: tuple[Any, ...], kwargs: Values, draws: bool
    ) -> None:
        """`draws` tells whether the call may use Python's or NumPy's random numbers."""
        self.args, self.kwargs = rebuilt((args, kwargs), _copied)
        self.records_gradient = torch.is_grad_enabled()
        self.attributes = [(module, _attributes(module)) for module in modules]
        parameter = next(modules[0].parameters(), None)
        self.has_parameters = parameter is not None
        self.device = torch.device("cpu") if parameter is None else parameter.device
        self.random_state = _RandomState(self.device, whole=draws)
        self.autocast_type = _autocast_type(self.device)
        #: By output, its largest value. That shows NaN and +Inf, and not a mask's -Inf.
        self.probes: Values = {}
        #: By output, the gradient that the backward pass brought to it.
        self.seeds: Values = {}

    def inputs(self) -> Values:
        return arguments(self.args, self.kwargs)

    def finish(self, output: object) -> None:
        # A loss speaks for the other outputs, and a replay computes their gradients from its own.
        loss = output.get("loss") if isinstance(output, Mapping) else None
        has_loss = isinstance(loss, torch.Tensor) and loss.requires_grad
        for path, tensor in ({"/loss": loss} if has_loss else tensors(output)).items():
            self._probe(path, tensor)
            self._await_seed(path, tensor)

    def _probe(self, path: str, tensor: Any) -> None:
        values = floats(tensor.detach())
        if values is None or values.is_complex() or not values.numel():
            return
        if tensor.requires_grad and values.numel() > _SMALL_OUTPUT:
            values = values[..., 0]
        self.probes[path] = scalar(values.amax() if values.dim() else values)

    def _await_seed(self, path: str, tensor: Any) -> None:
        seeds, index = self.seeds, tensor.output_nr

        def arrived(gradients: Any) -> None:
            if gradients[index] is not None:
                seeds[path] = gradients[index].detach()

        if tensor.grad_fn is not None:
            tensor.grad_fn.register_prehook(arrived)


def _check_safety(modules: list[Any]) -> None:
    for module in modules:
        if any("fsdp" in kind.__module__ for kind in type(module).__mro__):
            raise Unsafe("FSDP would wait for the other ranks")
        if isinstance(module, torch.jit.ScriptModule):
            raise Unsafe("a TorchScript module cannot be set back")
        is_sharded = any(hasattr(p, "to_local") for p in module._parameters.values())
        if is_sharded or (isinstance(module, torch.nn.SyncBatchNorm) and is_distributed()):
            raise Unsafe(f"a {type(module).__name__} would wait for the other ranks")


def is_distributed() -> bool:
    group: Any = torch.distributed
    return bool(group.is_available() and group.is_initialized() and group.get_world_size() > 1)


def _refusing_collectives() -> Any:
    """A mode that stops a module's own collective before this rank enters it alone."""
    base: Any = importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode

    def dispatch(_: object, operator: Any, __: object, args: Any = (), kwargs: Any = None) -> Any:
        if "c10d" in str(operator).partition(".")[0]:
            raise Unsafe(f"{operator} would wait for the other ranks")
        return operator(*args, **(kwargs or {}))

    return type("RefuseCollectives", (base,), {"__torch_dispatch__": dispatch})()


def _worth_copying(module: Any) -> set[int]:
    """A call may change a parameter in place, such as a codebook or a scale. Most are small."""
    plain = (each for each in module.parameters() if type(each) is torch.nn.Parameter)
    chosen, room = set(), _MOST_COPIED
    for parameter in sorted(plain, key=size_of):
        if (room := room - size_of(parameter)) >= 0:
            chosen.add(id(parameter))
    return chosen


class _StandIns:
    """What a replay gets in the place of a model's members, so that it changes none of them."""

    def __init__(self, with_gradients: bool, copied: set[int]) -> None:
        self.with_gradients = with_gradients
        self._copied = copied
        self.parameters: dict[int, Any] = {}

    def of_member(self, value: Any) -> Any:
        if isinstance(value, torch.nn.Parameter):
            if id(value) not in self.parameters:
                self.parameters[id(value)] = self._alias(value)
            return self.parameters[id(value)]
        if isinstance(value, torch.Tensor):
            return value.detach().clone()
        if isinstance(value, torch.Generator):
            return torch.Generator(value.device).set_state(value.get_state())
        if isinstance(value, (np.random.Generator, np.random.RandomState, random.Random)):
            return copy.deepcopy(value)
        if isinstance(value, dict):
            members = copy.copy(value)
            for key, item in value.items():
                members[key] = rebuilt(item, self.of_member)
            return members
        return copy.copy(value) if isinstance(value, (set, np.ndarray)) else value

    def _alias(self, parameter: Any) -> Any:
        """It never shares the gradient, the count of writes or the hooks of data parallelism."""
        trains = self.with_gradients and parameter.requires_grad
        values = parameter.data.clone() if id(parameter) in self._copied else parameter.data
        alias: Any = torch.nn.Parameter(values, trains)
        vars(alias).update(vars(parameter))
        for hook in (parameter._backward_hooks or {}).values() if trains else ():
            alias.register_hook(hook)
        return alias

    def of_argument(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return copy.deepcopy(value)  # Such as a cache of keys and values, which a call extends.
        return value.detach().requires_grad_(self.with_gradients and value.requires_grad).clone()


@contextlib.contextmanager
def _standing_in(recording: Recording, stand_ins: _StandIns) -> Iterator[None]:
    modules = [module for module, _ in recording.attributes]
    present = [vars(module).copy() for module in modules]
    # A parameter that the model reaches by some other way must keep its gradient too.
    gradients = [(parameter, parameter.grad) for parameter in modules[0].parameters()]
    random_state = _RandomState(recording.device, whole=True)
    replacements = [rebuilt(then, stand_ins.of_member) for _, then in recording.attributes]
    try:
        for module, attributes in zip(modules, replacements):
            module.__dict__.clear()
            module.__dict__.update(attributes)
        for parameter, _ in gradients:
            parameter.grad = None
        recording.random_state.restore()
        yield
    finally:
        random_state.restore()
        for parameter, gradient in gradients:
            parameter.grad = gradient
        for module, attributes in zip(modules, present):
            module.__dict__.clear()
            module.__dict__.update(attributes)


def replay(recording: Recording, listener: _taps.Listener, loss_scale: float | None) -> None:
    """Calls the module again while only the listener hears, and given a scale goes backward too.

    The seeds are divided by that scale, and lose their own NaNs. It raises what the model raises.
    """
    modules = [module for module, _ in recording.attributes]
    _check_safety(modules)
    with_gradients = loss_scale is not None and bool(recording.seeds)
    stand_ins = _StandIns(with_gradients, _worth_copying(modules[0]))
    kind = recording.autocast_type
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(recording.records_gradient))
        args, kwargs = rebuilt((recording.args, recording.kwargs), stand_ins.of_argument)
        stack.enter_context(_standing_in(recording, stand_ins))
        stack.enter_context(_taps.only(listener))
        if set_stance := getattr(getattr(torch, "compiler", None), "set_stance", None):
            stack.enter_context(set_stance("force_eager"))
        if is_distributed():
            stack.enter_context(_refusing_collectives())
        with torch.autocast(recording.device.type, kind, kind is not None):
            outputs = tensors(modules[0](*args, **kwargs))
        if loss_scale and recording.seeds:
            seeds = [torch.nan_to_num(s, 1, 1, -1) / loss_scale for s in recording.seeds.values()]
            torch.autograd.backward([outputs[path] for path in recording.seeds], seeds)
