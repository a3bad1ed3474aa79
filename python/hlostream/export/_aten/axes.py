"""Small tools for axes and for sizes, which may be symbolic."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def is_size(size: Any, number: int) -> bool:
    """Whether `size` is known to be `number`."""
    return isinstance(size, int) and size == number


def is_at_most(size: Any, bound: Any) -> bool:
    """Whether `size` is known to be no more than `bound`."""
    try:
        return bool(size <= bound)
    except jax.errors.InconclusiveDimensionOperation:
        return False


def along(x: Any, dim: int, entry: Any) -> Any:
    """The index that has `entry` for one axis."""
    return (slice(None),) * (dim % x.ndim) + (entry,)


def positions(x: Any, dim: int) -> Any:
    """Each element's position along an axis."""
    return lax.broadcasted_iota(jnp.int32, x.shape, dim % x.ndim)


def aligned(array: Any, axis: int, x: Any) -> Any:
    """`array`, so that it broadcasts with its first axis along `axis` of `x`."""
    if array is None:
        return None
    return array.reshape(*array.shape, *[1] * (x.ndim - axis % x.ndim - array.ndim))


def take(x: Any, index: Any, dim: int) -> Any:
    """For an index that is in range."""
    return jnp.take(x, index, dim, mode="clip")


def take_along(x: Any, index: Any, dim: int) -> Any:
    """For an index that is in range."""
    return jnp.take_along_axis(x, index, dim, mode="clip")


def per_axis(values: int | Sequence[int], rank: int) -> list[int]:
    """PyTorch lets one number stand for all the spatial axes."""
    return [int(value) for value in np.broadcast_to(values, rank)]
