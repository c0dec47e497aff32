"""Tensors in shared-memory arenas and checkpoint files, as NumPy arrays. See npyfs-python(7)."""

from . import _native
from ._arena import Arena
from ._diff import Difference, diff
from ._store import MutableStore, Store, open
from ._tensor import Tensor
from ._transaction import Transaction

__all__ = ["Arena", "Difference", "MutableStore", "Store", "Tensor", "Transaction", "diff", "open"]
__version__: str = _native.VERSION
