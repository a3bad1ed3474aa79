"""Rules for pooling."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlostream.export._aten.axes import aligned, is_size, per_axis, take, take_along
from hlostream.export._aten.dtypes import cast, extreme
from hlostream.export._aten.rules import rules


class _Windows:
    """The windows of a pooling op, over the last `rank` axes of a tensor."""

    def __init__(self, rank: int, size: Any, stride: Any, padding: Any, dilation: Any) -> None:
        self.rank = rank
        self.size = per_axis(size, rank)
        self.stride = per_axis(stride or size, rank)
        self.padding = per_axis(padding, rank)
        self.dilation = per_axis(dilation, rank)

    def overhang(self, x: Any, ceil_mode: bool) -> list[int]:
        """How far the last windows reach past the padding."""
        if not ceil_mode:
            return [0] * self.rank
        overhang = []
        for axis, length in enumerate(x.shape[-self.rank :]):
            span = self.dilation[axis] * (self.size[axis] - 1) + 1
            padded = length + 2 * self.padding[axis]
            extra = (span - padded) % self.stride[axis]
            starts_outside = padded + extra - span >= length + self.padding[axis]
            overhang.append(0 if starts_outside else extra)
        return overhang

    def reduce(self, x: Any, initial: Any, combine: Any, widths: Sequence[tuple[int, int]]) -> Any:
        ones = [1] * (jax.tree.leaves(x)[0].ndim - self.rank)
        return lax.reduce_window(
            x,
            initial,
            combine,
            ones + self.size,
            ones + self.stride,
            [(0, 0)] * len(ones) + list(widths),
            window_dilation=ones + self.dilation,
        )

    def widths(self, overhang: Sequence[int]) -> list[tuple[int, int]]:
        return [(width, width + more) for width, more in zip(self.padding, overhang, strict=True)]


def _with_places(x: Any, rank: int) -> tuple[Any, Any]:
    """`x`, and each element's position among those of its last `rank` axes."""
    plane = x.shape[-rank:]
    return x, jnp.broadcast_to(lax.iota(jnp.int32, math.prod(plane)).reshape(plane), x.shape)


def _nothing(dtype: Any) -> tuple[Any, Any]:
    """The element and place that lose to any other."""
    return extreme(dtype, greatest=False), extreme(jnp.int32, greatest=True)


def _greater(one: Any, other: Any) -> Any:
    """Of two elements with their places: the first of the greatest, or the last NaN.

    It keeps to `lax`: JAX cannot lower a call within a reduction if any size varies.
    """
    (x, i), (y, j) = one, other
    by_value = lax.select(lax.eq(x, y), lax.lt(i, j), lax.gt(x, y))
    as_nan = lax.bitwise_or(lax.eq(y, y), lax.gt(i, j))
    wins = lax.select(lax.ne(x, x), as_nan, by_value)
    return lax.select(wins, x, y), lax.select(wins, i, j)


def _max_pool(
    rank: int,
    x: Any,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    """The places have a reduction of their own, which is dropped if nothing uses them."""
    windows = _Windows(rank, size, stride, padding, dilation)
    widths = windows.widths(windows.overhang(x, ceil_mode))
    places = windows.reduce(_with_places(x, rank), _nothing(x.dtype), _greater, widths)[1]
    return windows.reduce(x, extreme(x.dtype, greatest=False), lax.max, widths), places


def _average_pool(
    rank: int,
    x: Any,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: Any = None,
) -> Any:
    windows = _Windows(rank, size, stride, padding, 1)
    overhang = windows.overhang(x, ceil_mode)
    zero = np.zeros((), x.dtype)
    totals = windows.reduce(x, zero, lax.add, windows.widths(overhang))
    if divisor is None:
        counted = jnp.pad(
            jnp.ones(x.shape[-rank:], x.dtype),
            windows.widths([0] * rank),
            constant_values=int(count_include_pad),
        )
        divisor = windows.reduce(counted, zero, lax.add, [(0, more) for more in overhang])
    return lax.div(totals, jnp.broadcast_to(cast(divisor, x.dtype), totals.shape))


def _adaptive_windows(x: Any, axis: int, count: Any, filler: Any) -> tuple[Any, Any]:
    """Splits an axis into `count` windows and their elements, and gives the windows' lengths.

    The shorter windows are completed with `filler`.
    """
    length = x.shape[axis]
    if is_size(length % count, 0):
        shape = (*x.shape[:axis], count, length // count, *x.shape[axis + 1 :])
        return x.reshape(shape), jnp.full(count, length // count)
    windows = jnp.arange(count)
    starts = windows * length // count
    lengths = ((windows + 1) * length + count - 1) // count - starts
    steps = jnp.arange(length // count + 2)
    elements = take(x, starts[:, None] + steps, axis)
    return jnp.where(aligned(steps < lengths[:, None], axis, elements), elements, filler), lengths


def _adaptive_average_pool(x: Any, counts: Sequence[Any]) -> Any:
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        elements, lengths = _adaptive_windows(x, axis, count, 0)
        x = elements.sum(axis + 1) / aligned(lengths.astype(x.dtype), axis, x)
    return x


def _adaptive_max_pool(x: Any, counts: Sequence[Any]) -> Any:
    best, nothing = _with_places(x, len(counts)), _nothing(x.dtype)
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        pairs = zip(best, nothing, strict=True)
        windows = tuple(_adaptive_windows(part, axis, count, filler)[0] for part, filler in pairs)
        best = windows[0].max(axis + 1), lax.reduce(windows, nothing, _greater, [axis + 1])[1]
    return best


def _fractional_max_pool(x: Any, sizes: Sequence[int], counts: Sequence[int], samples: Any) -> Any:
    """`samples` shifts the windows of each plane. In two dimensions, the last axis's is first."""
    rank = len(sizes)
    samples = samples.reshape(*x.shape[:-rank], *[1] * rank, rank)
    samples = samples[..., ::-1] if rank == 2 else samples
    best = _max_pool(rank, x, sizes, 1)
    for at, (size, count) in enumerate(zip(sizes, counts, strict=True)):
        axis = at - rank
        last = x.shape[axis] - size
        spacing = cast(last, samples.dtype) / max(count - 1, 1)
        windows = aligned(jnp.arange(count, dtype=samples.dtype), axis, x)
        shift = samples[..., at]
        starts = jnp.floor((windows + shift) * spacing) - jnp.floor(shift * spacing)
        starts = jnp.where(windows == count - 1, last, starts.astype(jnp.int32))
        best = [take_along(part, starts, axis) for part in best]
    return best


rules(
    {
        "avg_pool2d": partial(_average_pool, 2),
        "avg_pool3d": partial(_average_pool, 3),
        "_adaptive_avg_pool2d _adaptive_avg_pool3d": _adaptive_average_pool,
    }
)
rules(
    {
        "max_pool2d_with_indices": partial(_max_pool, 2),
        "max_pool3d_with_indices": partial(_max_pool, 3),
        "adaptive_max_pool2d adaptive_max_pool3d": _adaptive_max_pool,
        "fractional_max_pool2d fractional_max_pool3d": _fractional_max_pool,
    },
    widens=False,
)
