"""The rule for `grid_sample`, in two and three dimensions."""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp

from hlostream.export._aten.axes import take
from hlostream.export._aten.dtypes import cast, widened
from hlostream.export._aten.resizing import cubic, triangle
from hlostream.export._aten.rules import rule

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


def _brought_inside(place: Any, length: Any, padding: int, corners: bool) -> Any:
    if padding == _ZEROS:
        return place
    if padding == _REFLECTION:
        low, span = (0, length - 1) if corners else (-0.5, length)
        folded = jnp.abs(place - low) % (2 * span)
        place = jnp.where(span > 0, low + jnp.minimum(folded, 2 * span - folded), 0)
    return jnp.clip(place, 0, length - 1)


def _taps(coordinate: Any, size: Any, mode: int, padding: int, corners: bool) -> list[Any]:
    """For one axis: each neighbour's position, its weight, and whether it is inside.

    PyTorch finds the place in the coordinates' own type, however narrow.
    """
    length = cast(size, coordinate.dtype)
    place = (coordinate + 1) / 2 * (length - 1) if corners else ((coordinate + 1) * length - 1) / 2
    if mode == _CUBIC:
        place, length = widened(place), widened(length)
        near = [jnp.floor(place) + step for step in range(-1, 3)]
        taps = [(_brought_inside(at, length, padding, corners), cubic(at - place)) for at in near]
    else:
        place = widened(_brought_inside(place, length, padding, corners))
        near = [jnp.floor(place) + step for step in range(2)]
        taps = [(at, triangle(at - place)) for at in near]
        if mode == _NEAREST:
            taps = [(jnp.round(place), jnp.ones_like(place))]
    return [
        (at.astype(jnp.int32), weight, (at >= 0) & (at < cast(size, at.dtype)))
        for at, weight in taps
    ]


@rule("grid_sampler_2d.default grid_sampler_3d.default", widens=False)
def _grid_sample(x: Any, grid: Any, mode: int, padding: int, corners: bool) -> Any:
    """The coordinates of a point in `grid` start with the last axis's."""
    sizes = x.shape[2:]
    planes = x.reshape(*x.shape[:2], math.prod(sizes))
    taps = [
        _taps(grid[..., -1 - at], size, mode, padding, corners) for at, size in enumerate(sizes)
    ]
    terms = []
    for corner in itertools.product(*taps):
        place, weight, is_inside = corner[0]
        for size, (at, share, is_within) in zip(sizes[1:], corner[1:], strict=True):
            place, weight, is_inside = place * size + at, weight * share, is_inside & is_within
        elements = jax.vmap(lambda image, at: take(image, at, 1))(planes, place)
        terms.append(jnp.where(is_inside[:, None], elements, 0) * weight[:, None])
    return sum(terms[1:], terms[0])
