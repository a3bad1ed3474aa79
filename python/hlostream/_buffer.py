"""Tensors on a device."""

import math
import operator
from typing import Any

import numpy as np

from hlostream import _dlpack, _native
from hlostream._arrays import Array, DType
from hlostream._pending import Pending

_DLPACK_CPU = (1, 0)


class Buffer:
    """An immutable tensor on a device, which need not be ready yet.

    `np.asarray`, `float`, `item` and any library's `from_dlpack` wait for it, and give a copy on
    the host.
    """

    __slots__ = ("_buffer",)

    def __init__(self, buffer: _native.Buffer) -> None:
        self._buffer = buffer

    @property
    def shape(self) -> tuple[int, ...]:
        return self._buffer.shape()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of its elements."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        return self._buffer.dtype()

    @property
    def device(self) -> int:
        """The number of the device that it is on."""
        return self._buffer.device()

    def download(self) -> Pending[Array]:
        """A copy as a NumPy array, once the buffer is ready."""
        return Pending(self._buffer.download(), np.asarray)

    def copy_to(self, device: int) -> Pending["Buffer"]:
        """A copy on a device of the same client."""
        return Pending(self._buffer.copy_to(device), Buffer)

    def delete(self) -> None:
        """Lets go of the memory now. Executions that have been launched still read it."""
        self._buffer.delete()

    def item(self) -> Any:
        """Its only element, as a Python number."""
        if self.size != 1:
            raise ValueError(f"expected a buffer of one element, found the shape {self.shape}")
        return self.download().wait().item()

    def tolist(self) -> Any:
        """Its elements, as nested lists of Python numbers."""
        return self.download().wait().tolist()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.shape or "int" not in self.dtype.name:
            raise TypeError(f"expected a buffer of one integer, found {self}")
        return operator.index(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a buffer cannot be read without a copy")
        array = self.download().wait()
        return array if dtype is None else array.astype(dtype, copy=False)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        if copy is False:
            raise BufferError("a buffer cannot be read without a copy")
        return _dlpack.to_capsule(self.download().wait(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def __repr__(self) -> str:
        return f"Buffer(shape={self.shape}, dtype={self.dtype}, device={self.device})"
