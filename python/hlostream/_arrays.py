"""Whatever holds numbers, as a NumPy array that the runtime can read."""

import functools
import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hlostream import _dlpack

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

# The kinds of number in order: each holds the values of those before it.
_KINDS = ("bool", "int", "float", "complex")


@functools.cache
def _kind(dtype: DType) -> int:
    for position, kind in enumerate(_KINDS):
        if kind in dtype.name:
            return position
    raise TypeError(f"expected an array of numbers, found the dtype {dtype}")


def is_jax_array(value: Any) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.Array)


def is_random_key(value: Any) -> bool:
    if not is_jax_array(value):
        return False
    dtypes = sys.modules["jax"].dtypes
    return bool(dtypes.issubdtype(value.dtype, dtypes.prng_key))


def as_stored(value: Any) -> Array:
    """`value` as a program holds it: a random key as its bits, and JAX's `float0` as booleans."""
    if is_random_key(value):
        value = sys.modules["jax"].random.key_data(value)
    array = np.asarray(value)
    return np.zeros(array.shape, bool) if array.dtype.names == ("float0",) else array


def _read(value: Any) -> Array:
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__") or is_random_key(value):
        return as_stored(value)
    # PyTorch negates and conjugates lazily, and DLPack has no way to say so.
    if hasattr(value, "resolve_neg"):
        value = value.resolve_conj().resolve_neg()
    try:
        return _dlpack.to_array(value)
    except (BufferError, RuntimeError):
        # Such as an array that is spread over devices, which can still copy itself.
        if not hasattr(value, "__array__"):
            raise
        return np.asarray(value)


def _convert(array: Array, dtype: DType) -> Array:
    converted = array.astype(dtype)
    if "int" in dtype.name and not np.array_equal(converted, array):
        raise OverflowError(f"a value is out of range for {dtype}")
    return converted


def as_array(value: Any, dtype: DType | None = None) -> Array:
    """`value` in row-major order, copied only if it must be.

    An array becomes a `dtype` of its own kind, and Python's numbers one of a wider kind too. Any
    other mismatch is left for the runtime, whose error names the place.
    """
    array = _read(value)
    kind = _kind(array.dtype)
    if dtype is not None and array.dtype != dtype:
        is_typed = hasattr(value, "dtype")
        if kind == _kind(dtype) or (kind < _kind(dtype) and not is_typed):
            array = _convert(array, dtype)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return np.asarray(array, order="C")


def as_named_array(name: str, value: Any, dtype: DType | None = None) -> Array:
    """Like `as_array`, with errors that begin with `name`."""
    kinds = (TypeError, ValueError, OverflowError, BufferError)
    try:
        return as_array(value, dtype)
    except kinds as error:
        kind = next(kind for kind in kinds if isinstance(error, kind))
        raise kind(f"{name}: {error}") from error
