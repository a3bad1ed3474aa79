"""Rules for the ops that write where a tensor of indices or a mask says."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp

from hlostream.export._aten.axes import along, is_size, positions, take
from hlostream.export._aten.checks import checked
from hlostream.export._aten.dtypes import cast, extreme, is_integer, widened
from hlostream.export._aten.indexing import subscript
from hlostream.export._aten.rules import rule, rules
from hlostream.export._require import require

# The method of `x.at[...]` for each of PyTorch's names.
_METHODS = {
    "add": "add",
    "sum": "add",
    "mean": "add",
    "multiply": "multiply",
    "prod": "multiply",
    "amax": "max",
    "amin": "min",
}


def neutral(method: str, dtype: Any) -> Any:
    if method in ("max", "min"):
        return extreme(dtype, greatest=method == "min")
    return cast(int(method == "multiply"), dtype)


def _write(
    x: Any, places: Any, values: Any, reduce: str | None = None, include_self: bool = True
) -> Any:
    """Puts `values` at `x[places]`, or combines them with what is there."""
    if reduce is None:
        return x.at[places].set(values)
    method = _METHODS[reduce]
    if x.dtype == bool:
        method = {"add": "max", "multiply": "min"}.get(method, method)
    x, values = widened(x), widened(values)
    if not include_self:
        x = x.at[places].set(neutral(method, x.dtype))
    combined = getattr(x.at[places], method)(values)
    if reduce != "mean":
        return combined
    counts = jnp.maximum(jnp.full(x.shape, include_self, jnp.int32).at[places].add(1), 1)
    return combined // counts if is_integer(x.dtype) else combined / counts.astype(x.dtype)


def _scatter(op: str, x: Any, dim: int, index: Any, source: Any, *how: Any, **named: Any) -> Any:
    if is_size(index.size, 0):
        return x
    x = jnp.atleast_1d(x)
    index = jnp.atleast_1d(checked(op, index, x.shape[dim]))
    places = [positions(index, axis) for axis in range(index.ndim)]
    places[dim] = index
    if source.ndim:
        source = source[tuple(slice(size) for size in index.shape)]
    return _write(x, tuple(places), source, *how, **named)


def _write_slices(
    op: str, x: Any, dim: int, index: Any, source: Any, *how: Any, **named: Any
) -> Any:
    x = jnp.atleast_1d(x)
    index = checked(op, index, x.shape[dim], from_end=op == "index_fill")
    return _write(x, along(x, dim, index.reshape(-1)), source, *how, **named)


def _index_add(x: Any, dim: int, index: Any, source: Any, alpha: Any = 1) -> Any:
    source = widened(source)
    return _write_slices("index_add", x, dim, index, source * cast(alpha, source.dtype), "add")


rules(
    {
        "scatter": partial(_scatter, "scatter"),
        "scatter_add": partial(_scatter, "scatter_add", reduce="add"),
        "scatter_reduce": partial(_scatter, "scatter_reduce"),
        "index_add.default": _index_add,
        "index_copy.default": partial(_write_slices, "index_copy"),
        "index_fill.int_Scalar index_fill.int_Tensor": partial(_write_slices, "index_fill"),
        "index_reduce": partial(_write_slices, "index_reduce"),
    },
    promoted=(3,),
    widens=False,
)


@rule("put", widens=False)
def _put(x: Any, index: Any, source: Any, accumulate: bool = False) -> Any:
    places = checked("put", index, x.size, from_end=True).reshape(-1)
    written = _write(x.reshape(-1), places, source.reshape(-1), "add" if accumulate else None)
    return written.reshape(x.shape)


def _ranks(mask: Any) -> Any:
    """For each true element, how many come before it."""
    return jnp.cumsum(mask.reshape(-1), dtype=jnp.int32) - 1


def _put_through_mask(x: Any, axis: int, mask: Any, values: Any, accumulate: bool) -> Any:
    """`mask` covers the axes of `x` from `axis`, for which `values` has one."""
    before, after = x.shape[:axis], x.shape[axis + mask.ndim :]
    rank = len(before) + 1 + len(after)
    values = values.reshape(((1,) * rank + values.shape)[-rank:])
    count = values.shape[axis]
    if not is_size(count, 1):
        selected = mask.sum()
        message = "index_put: the mask selects {} elements, but there are {} values"
        require(
            (selected == count) | (jnp.asarray(count) == 1), message, selected, jnp.asarray(count)
        )
        if is_size(count, 0):
            return x
        values = take(values, _ranks(mask), axis)
    flat = x.reshape(*before, math.prod(mask.shape), *after)
    mask = mask.reshape(-1, *[1] * len(after))
    return jnp.where(mask, flat + values if accumulate else values, flat).reshape(x.shape)


def _index_put(
    op: str | None, x: Any, indices: Sequence[Any], values: Any, accumulate: bool = False
) -> Any:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if not any(index.dtype in (bool, jnp.uint8) for _, index in given):
        places = subscript(op, x, indices)
        # PyTorch lets the values have further leading axes of size 1.
        while values.ndim and is_size(values.shape[0], 1):
            values = values[0]
        return _write(x, places, values, "add" if accumulate else None)
    if len(given) > 1:
        raise ValueError("a mask beside another tensor of indices has a size that depends on data")
    axis, mask = given[0]
    return _put_through_mask(x, axis, mask.astype(bool), values, accumulate)


rules(
    {
        "index_put": partial(_index_put, "index_put"),
        "_unsafe_index_put": partial(_index_put, None),
    },
    promoted=(2,),
    widens=False,
)


@rule("masked_scatter", widens=False)
def _masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    x, mask = jnp.broadcast_arrays(x, mask)
    selected = mask.sum()
    message = "masked_scatter: the mask selects {} elements, but there are {} values"
    require(selected <= source.size, message, selected, jnp.asarray(source.size))
    if is_size(source.size, 0):
        return x
    return jnp.where(mask, take(source.reshape(-1), _ranks(mask), 0).reshape(x.shape), x)


@rule("max_unpool2d.default max_unpool3d.default", widens=False)
def _max_unpool(x: Any, index: Any, sizes: Sequence[Any], *_: Any) -> Any:
    planes = x.shape[: -len(sizes)]
    empty = jnp.zeros((*planes, math.prod(sizes)), x.dtype)
    filled = _scatter("max_unpool", empty, -1, index.reshape(*planes, -1), x.reshape(*planes, -1))
    return filled.reshape(*planes, *sizes)
