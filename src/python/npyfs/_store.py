"""Any source as a mapping from names to arrays."""

import functools
import json
import os
import pathlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Literal, TypeVar, overload

from numpy.typing import NDArray

from . import _names, _native, _nested
from ._table import html_table
from ._tensor import Tensor, adopt
from ._time import milliseconds
from ._transaction import Transaction

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]
_Self = TypeVar("_Self", bound="Store")

_EVENTS = {
    "suspend": _native.EVENT_SUSPEND,
    "resume": _native.EVENT_RESUME,
    "low_memory": _native.EVENT_LOW_MEMORY,
}


def _pass_warnings_on() -> None:
    """Raises what the library had to say, against the line that called our caller."""
    for message in _native.take_warnings().split(b"\0")[:-1]:
        warnings.warn(message.decode(errors="backslashreplace"), RuntimeWarning, stacklevel=3)


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    """A shared tensor's memory is writable, but a viewer's `x /= 255` must not reach the job."""
    array.flags.writeable = False
    return array


class Store(Mapping[str, NDArray[Any]]):
    """The tensors of a source, by name. npyfs.open() makes one.

    Arrays are read-only, and stay valid for as long as they are referenced, also after close().
    """

    # A mapping's own comparison would load every tensor, only to fail on the first array.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(
        self,
        provider: "_native.ProviderHandle",
        label: str,
        reopen: "Callable[[], Store] | None" = None,
    ) -> None:
        self._handle: _native.ProviderHandle | None = provider
        self._label = label
        self._reopen = reopen

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned process that is handed the store opens it again."""
        if self._reopen is None:
            raise TypeError(f"{self._label} cannot be pickled, since no path opens it again")
        return self._reopen, ()

    @property
    def _provider(self) -> "_native.ProviderHandle":
        if (handle := self._handle) is None:
            raise ValueError(f"{self._label} is closed")
        return handle

    def __repr__(self) -> str:
        return f"<{'closed ' if self.closed else ''}npyfs.{type(self).__name__} {self._label}>"

    def _repr_html_(self) -> str | None:
        """For Jupyter: the tensors of one commit, with their figures. It waits for no job."""
        if self.closed:
            return None
        frozen = Store(_native.provider_freeze_stored(self._provider), self._label)
        return html_table(self._label, list(frozen), frozen.tensor)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._handle = None

    @property
    def closed(self) -> bool:
        return self._handle is None

    def __iter__(self) -> Iterator[str]:
        """The names as of one commit."""
        listing = _native.provider_list(self._provider)
        _pass_warnings_on()
        return iter(_names.decode_all(listing))

    def __len__(self) -> int:
        return _native.provider_list(self._provider).count(0)

    def __contains__(self, name: Any) -> bool:
        try:
            if not (
                isinstance(name, str)
                and _native.provider_is_offered(self._provider, _names.encode(name))
            ):
                self.tensor(name)
        except (KeyError, UnicodeEncodeError):
            return False
        return True

    def __getitem__(self, name: str) -> NDArray[Any]:
        """What numpy.load gives: a view, or a float32 copy of a type that NumPy lacks."""
        return _read_only(self.tensor(name).numpy())

    def raw(self, name: str) -> NDArray[Any]:
        """A view of the stored bits: in ml_dtypes' type if there is one, else as under .raw/."""
        return _read_only(self.tensor(name).raw())

    def tensor(self, name: str) -> Tensor:
        """The current version, unread: for its type and shape, DLPack, or a put elsewhere."""
        if not isinstance(name, str):
            raise KeyError(name)
        try:
            return adopt(_native.provider_load(self._provider, _names.encode(name)))
        except Exception as error:
            if _names.means_missing(error):
                raise KeyError(name) from None
            raise
        finally:
            _pass_warnings_on()

    @property
    def metadata(self) -> dict[str, Any]:
        """What the source says of itself, such as a GGUF file's keys."""
        metadata: dict[str, Any] = json.loads(_native.provider_metadata(self._provider))
        return metadata

    def freeze(self) -> "Store":
        """The present state, for good: all of it is of one commit, and of one step of each job."""
        try:
            return Store(_native.provider_freeze(self._provider), f"{self._label}, frozen")
        finally:
            _pass_warnings_on()

    def notify(self, event: Literal["suspend", "resume", "low_memory"]) -> None:
        """Lets the source flush, or give back memory that it keeps warm."""
        if event not in _EVENTS:
            raise ValueError(f"{event!r} is no event; expected one of {', '.join(_EVENTS)}")
        _native.provider_notify(self._provider, _EVENTS[event])


class MutableStore(Store, MutableMapping[str, NDArray[Any]]):
    """A store that takes changes: an arena, or a checkpoint under an overlay."""

    def transaction(self) -> Transaction:
        return Transaction(_native.txn_begin(self._provider))

    def __setitem__(self, name: str, value: object) -> None:
        self.update({name: value})

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        with self.transaction() as changes:
            del changes[name]

    def update(  # type: ignore[override]
        self, values: Mapping[str, object] | Iterable[tuple[str, object]] = (), /, **more: object
    ) -> int:
        """Copies all the values in, as one commit, and returns its version.

        Another store gives its tensors in their stored types. A dict is a folder, and so is a list
        or tuple that NumPy cannot make one array of.
        """
        if isinstance(values, Store):
            frozen = values.freeze()
            values = {name: frozen.tensor(name) for name in frozen}
        with self.transaction() as changes:
            for name, value in _nested.spread({**dict(values), **more}).items():
                changes.put(name, value, copy=False)
            return changes.commit()

    def clear(self) -> None:
        """Removes every tensor, as one commit."""
        with self.transaction() as changes:
            for name in self:
                del changes[name]


def _anchored(path: Path) -> pathlib.Path:
    """Absolute, with its links kept: a store's shards lie beside the link, not its target."""
    return pathlib.Path(os.fsdecode(path)).absolute()


@overload
def open(
    path: Path, *, overlay: None = None, wait: float | None = None, dequantize: bool = False
) -> Store: ...
@overload
def open(
    path: Path, *, overlay: Path, wait: float | None = None, dequantize: bool = False
) -> MutableStore: ...
def open(
    path: Path, *, overlay: Path | None = None, wait: float | None = None, dequantize: bool = False
) -> Store:
    """Opens a checkpoint, an arena or a mount point, for reading.

    With an overlay it takes changes, which go to an arena in that folder. Each tensor that has to
    be left out gives a RuntimeWarning. A read waits `wait` seconds for a job that offers a tensor.
    With `dequantize`, each quantized layer shows as one float32 weight.
    """
    encoded, label = os.fsencode(path), os.fsdecode(path)
    flags = _native.OPEN_DEQUANTIZE if dequantize else 0
    wait_ms = milliseconds("wait", wait)
    reopen = functools.partial(open, _anchored(path), wait=wait, dequantize=dequantize)
    try:
        if overlay is None:
            provider = _native.provider_open(encoded, flags | _native.OPEN_READ_ONLY, None, wait_ms)
            return Store(provider, label, reopen)
        provider = _native.provider_open(encoded, flags, os.fsencode(overlay), wait_ms)
        return MutableStore(provider, label, functools.partial(reopen, overlay=_anchored(overlay)))
    finally:
        _pass_warnings_on()
