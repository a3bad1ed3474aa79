"""Rules for the ops that read the elements which a tensor of indices names."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from hlostream.export._aten.axes import along, take, take_along
from hlostream.export._aten.checks import checked
from hlostream.export._aten.dtypes import cast, extreme, widened
from hlostream.export._aten.rules import Like, rule
from hlostream.export._require import require

_SUM, _MEAN, _MAX = range(3)


def subscript(op: str | None, x: Any, indices: Sequence[Any]) -> tuple[Any, ...]:
    """NumPy's index for PyTorch's. It is checked if there is an `op` to name."""
    entries = []
    for size, index in zip(x.shape, indices, strict=False):
        if index is None:
            index = slice(None)
        elif op is not None:
            index = checked(op, index, size, from_end=True)
        entries.append(index)
    return tuple(entries)


@rule("index", widens=False)
def _index(x: Any, indices: Sequence[Any]) -> Any:
    return x.at[subscript("index", x, indices)].get(mode="clip", wrap_negative_indices=False)


@rule("_unsafe_index.Tensor", widens=False)
def _index_in_range(x: Any, indices: Sequence[Any]) -> Any:
    return x[subscript(None, x, indices)]


@rule("index_select", widens=False)
def _index_select(x: Any, dim: int, index: Any) -> Any:
    x = jnp.atleast_1d(x)
    return take(x, checked("index_select", index, x.shape[dim]).reshape(-1), dim)


@rule("take.default", widens=False)
def _take(x: Any, index: Any) -> Any:
    return take(x.reshape(-1), checked("take", index, x.size, from_end=True), 0)


@rule("gather", widens=False)
def _gather(x: Any, dim: int, index: Any, sparse_grad: bool = False) -> Any:
    x = jnp.atleast_1d(x)
    index = jnp.atleast_1d(checked("gather", index, x.shape[dim]))
    # PyTorch's index may be smaller than the tensor on the other axes.
    for axis, size in enumerate(index.shape):
        if axis != dim % x.ndim and size != x.shape[axis]:
            x = x[along(x, axis, slice(size))]
    return take_along(x, index, dim)


@rule("embedding", widens=False)
def _embedding(table: Any, ids: Any, *_: Any) -> Any:
    return take(table, checked("embedding", ids, table.shape[0]), 0)


@rule("embedding_renorm")
def _embedding_renorm(table: Any, ids: Any, most: float, order: Any) -> Any:
    ids = checked("embedding", ids, table.shape[0], from_end=True).reshape(-1)
    rows = take(table, ids, 0)
    norms = jnp.linalg.vector_norm(rows, axis=1, keepdims=True, ord=order)
    return table.at[ids].set(jnp.where(norms > most, rows * (most / (norms + 1e-7)), rows))


@rule("_embedding_bag _embedding_bag_forward_only", widens=False)
def _embedding_bag(
    table: Any,
    ids: Any,
    offsets: Any,
    _scale_gradients: bool = False,
    mode: int = _SUM,
    _is_sparse: bool = False,
    weights: Any = None,
    has_last_offset: bool = False,
    padding_id: int = -1,
) -> Any:
    """The op's further results serve only to train."""
    rows = widened(take(table, checked("embedding_bag", ids, table.shape[0]), 0))
    if weights is not None:
        rows = rows * widened(weights)[:, None]
    ends = jnp.append(offsets[1:], cast(ids.shape[0], offsets.dtype))
    message = "embedding_bag: the offsets must rise from 0 to at most {}"
    require((offsets[:1] == 0) & (offsets <= ends), message, ends[-1])

    count = offsets.shape[0] - has_last_offset
    starts_here = jnp.zeros(ids.shape, jnp.int32).at[offsets].add(1, mode="drop")
    bags = jnp.where(ids == padding_id, count, jnp.cumsum(starts_here) - 1)
    sizes = jnp.zeros(count, rows.dtype).at[bags].add(1, mode="drop")[:, None]
    shape = (count, table.shape[1])
    if mode == _MAX:
        lowest = jnp.full(shape, extreme(rows.dtype, greatest=False))
        return [jnp.where(sizes > 0, lowest.at[bags].max(rows, mode="drop"), 0)]
    totals = jnp.zeros(shape, rows.dtype).at[bags].add(rows, mode="drop")
    return [totals / jnp.maximum(sizes, 1) if mode == _MEAN else totals]


@rule("one_hot.default", takes_like=True)
def _one_hot(ids: Any, count: Any = -1, *, like: Like) -> Any:
    count = like.shape[-1]
    return checked("one_hot", ids, count)[..., None] == jnp.arange(count, dtype=ids.dtype)


@rule("repeat_interleave.Tensor", takes_like=True)
def _repeat_interleave(repeats: Any, output_size: Any = None, *, like: Like) -> Any:
    (size,) = like.shape
    message = "repeat_interleave: the repeats must not be negative, and must add up to {}"
    require(jnp.all(repeats >= 0) & (repeats.sum() == size), message, jnp.asarray(size))
    return jnp.cumsum(jnp.zeros(size, repeats.dtype).at[jnp.cumsum(repeats)].add(1, mode="drop"))


@rule("nonzero_static", widens=False)
def _nonzero_static(x: Any, size: Any, fill_value: int = -1) -> Any:
    return jnp.stack(jnp.nonzero(x, size=size, fill_value=fill_value), -1)
