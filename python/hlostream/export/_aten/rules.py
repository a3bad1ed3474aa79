"""What a rule is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


@dataclass(frozen=True)
class Rule:
    """A JAX function with the parameters of a PyTorch op, less its dtype and device.

    Its results are converted to PyTorch's types afterwards.
    """

    function: Callable[..., Any]
    promoted: tuple[int, ...] = ()
    """The positions of the arguments that are converted to the result's type first."""
    takes_shape: bool = False
    """Whether it also takes the result's `shape`, for when its arguments depend on data."""


def rules(promoted: tuple[int, ...] = (), /, **functions: Callable[..., Any]) -> dict[str, Rule]:
    return {name: Rule(function, promoted) for name, function in functions.items()}


def to_dtype(dtype: Any) -> Any:
    """JAX's type for PyTorch's, which has 32 bits for 64 unless JAX is told otherwise."""
    return jax.dtypes.canonicalize_dtype(np.dtype(str(dtype).removeprefix("torch.")))


def cast(value: Any, dtype: Any) -> Any:
    """A tensor or a number as `dtype`. The extremes of `int64` become those of a narrower type."""
    if type(value) is int and abs(value) >= 2**63 - 1 and jnp.issubdtype(dtype, jnp.integer):
        value = jnp.iinfo(dtype).max if value > 0 else jnp.iinfo(dtype).min
    if isinstance(value, int | float | complex):
        return np.asarray(value).astype(dtype)
    return jnp.asarray(value).astype(dtype)
