"""Arenas: tensors in memory that processes share and that outlives them."""

import errno
import functools
import math
import operator
import os
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from . import _dtypes, _names, _native
from ._serve import Server
from ._store import MutableStore, Path, Store, _pass_warnings_on
from ._tensor import adopt
from ._time import milliseconds

# A signal that lands on another thread, or just before the sleep, does not interrupt it. Python's
# handlers run at the latest after this long.
_LONGEST_SLEEP_S = 1.0


class Usage(NamedTuple):
    """Bytes of tensor data."""

    used: int
    capacity: int


class Arena(MutableStore):
    """The arena in a folder, or behind a mount point. It is made if missing, unless create=False.

    `size` limits its bytes of tensor data. `timeout` is how many seconds a commit waits for
    another process, and `wait` how long a read waits for a job that offers a tensor. With
    sync=False an arena on a disk skips its per-commit sync.
    """

    def __init__(
        self,
        path: Path,
        *,
        create: bool = True,
        readonly: bool = False,
        size: int | None = None,
        timeout: float | None = None,
        sync: bool = True,
        wait: float | None = None,
    ) -> None:
        if size is not None and not 1 <= size < 2**63:
            raise ValueError(f"size is {size}; expected a number of bytes above 0")
        flags = _native.OPEN_READ_ONLY if readonly else _native.OPEN_CREATE if create else 0
        flags |= 0 if sync else _native.OPEN_NO_SYNC
        limits = milliseconds("timeout", timeout), milliseconds("wait", wait)

        handle = _native.arena_open(os.fsencode(path), flags, int(size or 0), *limits)
        self._arena_handle: _native.ArenaHandle | None = handle
        self._options: dict[str, Any] = {
            "readonly": readonly,
            "timeout": timeout,
            "sync": sync,
            "wait": wait,
        }
        self._servers: dict[str, Server] = {}
        self.path = os.path.realpath(os.fsdecode(path))
        super().__init__(_native.arena_provider(handle), self.path, self._opener())

    @property
    def _arena(self) -> "_native.ArenaHandle":
        if (handle := self._arena_handle) is None:
            raise ValueError(f"{self.path} is closed")
        return handle

    def _opener(self, **changes: Any) -> "functools.partial[Arena]":
        return functools.partial(Arena, self.path, create=False, **(self._options | changes))

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()
        self._arena_handle = None
        super().close()

    def __contains__(self, name: Any) -> bool:
        # It does not open the tensor, so that a damaged one can still be deleted.
        try:
            return isinstance(name, str) and self.version(name) > 0
        except Exception as error:
            if _names.means_missing(error):
                return False
            raise

    def serve(self, state: object, prefix: str = "") -> None:
        """A safe point: offers the arrays in `state`, and copies those that readers wait for.

        Dicts, lists and tuples are folders. The state is looked at on the first call, on a request,
        and otherwise at most once a second. The offers last until close().
        """
        server = self._servers.get(prefix) or self._start_server(prefix)
        server.state = state
        if server.step() or time.monotonic() >= server.next_look:
            if server.pid != os.getpid():  # A forked child that serves is a job of its own.
                server = self._start_server(prefix)
                server.state = state
            server.look()

    def _start_server(self, prefix: str) -> Server:
        self._servers[prefix] = server = Server(self, prefix)
        return server

    def share(self, name: str, shape: _dtypes.Shape, dtype: object) -> NDArray[Any]:
        """Writable arena memory, which viewers see as it changes, and which saves fill in place.

        A new tensor is zero. One that exists keeps its values; ValueError if it is of another type
        or shape. The name cannot be removed while the array, or a view of it, is referenced.
        """
        spelling, axes = _dtypes.spell(dtype), _dtypes.axes(shape)
        return adopt(_native.arena_share(self._arena, _names.encode(name), spelling, axes)).raw()

    def set_metadata(self, values: Mapping[str, object]) -> None:
        """Merges keys into `metadata`, as a commit of its own."""
        with self.transaction() as changes:
            changes.set_metadata(values)

    def version(self, name: str | None = None) -> int:
        """The commit that last changed the name, or 0 if it is missing; else the last commit."""
        return _native.arena_version(self._arena, None if name is None else _names.encode(name))

    def wait(
        self, name: str | None = None, after: int | None = None, timeout: float | None = None
    ) -> int:
        """Sleeps until version(name) passes `after`, by default its present value, and returns it.

        TimeoutError once `timeout` seconds have gone by. An offer changes at each step, and the end
        of its job is a FileNotFoundError.
        """
        encoded = None if name is None else _names.encode(name)
        after = self.version(name) if after is None else operator.index(after)
        if not 0 <= after < 2**63:
            raise ValueError(f"after is {after}, which is no version")
        if timeout is not None and math.isnan(timeout):
            raise ValueError("timeout is nan; expected a number of seconds")
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            sleep = max(0, min(deadline - time.monotonic(), _LONGEST_SLEEP_S))
            try:
                return _native.arena_wait(self._arena, encoded, after, math.ceil(sleep * 1000))
            except OSError as error:
                # By number, since a signal handler may raise a TimeoutError of its own.
                if error.errno not in (errno.EINTR, errno.ETIMEDOUT):
                    raise
            if time.monotonic() >= deadline:
                what = self.path if name is None else name
                raise TimeoutError(f"{what} did not pass version {after} in {timeout} s")

    def snapshot(self, name: str) -> None:
        """Keeps the present state under a name, without copying versioned tensors.

        It waits for each job to serve all that it offers.
        """
        try:
            _native.arena_snapshot(self._arena, _names.encode(name))
        finally:
            _pass_warnings_on()

    def snapshots(self) -> list[str]:
        return _names.decode_all(_native.arena_snapshot_list(self._arena))

    def open_snapshot(self, name: str) -> Store:
        """A snapshot's tensors. They stay readable if it is dropped meanwhile."""
        try:
            provider = _native.arena_snapshot_open(self._arena, _names.encode(name))
        except FileNotFoundError:
            raise KeyError(name) from None
        return Store(provider, f"{self.path}, snapshot {name}")

    def drop_snapshot(self, name: str) -> None:
        try:
            _native.arena_snapshot_drop(self._arena, _names.encode(name))
        except FileNotFoundError:
            raise KeyError(name) from None

    def usage(self) -> Usage:
        return Usage(*_native.arena_usage(self._arena))
