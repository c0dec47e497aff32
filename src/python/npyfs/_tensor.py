"""One version of a tensor, and its views as NumPy arrays and DLPack capsules."""

import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _dtypes, _native
from ._wrap import DLPACK_CPU, DLPACK_VERSION, wrap


class _Memory:
    """The base of a view, which keeps its tensor alive.

    It has no buffer, so NumPy will not make a read-only view of it writable.
    """

    def __init__(self, tensor: "Tensor", interface: dict[str, object]) -> None:
        self.tensor = tensor
        self.__array_interface__ = interface


class Tensor:
    """One version of a tensor, in its stored type. It stays whole while it is referenced.

    Tensor(value) shows the memory of anything that a store accepts.
    """

    dtype: str  #: The stored type, such as "float32", "bfloat16" or "q4_k".
    shape: tuple[int, ...]
    nbytes: int  #: As stored.
    version: int  #: The commit that made it; 0 if it came from no store.

    def __init__(self, value: object) -> None:
        self._adopt(handle_of(value))

    def _adopt(self, handle: "_native.TensorHandle") -> None:
        self._handle = handle
        (
            self.dtype,
            self._descr,
            self._block_items,
            self.shape,
            self.nbytes,
            self._flags,
            self.version,
        ) = _native.tensor_describe(handle)

    def __repr__(self) -> str:
        return f"<npyfs.Tensor {self.dtype} {self.shape}, version {self.version}>"

    @property
    def shared(self) -> bool:
        """Whether a job may change its values at any time."""
        return bool(self._flags & _native.TENSOR_SHARED)

    @property
    def writable(self) -> bool:
        return bool(self._flags & _native.TENSOR_WRITABLE)

    def numpy(self) -> NDArray[Any]:
        """What numpy.load gives: a view, or a read-only float32 copy of a type that NumPy lacks."""
        if not self._flags & _native.TENSOR_WIDENS:
            return self._view(_dtypes.from_descr(self._descr))
        fortran = self._flags & _native.TENSOR_FORTRAN
        values = np.empty(self.shape, np.float32, order="F" if fortran else "C")
        _native.tensor_widen(self._handle, values.ctypes.data, values.size)
        values.flags.writeable = False
        return values

    def __getitem__(self, index: Any) -> Any:
        """What numpy()[index] gives for a basic index, decoding only the elements it selects."""
        terms = index if isinstance(index, tuple) else (index,)
        spelled = ",".join(map(_spell, terms)) or "()"
        values = adopt(_native.tensor_select(self._handle, f"[{spelled}]")).numpy()
        return values if any(term is ... for term in terms) else values[()]

    def raw(self) -> NDArray[Any]:
        """A view of the stored bits: in ml_dtypes' type if there is one, else as under .raw/."""
        dtype = _dtypes.from_ml_dtypes(self.dtype)
        return self._view(_dtypes.from_descr(self._descr) if dtype is None else dtype)

    def _view(self, dtype: "np.dtype[Any]") -> NDArray[Any]:
        shape = self.shape
        if self._block_items > 1:
            blocks, rest = divmod(shape[-1], self._block_items)
            # Where blocks run on from row to row, only the flat array has a shape in blocks.
            shape = (self.nbytes // dtype.itemsize,) if rest else (*shape[:-1], blocks)
        if self.nbytes == 0:
            empty: NDArray[Any] = np.ndarray(shape, dtype)
            empty.flags.writeable = self.writable
            return empty

        address, strides = _native.tensor_view(self._handle)
        interface = {
            "version": 3,
            "data": (address, not self.writable),
            "shape": shape,
            "strides": strides or None,
            "typestr": f"|V{dtype.itemsize}",
        }
        return np.asarray(_Memory(self, interface)).view(dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        values = self.numpy()
        converted = values.astype(values.dtype if dtype is None else dtype, copy=bool(copy))
        if copy is False and (converted is not values or self._flags & _native.TENSOR_WIDENS):
            raise ValueError(f"{self.dtype} cannot become {converted.dtype} without a copy")
        return converted

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CPU

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if stream is not None or dl_device not in (None, DLPACK_CPU):
            raise BufferError("the tensor is in the CPU's memory, which has no streams")
        versioned = max_version is not None and max_version[0] >= DLPACK_VERSION[0]
        try:
            return _native.dlpack_export(self._copy() if copy else self._handle, versioned)
        except ValueError as error:
            raise BufferError(*error.args) from None

    def _copy(self) -> "_native.TensorHandle":
        bits = self.raw().copy(order="C")
        return _native.tensor_wrap(bits, bits.ctypes.data, self.dtype, self.shape, (), True)


def _spell(term: Any) -> str:
    """One term of an index, as Python's syntax has it."""
    if term is ... or term is None:
        return "None" if term is None else "..."
    if isinstance(term, slice):
        parts = (term.start, term.stop, term.step)
        return ":".join("" if part is None else str(operator.index(part)) for part in parts)
    if isinstance(term, (bool, np.bool_)) or np.ndim(term) > 0 or not hasattr(term, "__index__"):
        raise IndexError(
            f"found an index of type {type(term).__name__}, expected integers, slices, ... or None;"
            " index the result of numpy() for more"
        )
    return str(operator.index(term))


def adopt(handle: "_native.TensorHandle") -> Tensor:
    tensor = Tensor.__new__(Tensor)
    tensor._adopt(handle)
    return tensor


def handle_of(value: object) -> "_native.TensorHandle":
    return value._handle if isinstance(value, Tensor) else wrap(value)
