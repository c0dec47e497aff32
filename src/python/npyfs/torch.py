"""Publishing a PyTorch training run into an arena, as it goes."""

import functools
import numbers
import time
import types
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from ._arena import Arena

__all__ = ["Watch", "watch"]

_FOLDERS = ("params", "buffers", "grads", "optimizer")
# How long training waits for an arena that another process keeps locked.
_BUSY_TIMEOUT_S = 0.5
# The most of the wall time that attempts may take while they fail, whatever was asked for.
_FAILING_OVERHEAD = 0.1


class Watch:
    """Publishes after an optimizer's steps, until stop() or the end of a with block."""

    step: int  #: Steps taken so far. Set it when a run resumes.
    published: int  #: Commits made so far.

    def __init__(
        self,
        arena: Arena,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        prefix: str,
        overhead: float,
        every: int | None,
    ) -> None:
        if not 0 < overhead <= 1:
            raise ValueError(f"overhead is {overhead}; expected above 0 and at most 1")
        if every is not None and every < 1:
            raise ValueError(f"every is {every}; expected 1 or more")
        self.step = 0
        self.published = 0
        self._model = model
        self._optimizer = optimizer
        self._prefix = prefix.rstrip("/") + "/" if prefix else ""
        self._overhead = overhead
        self._every = every
        self._not_before = 0.0
        self._last_failure: str | None = None

        # The timeout belongs to a handle, so this needs its own.
        self._arena = arena._opener(timeout=_BUSY_TIMEOUT_S)()
        folders = tuple(f"{self._prefix}{folder}/" for folder in _FOLDERS)
        self._names = {name for name in self._arena if name.startswith(folders)}
        self._hook_step()

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Stops publishing. What was published stays."""
        self._arena.close()
        # If something has wrapped our step since, ours stays in the chain and does nothing.
        attributes = vars(self._optimizer)
        if attributes.get("step") is self._hooked_step:
            del attributes["step"]
            attributes.update(self._displaced)

    def publish(self) -> int:
        """Publishes now, as after the last step of a run, and returns the version. It may raise."""
        values = {self._prefix + name: value for name, value in self._values()}
        with self._arena.transaction() as changes:
            for name in self._names - values.keys():
                del changes[name]
            for name, value in values.items():
                changes.put(name, value, copy=False)
            version = changes.commit()
        self._names = set(values)
        self.published += 1
        return version

    def _hook_step(self) -> None:
        """Wraps step() as learning-rate schedulers do, since torch 1 has no hooks for it."""
        optimizer = self._optimizer
        inner = optimizer.step

        # Gradient scalers read the signature, and schedulers look for their marks.
        @functools.wraps(getattr(inner, "__func__", inner))
        def step(_: object, *args: Any, **options: Any) -> Any:
            result = inner(*args, **options)
            if not self._arena.closed:
                self._after_step()
            return result

        attributes = vars(optimizer)
        self._displaced = {"step": attributes["step"]} if "step" in attributes else {}
        self._hooked_step = attributes["step"] = types.MethodType(step, optimizer)

    def _after_step(self) -> None:
        self.step += 1
        start = time.monotonic()
        if start < self._not_before or (self._every and self.step % self._every):
            return

        overhead, failure = 1.0 if self._every else self._overhead, None
        try:
            self.publish()
        except Exception as error:  # Nothing that goes wrong here is worth a training run.
            overhead, failure = min(overhead, _FAILING_OVERHEAD), f"{type(error).__name__}: {error}"
        self._not_before = start + (time.monotonic() - start) / overhead

        if failure and failure != self._last_failure:
            message = f"step {self.step} was not published to {self._arena.path}: {failure}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        self._last_failure = failure

    def _values(self) -> Iterator[tuple[str, object]]:
        yield "step", np.int64(self.step)
        names: dict[int, str] = {}
        # Module by module, so that a tied tensor appears under each of its names.
        for path, module in self._model.named_modules(remove_duplicate=False):
            for name, parameter in _members(path, module._parameters):
                names.setdefault(id(parameter), name)
                yield from _leaves(f"params/{name}", parameter)
                yield from _leaves(f"grads/{name}", parameter.grad)
            for name, buffer in _members(path, module._buffers):
                yield from _leaves(f"buffers/{name}", buffer)

        for number, group in enumerate(self._optimizer.param_groups):
            place = f"param_groups/{number}"
            settings = {key: value for key, value in group.items() if key != "params"}
            yield from _leaves(f"optimizer/{place}", settings)
            for index, parameter in enumerate(group["params"]):
                name = names.get(id(parameter), f"{place}/params/{index}")
                yield from _leaves(f"optimizer/{name}", self._optimizer.state.get(parameter))


def _members(path: str, members: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Unlike torch's own iterators, this also repeats a tensor that is tied within one module."""
    for key, member in members.items():
        if member is not None:
            yield f"{path}.{key}" if path else key, member


def _leaves(name: str, value: object) -> Iterator[tuple[str, object]]:
    """The tensors and numbers in a value, with dicts and lists as folders."""
    if isinstance(value, torch.Tensor):
        if not value.is_meta and not torch.nn.parameter.is_lazy(value):
            # Each rank publishes its own shard of a distributed tensor.
            yield name, value.to_local() if hasattr(value, "to_local") else value
    elif isinstance(value, (numbers.Number, np.ndarray)):
        # A Fraction or a 128-bit seed must not keep everything else from being published.
        if not np.asarray(value).dtype.hasobject:
            yield name, value
    elif isinstance(value, (Mapping, list, tuple)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(f"{name}/{key}", item)


def watch(
    arena: Arena,
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    prefix: str = "run",
    *,
    overhead: float = 0.01,
    every: int | None = None,
) -> Watch:
    """Publishes copies of a run's state, as one commit, after the optimizer's steps.

    They go to params/, buffers/, grads/, optimizer/ and step under `prefix`, as often as fits in
    the fraction `overhead` of the wall time, or else after every `every` steps. A failure gives
    a RuntimeWarning, and training goes on.
    """
    return Watch(arena, model, optimizer, prefix, overhead, every)
