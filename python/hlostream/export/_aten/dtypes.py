"""PyTorch's element types, and its conversions between them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch


def to_dtype(dtype: Any) -> Any:
    """JAX's type for PyTorch's, which has 32 bits for 64 unless JAX is told otherwise."""
    return jax.dtypes.canonicalize_dtype(np.dtype(str(dtype).removeprefix("torch.")))


def is_float(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.floating))


def is_integer(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.integer))


def wide(dtype: Any) -> Any:
    """The type in which PyTorch computes with `dtype`."""
    return np.dtype(np.float32) if is_float(dtype) and dtype.itemsize < 4 else dtype


def widened(value: Any) -> Any:
    return value.astype(wide(value.dtype)) if isinstance(value, jax.Array) else value


def extreme(dtype: Any, *, greatest: bool) -> Any:
    if dtype == np.bool_:
        return np.asarray(greatest)
    if is_float(dtype):
        return np.asarray(np.inf if greatest else -np.inf, dtype)
    return np.asarray(jnp.iinfo(dtype).max if greatest else jnp.iinfo(dtype).min, dtype)


def common_type(x: Any, y: Any) -> Any:
    """The type to which PyTorch promotes two operands."""

    def stand_in(value: Any) -> Any:
        if not isinstance(value, jax.Array):
            return 1 if jax.export.is_symbolic_dim(value) else value
        return torch.empty([1] * value.ndim, dtype=getattr(torch, value.dtype.name), device="meta")

    return to_dtype(torch.result_type(stand_in(x), stand_in(y)))


def _cast_number(value: complex, dtype: Any) -> Any:
    stands_for_int64 = dtype == to_dtype(torch.int64) == np.int32
    if stands_for_int64 and isinstance(value, int) and not -(2**31) <= value < 2**31:
        if abs(value) < 2**63 - 1:
            raise ValueError(f"{value} needs 64 bits, and this export's integers have 32")
        return extreme(dtype, greatest=value > 0)
    with np.errstate(over="ignore"):
        return np.asarray(value).astype(dtype)


def cast(value: Any, dtype: Any) -> Any:
    """A tensor, a size or a number as `dtype`."""
    if isinstance(value, int | float | complex):
        return jnp.asarray(_cast_number(value, dtype))
    value = jnp.asarray(value)
    if dtype != np.bool_ and not jnp.issubdtype(dtype, jnp.complexfloating):
        value = jnp.real(value) if jnp.iscomplexobj(value) else value
    if is_float(value.dtype) and is_integer(dtype) and np.dtype(dtype).itemsize < 4:
        # PyTorch wraps these, where StableHLO would saturate.
        value = value.astype(jnp.int32)
    return value.astype(dtype)
