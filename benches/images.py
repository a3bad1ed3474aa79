"""Programs on bytes, and on rows of three colours."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from inputs import Program, integers, uniform
from jax import Array


def photo() -> Any:
    return integers(256, 720, 1280, 3).astype(np.uint8)


def blend() -> Program:
    """Two photos, mixed by a third plane of bytes."""

    def mix(a: Array, b: Array, alpha: Array) -> Array:
        share = alpha.astype(jnp.uint16)[..., None]
        return ((a * share + b * (255 - share)) >> 8).astype(jnp.uint8)

    return mix, [photo(), photo(), photo()[..., 0]]


def frame_difference() -> Program:
    """Where two frames differ by much."""

    def moved(a: Array, b: Array) -> Array:
        distance = jnp.maximum(a, b) - jnp.minimum(a, b)
        return jnp.where(distance > 40, (a >> 1) + (b >> 1), 0)

    return moved, [photo(), photo()]


def mirror() -> Program:
    """A photo, from right to left."""
    return lambda x: x[:, ::-1], [photo()]


def swap_channels() -> Program:
    """From blue, green and red to red, green and blue."""
    return lambda x: x[..., ::-1], [photo()]


def grey() -> Program:
    """Which pixels are bright."""
    shares = np.array([0.299, 0.587, 0.114], np.float32)
    return lambda x: (x * shares).sum(-1) > 128.0001, [photo()]


def to_planes() -> Program:
    """A photo as a network takes it: scaled, with a plane for each colour."""
    return lambda x, mean: (x / 255 - mean).transpose(2, 0, 1), [photo(), uniform(3)]


def from_planes() -> Program:
    """A network's planes as a photo."""

    def pixels(x: Array) -> Array:
        return jnp.clip(x * 255, 0, 255).astype(jnp.uint8).transpose(1, 2, 0)

    return pixels, [uniform(3, 720, 1280)]


def vignette() -> Program:
    """Each pixel times a number of its own."""
    return lambda x, light: x * light[..., None], [uniform(360, 640, 3), uniform(360, 640)]


def dilate() -> Program:
    """The greatest of each byte and its four neighbours."""

    def grow(x: Array) -> Array:
        across = jnp.maximum(x[1:-1, :-2], x[1:-1, 2:])
        down = jnp.maximum(x[:-2, 1:-1], x[2:, 1:-1])
        return jnp.maximum(jnp.maximum(across, down), x[1:-1, 1:-1])

    return grow, [photo()]


PROGRAMS = [
    blend,
    frame_difference,
    mirror,
    swap_channels,
    grey,
    to_planes,
    from_planes,
    vignette,
    dilate,
]
