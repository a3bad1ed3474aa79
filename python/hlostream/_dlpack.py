"""DLPack through NumPy, for the floats of ml_dtypes too.

NumPy refuses those, so they pass through it as unsigned integers of the same width, and the type in
the capsule is changed on the way.
"""

import ctypes
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

_UNSIGNED_CODE = 1
_CODES: dict[np.dtype[Any], int] = {
    np.dtype(ml_dtypes.bfloat16): 4,
    np.dtype(ml_dtypes.float8_e4m3fn): 10,
    np.dtype(ml_dtypes.float8_e5m2): 12,
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


class _Tensor(ctypes.Structure):
    """The start of `DLTensor`."""

    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    ]


class _VersionedTensor(ctypes.Structure):
    """The start of `DLManagedTensorVersioned`."""

    _fields_ = [
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    ]


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor_in(capsule: object) -> _Tensor:
    if _capsule_name(capsule) != b"dltensor_versioned":
        return _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    address = _capsule_pointer(capsule, b"dltensor_versioned")
    return _Tensor.from_address(address + _VersionedTensor.tensor.offset)


class _AsUnsigned:
    """Passes another library's tensor on, and notes the type that it really has."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.dtype: np.dtype[Any] | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options)
        tensor = _tensor_in(capsule)
        self.dtype = _DTYPES.get(tensor.type_code)
        if self.dtype is not None:
            tensor.type_code = _UNSIGNED_CODE
        return capsule


def to_array(source: object) -> NDArray[Any]:
    """An array that shares the memory of `source`."""
    disguised = _AsUnsigned(source)
    array = np.from_dlpack(disguised)
    return array if disguised.dtype is None else array.view(disguised.dtype)


def to_capsule(array: NDArray[Any], **options: Any) -> Any:
    """What `array.__dlpack__` would return if it knew all the types."""
    code = _CODES.get(array.dtype)
    if code is None:
        return array.__dlpack__(**options)
    capsule = array.view(f"u{array.itemsize}").__dlpack__(**options)
    _tensor_in(capsule).type_code = code
    return capsule
