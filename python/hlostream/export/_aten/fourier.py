"""Rules for the three transforms to which PyTorch reduces `torch.fft`, and for windows."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import torch

from hlostream.export._aten.axes import positions
from hlostream.export._aten.dtypes import cast, wide
from hlostream.export._aten.rules import Like, rule

# PyTorch's number for a normalisation, as NumPy names it for a forward and an inverse transform.
_FORWARD = ("backward", "ortho", "forward")
_INVERSE = ("forward", "ortho", "backward")
_MOST_AXES = 3


def _check_fixed(*lengths: Any) -> None:
    if not all(isinstance(length, int) for length in lengths):
        raise ValueError("the length of an FFT cannot vary, though the other sizes can")


@rule("_fft_c2c")
def _complex(x: Any, dims: Sequence[int], normalisation: int, is_forward: bool) -> Any:
    _check_fixed(*(x.shape[dim] for dim in dims))
    transform, names = (jnp.fft.fftn, _FORWARD) if is_forward else (jnp.fft.ifftn, _INVERSE)
    for group in range(math.ceil(len(dims) / _MOST_AXES)):
        axes = tuple(dims[group * _MOST_AXES :][:_MOST_AXES])
        x = transform(x, axes=axes, norm=names[normalisation])
    return x


@rule("_fft_r2c")
def _from_real(x: Any, dims: Sequence[int], normalisation: int, is_one_sided: bool) -> Any:
    if is_one_sided:
        _check_fixed(x.shape[dims[-1]])
        x, dims = jnp.fft.rfft(x, axis=dims[-1], norm=_FORWARD[normalisation]), dims[:-1]
    return _complex(x, dims, normalisation, True)


@rule("_fft_c2r")
def _to_real(x: Any, dims: Sequence[int], normalisation: int, length: Any) -> Any:
    _check_fixed(length)
    x = _complex(x, dims[:-1], normalisation, False)
    # A real signal has no imaginary part at these frequencies, so any that is given is ignored.
    frequency = positions(x, dims[-1])
    x = jnp.where((frequency == 0) | (2 * frequency == length), x.real, x)
    return jnp.fft.irfft(x, length, dims[-1], norm=_INVERSE[normalisation])


@rule("fft_rfftfreq", takes_like=True)
def _positive_frequencies(length: Any, spacing: float = 1.0, *, like: Like) -> Any:
    dtype = wide(like.dtype)
    return jnp.arange(like.shape[0], dtype=dtype) / (cast(length, dtype) * spacing)


@rule("fft_fftfreq", takes_like=True)
def _frequencies(length: Any, spacing: float = 1.0, *, like: Like) -> Any:
    dtype = wide(like.dtype)
    steps = (jnp.arange(length) + length // 2) % length - length // 2
    return steps.astype(dtype) / (cast(length, dtype) * spacing)


def _window(name: str, *args: Any, like: Like) -> Any:
    """Its length is fixed, so PyTorch can make it."""
    return getattr(torch, name)(*args, dtype=torch.float64).numpy().astype(like.dtype)


for _name in ("bartlett_window", "blackman_window", "hamming_window", "kaiser_window"):
    rule(_name, takes_like=True)(partial(_window, _name))
