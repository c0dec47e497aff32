"""A watch's part of an arena: its prefix, its stored copies, and how it reports trouble."""

import contextlib
import functools
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable

from .. import _native, _offers
from .._arena import Arena
from .._store import Path
from ._passes import ACTIVATIONS, INPUTS
from ._values import Values, storable

# How long training waits for an arena that another process keeps locked, if that one runs.
_BUSY_TIMEOUT_S = 0.5


def say(message: str) -> None:
    # A job may outlive its terminal, or the reader of its pipe.
    with contextlib.suppress(OSError, ValueError):
        if sys.stderr is not None:
            sys.stderr.write(f"npyfs: {message}\n")  # One write keeps the ranks' lines apart.
            sys.stderr.flush()


def warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def is_computed(name: str) -> bool:
    """Whether it comes of a forward pass, and so is listed in the order of the computation."""
    return name.startswith((INPUTS, ACTIVATIONS, "output"))


class Outlet:
    """Takes names without the prefix. What is stored in its `folders` is its own to remove."""

    def __init__(
        self,
        arena: Arena | Path,
        prefix: str,
        folders: Iterable[str],
        warn: Callable[[str], None] = warn,
        patient: bool = False,
    ) -> None:
        # The timeout belongs to a handle, so this needs its own.
        opener = arena._opener() if isinstance(arena, Arena) else functools.partial(Arena, arena)
        self.arena = opener() if patient else opener(timeout=_BUSY_TIMEOUT_S)
        if not patient:
            _native.arena_shun_stopped(self.arena._arena)
        self.prefix = prefix.rstrip("/") + "/" if prefix else ""
        self.warn = warn
        self.offers: _offers.Offers | None = None
        self._warned: set[str] = set()
        starts = tuple(self.prefix + folder for folder in folders)
        self._stored = {name for name in self.arena if name.startswith(starts)}
        self._version = 0

    def close(self) -> None:
        if self.offers:
            self.offers.close()
        self.arena.close()

    def warn_once(self, message: str, topic: str | None = None) -> None:
        if (topic or message) not in self._warned:
            self._warned.add(topic or message)
            self.warn(message)

    def left_out(self, name: str, error: Exception) -> None:
        self.warn_once(f"{self.prefix}{name} is left out: {error}", name)

    def ignored(self, name: str) -> None:
        advice = "it reaches the job only in params/, buffers/ and optimizer/, with writable=True"
        self.warn_once(f"the save over {name} was ignored: {advice}", "ignored")

    def is_behind_a_stopped_writer(self) -> bool:
        return _native.arena_writer_is_stopped(self.arena._arena)

    def spare(self) -> "Outlet":
        """The same prefix in a new arena, beside this one if it can be."""
        parent, name = os.path.split(self.arena.path)
        place = parent if os.access(parent, os.W_OK) else None
        return Outlet(tempfile.mkdtemp(prefix=f"{name}-", dir=place), self.prefix, (), self.warn)

    def room(self) -> int:
        used, capacity = self.arena.usage()
        return max(0, capacity - used)

    def _prepared(self, values: Values) -> tuple[Values, list[str], set[str]]:
        """The tensors under their full names, those of them that have an order, and stale names."""
        tensors = storable(values, self.left_out)
        ordered = [self.prefix + name for name in tensors if is_computed(name)]
        full = {self.prefix + name: tensor for name, tensor in tensors.items()}
        return full, ordered, self._stored - full.keys()

    def store(self, values: Values) -> int:
        """Replaces what was stored, as one commit."""
        full, ordered, stale = self._prepared(values)
        self._version = _offers.store(self.arena, full, ordered, stale)
        self._stored = set(full)
        return self._version

    def remove_earlier(self) -> None:
        """Removes the copies of an earlier run. What fails is left for the next call."""
        try:
            if self._stored and not self._version:
                self.store({})
        except OSError as error:
            self.warn_once(f"an earlier run's copies stay for now: {error}", "earlier")

    def overwritten(self) -> str | None:
        """One of the copies that someone else has saved over since they were stored."""
        if not self._version or self.arena.version() == self._version:
            return None
        return next((n for n in self._stored if self.arena.version(n) > self._version), None)

    def snapshot(self, name: str, values: Values, metadata: Values | None) -> None:
        full, ordered, stale = self._prepared(values)
        keyed = {self.prefix + key: value for key, value in (metadata or {}).items()}
        _offers.snapshot(self.arena, name, full, ordered, stale, keyed or None)
