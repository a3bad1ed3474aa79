"""Rules for `interpolate`, which resizes one axis after another. Any size may be symbolic."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from hlostream.export._aten.axes import aligned, take
from hlostream.export._aten.dtypes import cast, is_float
from hlostream.export._aten.rules import Like, rule

# PyTorch has a kernel of its own for nearest neighbours, up to this height plus width.
_SMALL_IMAGE = 128


def triangle(distance: Any) -> Any:
    return jnp.maximum(1 - jnp.abs(distance), 0)


def cubic(distance: Any, slope: float = -0.75) -> Any:
    """Keys's filter, which has `slope` at a distance of 1."""
    d = jnp.abs(distance)
    near = ((slope + 2) * d - (slope + 3)) * d * d + 1
    far = (((d - 5) * d + 8) * d - 4) * slope
    return jnp.where(d < 1, near, jnp.where(d < 2, far, 0))


def _lanczos(distance: Any) -> Any:
    return jnp.where(jnp.abs(distance) < 3, jnp.sinc(distance) * jnp.sinc(distance / 3), 0)


@dataclass(frozen=True)
class _Axis:
    """An axis that goes from `length` to `size`."""

    at: int
    length: Any
    size: Any
    factor: float | None
    aligns_corners: bool
    dtype: Any
    """That of its coordinates."""

    def step(self) -> Any:
        """The distance in the input between neighbours in the result."""
        length, size = cast(self.length, self.dtype), cast(self.size, self.dtype)
        if self.aligns_corners:
            return jnp.where(size > 1, (length - 1) / (size - 1), 0)
        return cast(1 / self.factor, self.dtype) if self.factor else length / size

    def outputs(self) -> Any:
        return jnp.arange(self.size, dtype=self.dtype)

    def centres(self) -> Any:
        """Where in the input each element of the result lies."""
        if self.aligns_corners:
            return self.step() * self.outputs()
        return self.step() * (self.outputs() + 0.5) - 0.5

    def is_scaled_by(self, times: int) -> Any:
        return jnp.asarray(self.size) == jnp.asarray(self.length * times)


def _nearest(x: Any, axis: _Axis, *, shift: float, is_small: Any) -> Any:
    if axis.factor in (None, 2) and axis.size == 2 * axis.length:
        return jnp.repeat(x, 2, axis.at)
    source = jnp.floor((axis.outputs() + shift) * axis.step())
    for times in (1, 2):
        source = jnp.where(is_small & axis.is_scaled_by(times), axis.outputs() // times, source)
    return take(x, source.astype(jnp.int32), axis.at)


def _weighted_bytes(x: Any, at: int, taps: Any, weights: Any) -> Any:
    """PyTorch resizes bytes with weights of 15 bits, and rounds after each axis."""
    bits = jnp.minimum(jnp.ceil(jnp.log2((2**15 - 0.5) / weights.max())) - 1, 22).astype(jnp.int32)
    whole = jnp.trunc(weights * (1 << bits) + jnp.copysign(0.5, weights)).astype(jnp.int32)
    elements = take(x, taps, at).astype(jnp.int32)
    totals = (elements * aligned(whole, at, elements)).sum(at + 1, jnp.int32)
    return jnp.clip((totals + (1 << (bits - 1))) >> bits, 0, 255).astype(x.dtype)


def _interpolate(x: Any, axis: _Axis, *, weigh: Callable[..., Any], reach: int) -> Any:
    """Weighs `reach` neighbours on each side. Beyond the ends, the elements there repeat."""
    centres = axis.centres()
    if reach == 1 or not is_float(x.dtype):
        centres = jnp.where(axis.is_scaled_by(1), axis.outputs(), centres)
    if reach == 1:
        centres = jnp.maximum(centres, 0)
    taps = jnp.floor(centres)[:, None] + jnp.arange(1 - reach, 1 + reach, dtype=axis.dtype)
    weights = weigh(taps - centres[:, None])
    taps = taps.astype(jnp.int32)
    if not is_float(x.dtype):
        return _weighted_bytes(x, axis.at, taps, weights)
    terms = [
        take(x, taps[:, tap], axis.at) * aligned(weights[:, tap], axis.at, x)
        for tap in range(2 * reach)
    ]
    return sum(terms[1:], terms[0])


def _antialias(x: Any, axis: _Axis, *, weigh: Callable[..., Any], reach: int) -> Any:
    """Stretches the filter as much as the axis shrinks, and leaves out what is beyond the ends."""
    stretch = jnp.maximum(axis.step(), 1)
    centres = axis.step() * (axis.outputs()[:, None] + 0.5)
    most_stretch = axis.length // jax.core.max_dim(axis.size - axis.aligns_corners, 1) + 1
    first = jnp.maximum(jnp.floor(centres - reach * stretch + 0.5), 0)
    end = jnp.minimum(jnp.floor(centres + reach * stretch + 0.5), cast(axis.length, axis.dtype))
    taps = first + jnp.arange(2 * reach * most_stretch + 1, dtype=axis.dtype)
    is_inside = taps < end
    weights = jnp.where(is_inside, weigh((taps - centres + 0.5) / stretch), 0)
    weights = weights / weights.sum(1, keepdims=True)
    taps = taps.astype(jnp.int32)
    if is_float(x.dtype):
        elements = take(x, taps, axis.at)
        terms = elements * aligned(weights, axis.at, elements)
        resized = jnp.where(aligned(is_inside, axis.at, terms), terms, 0).sum(axis.at + 1)
    else:
        resized = _weighted_bytes(x, axis.at, taps, weights)
    unchanged = take(x, axis.outputs().astype(jnp.int32), axis.at)
    return jnp.where(axis.is_scaled_by(1), unchanged, resized)


def _axes(x: Any, sizes: Any, corners: bool, given: Sequence[Any], dtype: Any) -> list[_Axis]:
    """From the last. `given` is a list of factors, or a factor for each of the first axes."""
    lengths = x.shape[2:]
    factors = given[0] if given and isinstance(given[0], list | tuple) else given
    factors = [*factors, *[None] * len(lengths)]
    return [
        _Axis(2 + at, lengths[at], sizes[at], factors[at], corners, dtype)
        for at in reversed(range(len(lengths)))
    ]


def _resize_by_neighbours(shift: float, x: Any, _sizes: Any, *factors: Any, like: Like) -> Any:
    axes = _axes(x, like.shape[2:], False, factors, jnp.float32)
    is_plain_image = len(axes) == 2 and not shift
    is_small = is_plain_image and jnp.asarray(axes[0].size + axes[1].size) <= _SMALL_IMAGE
    for axis in axes:
        x = _nearest(x, axis, shift=shift, is_small=is_small)
    return x


def _resize(
    along: Callable[..., Any], x: Any, _sizes: Any, corners: bool, *factors: Any, like: Like
) -> Any:
    dtype = x.dtype if is_float(x.dtype) else jnp.result_type(float)
    for axis in _axes(x, like.shape[2:], corners, factors, dtype):
        x = along(x, axis)
    return x


def _overloads(names: str) -> str:
    return " ".join(f"{name}.vec {name}.default" for name in names.split())


for _names, _shift in {
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d": 0.0,
    "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d": 0.5,
}.items():
    rule(_overloads(_names), widens=False, takes_like=True)(partial(_resize_by_neighbours, _shift))

for _names, _along in {
    "upsample_linear1d upsample_bilinear2d upsample_trilinear3d": partial(
        _interpolate, weigh=triangle, reach=1
    ),
    "upsample_bicubic2d": partial(_interpolate, weigh=cubic, reach=2),
    "_upsample_bilinear2d_aa": partial(_antialias, weigh=triangle, reach=1),
    "_upsample_bicubic2d_aa": partial(_antialias, weigh=partial(cubic, slope=-0.5), reach=2),
    "_upsample_lanczos2d_aa": partial(_antialias, weigh=_lanczos, reach=3),
}.items():
    rule(_overloads(_names), takes_like=True)(partial(_resize, _along))
