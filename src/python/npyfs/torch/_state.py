"""A model's and an optimizer's state, under the names that watch() gives it."""

import numbers
from collections.abc import Iterator, MutableMapping
from typing import Any

import numpy as np
import torch

from ._norms import Roster
from ._values import Values, children, leaves

GROUPS = "optimizer/param_groups/"


def is_compiled(module: Any) -> bool:
    return "_orig_mod" in module._modules or bool(getattr(module, "_compiled_call_impl", None))


def unwrapped(module: Any) -> Any:
    """The model inside the wrappers of torch.compile and of data parallelism."""
    parallel = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
    if isinstance(module, parallel):
        return unwrapped(module.module)
    return unwrapped(module._orig_mod) if "_orig_mod" in module._modules else module


class State:
    """The list of modules is as of the last refresh(). Their tensors are looked up each time."""

    def __init__(self, model: Any, optimizer: Any, wide_settings: bool = False) -> None:
        self.model, self.optimizer = model, optimizer
        self.root = unwrapped(model)
        self._wide_settings = wide_settings
        self._trained: Values = {}
        self._outline: object = None
        self._trains_all: tuple[Roster | None, bool] = None, False
        self.refresh()

    def refresh(self) -> None:
        modules = list(self.model.named_modules(remove_duplicate=False))
        outline = [(name, id(module), len(module._parameters)) for name, module in modules]
        if outline == self._outline:
            return
        self._modules, self._outline = modules, outline
        self._holders = [module for _, module in modules if module._parameters]
        inside = {id(module) for module in self.root.modules()}
        #: By id, the first name of each module, without the wrappers around the whole model.
        self.module_names = {id(m): name for name, m in self._modules[::-1] if id(m) in inside}
        self._roster: Roster | None = None
        self._trees: dict[int, list[Any]] = {}

    def modules_of(self, module: Any) -> list[Any]:
        """One of the model's modules, and then all that are inside it."""
        if id(module) not in self._trees:
            self._trees[id(module)] = list(module.modules())
        return self._trees[id(module)]

    def _members(self, kind: str) -> Values:
        """Unlike torch's own iterators, this has a tied tensor under each of its names."""
        return {
            f"{path}.{key}" if path else key: member
            for path, module in self._modules
            for key, member in getattr(module, kind).items()
            if member is not None
        }

    def roster(self) -> Roster:
        present = [
            p for module in self._holders for p in module._parameters.values() if p is not None
        ]
        if self._roster is None or not self._roster.is_of(present):
            self._roster = Roster(self._members("_parameters"))
        return self._roster

    def trains_all(self, roster: Roster) -> bool:
        """Whether the optimizer has each parameter that takes gradients. Else another may."""
        if self._trains_all[0] is not roster:
            trained = {id(parameter) for group in self.groups() for parameter in group["params"]}
            wanting = {id(each) for each in roster.named.values() if each.requires_grad}
            self._trains_all = roster, wanting <= trained
        return self._trains_all[1]

    def parameters(self) -> Values:
        return dict(self.roster().named)

    def buffers(self) -> Values:
        return self._members("_buffers")

    def groups(self) -> list[Values]:
        return [] if self.optimizer is None else list(self.optimizer.param_groups)

    def settings(self) -> Values:
        """The numbers in the optimizer's groups."""
        values: Values = {}
        for number, group in enumerate(self.groups()):
            settings = {key: value for key, value in group.items() if key != "params"}
            values.update(leaves(f"{GROUPS}{number}", settings))
        for name, value in values.items() if self._wide_settings else ():
            if isinstance(value, numbers.Real) and not isinstance(value, bool):
                values[name] = np.float64(value)
        return values

    def values(self) -> Values:
        self.refresh()
        parameters = self._trained_parameters()
        values: Values = {}
        for name, parameter in parameters.items():
            values.update(leaves(f"params/{name}", parameter))
        for name, buffer in self.buffers().items():
            values.update(leaves(f"buffers/{name}", buffer))
        for name, parameter in parameters.items():
            values.update(leaves(f"grads/{name}", parameter.grad))
        for name, state in self._optimizer_states(parameters):
            values.update(leaves(name, state))
        return values | self.settings()

    def _trained_parameters(self) -> Values:
        """After a forward pass, FSDP may leave a gathered copy in the place of the real shard."""
        trained = {id(parameter) for group in self.groups() for parameter in group["params"]}
        parameters = self.parameters()
        for name, earlier in self._trained.items():
            if (
                name in parameters
                and id(parameters[name]) not in trained
                and id(earlier) in trained
            ):
                parameters[name] = earlier
        self._trained = parameters
        return parameters

    def _optimizer_states(self, parameters: Values) -> Iterator[tuple[str, Any]]:
        names = {id(parameter): name for name, parameter in reversed(parameters.items())}
        # A ZeroRedundancyOptimizer keeps this rank's state in an optimizer of its own.
        inner = getattr(self.optimizer, "optim", None)
        keeper = inner if isinstance(inner, torch.optim.Optimizer) else self.optimizer
        for number, group in enumerate(self.groups()):
            for index, parameter in enumerate(group["params"]):
                name = names.get(id(parameter), f"param_groups/{number}/params/{index}")
                yield f"optimizer/{name}", keeper.state.get(parameter)

    def set_number(self, name: str, number: object) -> None:
        """Replaces one of the optimizer's settings, or a plain number in its state."""
        groups = [(f"{GROUPS}{index}", group) for index, group in enumerate(self.groups())]
        for path, container in (*groups, *self._optimizer_states(self._trained)):
            _replaced(path, container, name, number)


def _replaced(path: str, value: Any, name: str, number: Any) -> Any:
    """Changes dicts and lists in place, and returns a new tuple."""
    if path == name:
        # A count stays an integer, and a weight_decay of 0 can become 0.01.
        is_count = type(value) is int and float(number).is_integer()
        return int(number) if is_count else number
    if not name.startswith(path + "/"):
        return value
    items = {key: _replaced(f"{path}/{key}", item, name, number) for key, item in children(value)}
    if isinstance(value, tuple):
        return tuple(items.values())
    if isinstance(value, (MutableMapping, list)):
        for key, item in items.items():
            value[key] = item
    return value
