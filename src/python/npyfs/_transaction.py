"""Many changes as one commit."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _dtypes, _names, _native
from ._tensor import adopt, handle_of


def _plain(value: object) -> object:
    """What JSON holds of a value that the json module does not know."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"metadata: found a {type(value).__name__}, expected what JSON can hold")


class Transaction:
    """Changes that are made all at once or not at all. It holds no lock, and serves one thread.

    A with block commits it, unless an exception leaves the block. Of two changes to a name the
    later counts.
    """

    def __init__(self, handle: "_native.TxnHandle") -> None:
        self._handle = handle
        self._ended = False
        self._drafts: list[NDArray[Any]] = []
        # Held here, the last reference to a value is dropped by a thread that has the GIL.
        self._values: list[_native.TensorHandle] = []

    def __enter__(self) -> "Transaction":
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        if exception_type is None and not self._ended:
            self.commit()
        else:
            self.abort()

    def __setitem__(self, name: str, value: object) -> None:
        self.put(name, value)

    def __delitem__(self, name: str) -> None:
        """Removes the name, if it exists at the commit."""
        _native.txn_remove(self._handle, _names.encode(name))

    def put(self, name: str, value: object, *, copy: bool = True) -> None:
        """Copies the value now; with copy=False, during the commit, which is quicker for many."""
        encoded = _names.encode(name)
        try:
            tensor = handle_of(value)
        except TypeError as error:
            raise TypeError(f"{name}: {error}") from error
        _native.txn_put(self._handle, encoded, tensor, copy)
        if not copy:
            self._values.append(tensor)

    def draft(self, name: str, shape: _dtypes.Shape, dtype: object) -> NDArray[Any]:
        """Uninitialized memory that becomes the tensor, with no copy. Fill it before the commit.

        It then turns read-only. Views taken from it do not, and must not be written any more.
        """
        spelling, axes = _dtypes.spell(dtype), _dtypes.axes(shape)
        array = adopt(_native.txn_draft(self._handle, _names.encode(name), spelling, axes)).raw()
        self._drafts.append(array)
        return array

    def set_metadata(self, values: Mapping[str, object]) -> None:
        """Merges keys into the metadata. The values are whatever JSON holds, so NaN is refused."""
        text = json.dumps(dict(values), allow_nan=False, default=_plain)
        _native.txn_set_metadata(self._handle, text.encode())

    def remove_metadata(self, key: str) -> None:
        """Removes a key of the metadata, if it exists at the commit."""
        _native.txn_remove_metadata(self._handle, key.encode())

    def commit(self) -> int:
        """Makes the changes, and returns their version. The transaction ends even if it fails."""
        try:
            return _native.txn_commit(self._handle)
        finally:
            self.abort()

    def abort(self) -> None:
        """Ends the transaction with no change. It does nothing to one that has ended."""
        _native.txn_abort(self._handle)
        self._ended = True
        for draft in self._drafts:
            draft.flags.writeable = False
        self._drafts.clear()
        self._values.clear()
