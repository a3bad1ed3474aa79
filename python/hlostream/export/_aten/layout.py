"""Rules for the ops that make tensors, rearrange them and index them."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from hlostream.export._aten.rules import Rule, rules

# PyTorch writes "to the end" as the largest 64-bit integer.
_FAR = 2**62


def _is(size: Any, number: int) -> bool:
    """Whether a size, which may be symbolic, is known to be `number`."""
    return isinstance(size, int) and size == number


def _along(x: Any, dim: int, entry: Any) -> Any:
    """The index that has `entry` for one axis."""
    return (slice(None),) * (dim % x.ndim) + (entry,)


def _range(start: Any, end: Any, step: Any) -> slice:
    is_open = isinstance(end, int) and end >= _FAR
    return slice(start, None if is_open else end, step)


def _slice(
    x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1, *, shape: Any
) -> Any:
    if isinstance(start, jax.Array) and step == 1:
        return lax.dynamic_slice_in_dim(x, start, shape[dim], dim % x.ndim)
    return x[_along(x, dim, _range(start, end, step))]


def _slice_scatter(
    x: Any, source: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Any:
    return x.at[_along(x, dim, _range(start, end, step))].set(source)


def _expand(x: Any, size: Sequence[Any]) -> Any:
    own = (1,) * (len(size) - x.ndim) + x.shape
    pairs = zip(own, size, strict=True)
    return jnp.broadcast_to(x, [old if _is(new, -1) else new for old, new in pairs])


def _squeeze(x: Any, dim: Any = None) -> Any:
    if x.ndim == 0:
        return x
    axes = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    return jnp.squeeze(x, [axis for axis in axes if _is(x.shape[axis], 1)])


def _concatenate(tensors: Sequence[Any], dim: int = 0) -> Any:
    # PyTorch lets an empty vector stand beside tensors of any rank.
    return jnp.concatenate([x for x in tensors if x.shape != (0,)] or tensors, dim)


def _split(x: Any, sizes: Sequence[Any], dim: int = 0) -> Any:
    return lax.split(x, list(sizes), dim % x.ndim)


def _pad(x: Any, pad: Sequence[Any], value: Any = 0) -> Any:
    """`pad` has a pair for each axis, from the last."""
    pairs = [(pad[at], pad[at + 1], 0) for at in range(0, len(pad), 2)]
    widths = [(0, 0, 0)] * (x.ndim - len(pairs)) + pairs[::-1]
    return lax.pad(x, jnp.asarray(value).astype(x.dtype), widths)


def _index(indices: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _index_put(x: Any, indices: Sequence[Any], values: Any, accumulate: bool = False) -> Any:
    if len(indices) == 1 and indices[0].dtype == bool and values.size == 1:
        mask = jnp.expand_dims(indices[0], range(indices[0].ndim, x.ndim))
        return jnp.where(mask, x + values.reshape(()) if accumulate else values.reshape(()), x)
    place = x.at[_index(indices)]
    return place.add(values) if accumulate else place.set(values)


def _gather(x: Any, dim: int, index: Any, sparse_grad: bool = False) -> Any:
    """PyTorch's index may be smaller than the tensor on the other axes."""
    for axis, size in enumerate(index.shape):
        if axis != dim % x.ndim and size != x.shape[axis]:
            x = x[_along(x, axis, slice(size))]
    return jnp.take_along_axis(x, index, dim, mode="clip")


def _scatter(x: Any, dim: int, index: Any, source: Any, reduce: str = "set") -> Any:
    places = [lax.broadcasted_iota(jnp.int32, index.shape, axis) for axis in range(index.ndim)]
    places[dim] = index
    if source.ndim:
        source = source[tuple(slice(size) for size in index.shape)]
    return getattr(x.at[tuple(places)], reduce)(source)


def _arange(start: Any, end: Any, step: Any = 1, *, shape: Any) -> Any:
    if isinstance(start, jax.Array):
        return start + jnp.arange(shape[0]) * step
    return jnp.arange(start, end, step)


def _write_rows(cache: Any, rows: Any, start: Any) -> Any:
    axis = cache.ndim - 2
    return lax.dynamic_update_slice_in_dim(cache, rows, start, axis, allow_negative_indices=False)


RULES = {
    **rules(
        **dict.fromkeys(("alias", "clone", "detach", "lift_fresh_copy", "_to_copy"), lambda x: x)
    ),
    **rules(
        sym_size=lambda x, dim: x.shape[dim],
        sym_numel=lambda x: x.size,
        _unsafe_view=jnp.reshape,
        permute=jnp.transpose,
        unsqueeze=jnp.expand_dims,
        squeeze=_squeeze,
        expand=_expand,
        repeat=jnp.tile,
        flip=jnp.flip,
        diagonal=jnp.diagonal,
        cat=_concatenate,
        split_with_sizes=_split,
        constant_pad_nd=_pad,
        _local_scalar_dense=lambda x: x.reshape(()),
        select=lambda x, dim, index: x[_along(x, dim, index)],
        index=lambda x, indices: x[_index(indices)],
        _unsafe_index=lambda x, indices: x[_index(indices)],
        index_select=lambda x, dim, index: jnp.take(x, index.reshape(-1), dim, mode="clip"),
        embedding=lambda table, ids, *_: jnp.take(table, ids, 0, mode="clip"),
        gather=_gather,
        empty=jnp.zeros,
        empty_strided=lambda size, stride: jnp.zeros(size),
        empty_permuted=lambda size, order: jnp.zeros(size),
    ),
    **rules(
        (1,),
        full=jnp.full,
        full_like=lambda x, value: jnp.full(x.shape, value),
        fill=lambda x, value: jnp.full(x.shape, value),
        copy=lambda x, source: jnp.broadcast_to(source, x.shape),
        slice_scatter=_slice_scatter,
        select_scatter=lambda x, source, dim, index: x.at[_along(x, dim, index)].set(source),
    ),
    "view.default": Rule(jnp.reshape),
    "scalar_tensor": Rule(jnp.asarray, (0,)),
    "arange.start_step": Rule(_arange, takes_shape=True),
    "slice.Tensor": Rule(_slice, takes_shape=True),
    "index_put": Rule(_index_put, (2,)),
    "scatter": Rule(_scatter, (3,)),
    "scatter_add": Rule(lambda x, dim, index, source: _scatter(x, dim, index, source, "add")),
    "hlostream.write_rows": Rule(_write_rows),
}
