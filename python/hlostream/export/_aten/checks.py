"""Failing a run where PyTorch would raise because of the values in a tensor.

An index is checked unless its bounds are known, as those of a constant or a range are.
"""

import weakref
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hlostream.export._aten.axes import is_at_most, is_size
from hlostream.export._aten.dtypes import is_integer
from hlostream.export._require import require

# Tracers cannot be hashed, so these are by `id`, and are removed with their tracer.
_BOUNDS: dict[int, tuple[Any, Any]] = {}
# The elements of their results are among those of their first argument.
_REARRANGING = (
    "_to_copy _unsafe_view alias clone detach expand flip lift_fresh_copy permute repeat select "
    "slice squeeze unsqueeze view"
)


def _bounds(x: Any) -> tuple[Any, Any] | None:
    """The least and the greatest that the integers in `x` can be."""
    if isinstance(x, int) or jax.export.is_symbolic_dim(x):
        return x, x
    if not isinstance(x, jax.Array) or not is_integer(x.dtype):
        return None
    # Only some kinds of tracer can say that they hold a constant.
    known = getattr(x, "get_const", lambda: x)()
    if known is None or isinstance(known, jax.core.Tracer) or is_size(x.size, 0):
        return _BOUNDS.get(id(x))
    return int(np.min(np.asarray(known))), int(np.max(np.asarray(known)))


def _bounds_of_result(name: str, args: Any) -> tuple[Any, Any] | None:
    if name in _REARRANGING.split():
        return _bounds(args[0])
    if name not in ("arange", "add") or len(args) != 2:
        return None
    first, second = _bounds(args[0]), _bounds(args[1])
    if first is None or second is None:
        return None
    if name == "arange":
        return first[0], second[1] - 1
    return first[0] + second[0], first[1] + second[1]


def note_bounds(name: str, args: Any, result: Any) -> None:
    """Remembers what follows from the arguments of the op `name` about its result."""
    if not isinstance(result, jax.Array) or result.dtype not in (np.int32, np.int64):
        return
    bounds = _bounds_of_result(name, args)
    if bounds is not None:
        _BOUNDS[id(result)] = bounds
        weakref.finalize(result, _BOUNDS.pop, id(result), None)


def checked(op: str, index: Any, size: Any, *, from_end: bool = False) -> Any:
    """`index`, which must be in range. With `from_end`, negative ones count from the end."""
    bounds = _bounds(index)
    if bounds is not None and is_at_most(0, bounds[0]) and is_at_most(bounds[1], size - 1):
        return index
    index = index.astype(jnp.promote_types(index.dtype, jnp.int32))
    least, greatest = jnp.min(index, initial=0), jnp.max(index, initial=-1)
    is_high = greatest >= size
    is_low = least < (-size if from_end else 0)
    message = f"{op}: index {{}} is out of range for size {{}}"
    require(~(is_high | is_low), message, jnp.where(is_high, greatest, least), jnp.asarray(size))
    return jnp.where(index < 0, index + size, index) if from_end else index


def check_divisor(op: str, divisor: Any) -> None:
    if not is_integer(divisor.dtype):
        return
    bounds = _bounds(divisor)
    if bounds is None or not (is_at_most(1, bounds[0]) or is_at_most(bounds[1], -1)):
        require(divisor != 0, f"{op}: integer division by zero")
