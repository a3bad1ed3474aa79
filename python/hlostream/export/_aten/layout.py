"""Rules for the ops that make tensors and rearrange them."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlostream.export._aten.axes import along, is_size, take
from hlostream.export._aten.checks import checked
from hlostream.export._aten.dtypes import cast, is_integer, wide
from hlostream.export._aten.rules import Like, rule, rules

# PyTorch writes "to the end" as the largest 64-bit integer.
_FAR = 2**62


def _range(start: Any, end: Any, step: Any) -> slice:
    is_open = isinstance(end, int) and end >= _FAR
    return slice(start, None if is_open else end, step)


@rule("slice.Tensor slice_copy.Tensor", widens=False, takes_like=True)
def _slice(
    x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1, *, like: Like
) -> Any:
    if isinstance(start, jax.Array) and step == 1:
        return lax.dynamic_slice_in_dim(x, start, like.shape[dim], dim % x.ndim)
    return x[along(x, dim, _range(start, end, step))]


@rule("slice_scatter", promoted=(1,), widens=False)
def _slice_scatter(
    x: Any, source: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Any:
    return x.at[along(x, dim, _range(start, end, step))].set(source)


def _selection(x: Any, dim: int, index: Any) -> Any:
    if isinstance(index, jax.Array):
        index = checked("select", index, x.shape[dim], from_end=True)
    return along(x, dim, index)


@rule("select select_copy", widens=False)
def _select(x: Any, dim: int, index: Any) -> Any:
    return x[_selection(x, dim, index)]


@rule("select_scatter", promoted=(1,), widens=False)
def _select_scatter(x: Any, source: Any, dim: int, index: Any) -> Any:
    return x.at[_selection(x, dim, index)].set(source)


@rule("expand", widens=False)
def _expand(x: Any, size: Sequence[Any]) -> Any:
    own = (1,) * (len(size) - x.ndim) + x.shape
    pairs = zip(own, size, strict=True)
    return jnp.broadcast_to(x, [old if is_size(new, -1) else new for old, new in pairs])


@rule("squeeze", widens=False)
def _squeeze(x: Any, dim: Any = None) -> Any:
    if x.ndim == 0:
        return x
    axes = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    return jnp.squeeze(x, [axis for axis in axes if is_size(x.shape[axis], 1)])


@rule("cat", widens=False, takes_like=True)
def _concatenate(tensors: Sequence[Any], dim: int = 0, *, like: Like) -> Any:
    # PyTorch lets an empty vector stand beside tensors of any rank.
    return jnp.concatenate([cast(x, like.dtype) for x in tensors if x.shape != (0,)], dim)


@rule("constant_pad_nd", widens=False)
def _pad(x: Any, pad: Sequence[Any], value: Any = 0) -> Any:
    """`pad` has a pair for each axis, from the last."""
    pairs = [(pad[at], pad[at + 1], 0) for at in range(0, len(pad), 2)]
    widths = [(0, 0, 0)] * (x.ndim - len(pairs)) + pairs[::-1]
    return lax.pad(x, cast(value, x.dtype), widths)


@rule("unfold.default", widens=False)
def _unfold(x: Any, dim: int, size: Any, step: Any) -> Any:
    if x.ndim == 0:
        return x[None]
    starts = jnp.arange((x.shape[dim] - size) // step + 1, dtype=jnp.int32) * step
    windows = take(x, starts[:, None] + jnp.arange(size, dtype=jnp.int32), dim)
    return jnp.moveaxis(windows, dim % x.ndim + 1, -1)


@rule("diagonal_scatter.default", promoted=(1,), widens=False)
def _diagonal_scatter(x: Any, source: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    steps = jnp.arange(source.shape[-1], dtype=jnp.int32)
    matrices = jnp.moveaxis(x, (dim1, dim2), (-2, -1))
    matrices = matrices.at[..., steps + max(-offset, 0), steps + max(offset, 0)].set(source)
    return jnp.moveaxis(matrices, (-2, -1), (dim1, dim2))


@rule("arange.start_step", takes_like=True)
def _arange(start: Any, end: Any, step: Any = 1, *, like: Like) -> Any:
    given = (start, end, step)
    if any(isinstance(number, float | jax.Array) for number in given):
        if all(isinstance(number, int | float) for number in given):
            # PyTorch works these out in 64 bits, and rounds once.
            return (start + step * np.arange(like.shape[0])).astype(like.dtype)
        count = like.shape[0]
    else:
        count = jax.core.max_dim(-((start - end) // step), 0)
    are_whole = not any(isinstance(number, float) for number in given)
    dtype = jnp.result_type(int) if are_whole and not is_integer(like.dtype) else wide(like.dtype)
    steps = lax.iota(dtype, count)
    steps = steps if is_size(step, 1) else steps * cast(step, dtype)
    return steps if is_size(start, 0) else steps + cast(start, dtype)


@rule("empty empty_strided empty_permuted", takes_like=True)
def _empty(size: Sequence[Any], *_order: Any, like: Like) -> Any:
    return jnp.zeros(size, like.dtype)


@rule("view.dtype", widens=False, takes_like=True)
def _reinterpret(x: Any, *, like: Like) -> Any:
    viewed = x.view(like.dtype)
    if viewed.shape != like.shape:
        raise ValueError("viewing the bits of a 64-bit type needs an export with 64-bit types")
    return viewed


@rule("hlostream.write_rows", widens=False)
def _write_rows(cache: Any, rows: Any, start: Any) -> Any:
    axis = cache.ndim - 2
    return lax.dynamic_update_slice_in_dim(cache, rows, start, axis, allow_negative_indices=False)


rules(
    {
        "alias clone detach detach_copy lift_fresh_copy _to_copy": lambda x: x,
        "view.default _unsafe_view": jnp.reshape,
        "permute": jnp.transpose,
        "unsqueeze": jnp.expand_dims,
        "repeat": jnp.tile,
        "flip": lambda x, dims: jnp.flip(jnp.atleast_1d(x), tuple(dims)),
        "diagonal": jnp.diagonal,
        "split_with_sizes": lambda x, sizes, dim=0: lax.split(x, list(sizes), dim % x.ndim),
        "_local_scalar_dense": lambda x: x.reshape(()),
        "prims.convert_element_type": lambda x: x,
        "prims.broadcast_in_dim": lax.broadcast_in_dim,
    },
    widens=False,
)
rules(
    {
        "full": jnp.full,
        "full_like fill": lambda x, value: jnp.full(x.shape, value),
        "copy": lambda x, source: jnp.broadcast_to(source, x.shape),
    },
    promoted=(1,),
    widens=False,
)
rule("scalar_tensor", promoted=(0,), widens=False)(jnp.asarray)
