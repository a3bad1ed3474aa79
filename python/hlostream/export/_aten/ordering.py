"""Rules for the ops that order the elements along an axis. NaN is the greatest."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import lax

from hlostream.export._aten.ambiguity import Ambiguous, Choice
from hlostream.export._aten.axes import is_at_most, is_size, positions, take_along
from hlostream.export._aten.checks import checked
from hlostream.export._aten.dtypes import cast, common_type, is_float
from hlostream.export._aten.rules import rule, rules

_TIES = Choice("which of several equal elements a position names", "gather index index_select")
# PyTorch's `mode` keeps equal elements in order only in rows up to this long.
_MOST_SORTED_STABLY = 16


@rule("sort", widens=False)
def _sort(x: Any, dim: int = -1, descending: bool = False, stable: bool = False) -> Any:
    x = jnp.atleast_1d(x)
    order = jnp.argsort(x, dim, descending=descending, dtype=jnp.int32)
    return take_along(x, order, dim), order


@rule("topk", widens=False)
def _top_k(x: Any, k: Any, dim: int = -1, largest: bool = True, is_sorted: bool = True) -> Any:
    x = jnp.atleast_1d(x)
    if not largest:
        return [lax.slice_in_dim(part, 0, k, axis=dim) for part in _sort(x, dim)]
    if is_float(x.dtype):
        # `top_k` ranks a NaN by its sign.
        x = jnp.where(jnp.isnan(x), jnp.nan, x)
    # With a `k` that varies, JAX ignores any axis but the last.
    return [jnp.moveaxis(part, -1, dim) for part in lax.top_k(jnp.moveaxis(x, dim, -1), k)]


def _pick(ordered: Any, rank: Any, dim: int, keepdim: bool) -> Any:
    """The value and the position at `rank` in the results of a sort."""
    picked = [take_along(part, rank, dim) for part in ordered]
    return picked if keepdim else [part.squeeze(dim) for part in picked]


@rule("kthvalue", widens=False)
def _kth_value(x: Any, k: Any, dim: int = -1, keepdim: bool = False) -> Any:
    ordered = _sort(x, dim)
    value, position = _pick(ordered, jnp.full([1] * ordered[0].ndim, k - 1), dim, keepdim)
    are_ties_rare = x.dtype in (jnp.float32, jnp.float64)
    return value, position if are_ties_rare else Ambiguous(position, _TIES)


def _median(skips_nan: bool, x: Any, dim: int, keepdim: bool = False) -> Any:
    ordered = _sort(x, dim)
    length = ordered[0].shape[dim]
    numbers = (~jnp.isnan(ordered[0])).sum(dim, jnp.int32, keepdims=True)
    if skips_nan:
        rank = (jnp.where(numbers > 0, numbers, length) - 1) // 2
    else:
        rank = jnp.where(numbers < length, numbers, (length - 1) // 2)
    return _pick(ordered, rank, dim, keepdim)


def _median_of_all(skips_nan: bool, x: Any) -> Any:
    if is_size(x.size, 0):
        return jnp.nan
    return _median(skips_nan, x.reshape(-1), 0)[0]


rules(
    {
        "median.dim": partial(_median, False),
        "nanmedian.dim": partial(_median, True),
        "median.default": partial(_median_of_all, False),
        "nanmedian.default": partial(_median_of_all, True),
    },
    widens=False,
)


@rule("mode", widens=False)
def _mode(x: Any, dim: int = -1, keepdim: bool = False) -> Any:
    """The least of the commonest values, and its last position."""
    ordered = _sort(x, dim)
    values = ordered[0]
    rank = positions(values, dim)
    starts = jnp.where(values != jnp.roll(values, 1, dim), rank, 0)
    run = rank - lax.cummax(starts, dim % values.ndim)
    value, position = _pick(ordered, jnp.argmax(run, dim, keepdims=True), dim, keepdim)
    is_stable = is_at_most(values.shape[dim], _MOST_SORTED_STABLY)
    return value, position if is_stable else Ambiguous(position, _TIES)


@rule("searchsorted", widens=False)
def search(
    edges: Any,
    values: Any,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Any = None,
) -> Any:
    dtype = common_type(edges, values)
    edges, values = cast(edges, dtype), cast(values, dtype)
    length = edges.shape[-1]
    if is_size(length, 0):
        return jnp.zeros(values.shape, jnp.int32)
    if sorter is not None:
        edges = take_along(edges, checked("searchsorted", sorter, length), -1)
    sought = values.reshape(-1) if edges.ndim == 1 else values

    def halve(_: Any, interval: Any) -> Any:
        low, high = interval
        middle = low + (high - low) // 2
        edge = take_along(edges, middle, -1)
        is_before = (edge > sought if right or side == "right" else edge >= sought) | (low == high)
        return jnp.where(is_before, low, middle + 1), jnp.where(is_before, middle, high)

    steps = length.bit_length() if isinstance(length, int) else 31
    whole = (jnp.zeros(sought.shape, jnp.int32), jnp.full(sought.shape, length, jnp.int32))
    return lax.fori_loop(0, steps, halve, whole)[0].reshape(values.shape)


@rule("bucketize.Tensor bucketize.Scalar", widens=False)
def _bucketize(values: Any, edges: Any, **options: Any) -> Any:
    return search(edges, values, **options)
