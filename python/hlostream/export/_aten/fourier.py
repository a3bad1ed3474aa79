"""Rules for the three transforms to which PyTorch reduces `torch.fft`."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from hlostream.export._aten.axes import positions
from hlostream.export._aten.rules import rule

# PyTorch's number for a normalisation, as NumPy names it for a forward and an inverse transform.
_FORWARD = ("backward", "ortho", "forward")
_INVERSE = ("forward", "ortho", "backward")
_MOST_AXES = 3


@rule("_fft_c2c")
def _complex(x: Any, dims: Sequence[int], normalisation: int, is_forward: bool) -> Any:
    transform, names = (jnp.fft.fftn, _FORWARD) if is_forward else (jnp.fft.ifftn, _INVERSE)
    for group in range(math.ceil(len(dims) / _MOST_AXES)):
        axes = tuple(dims[group * _MOST_AXES :][:_MOST_AXES])
        x = transform(x, axes=axes, norm=names[normalisation])
    return x


@rule("_fft_r2c")
def _from_real(x: Any, dims: Sequence[int], normalisation: int, is_one_sided: bool) -> Any:
    if is_one_sided:
        x, dims = jnp.fft.rfft(x, axis=dims[-1], norm=_FORWARD[normalisation]), dims[:-1]
    return _complex(x, dims, normalisation, True)


@rule("_fft_c2r")
def _to_real(x: Any, dims: Sequence[int], normalisation: int, length: Any) -> Any:
    x = _complex(x, dims[:-1], normalisation, False)
    # A real signal has no imaginary part at these frequencies, so any that is given is ignored.
    frequency = positions(x, dims[-1])
    x = jnp.where((frequency == 0) | (2 * frequency == length), x.real, x)
    return jnp.fft.irfft(x, length, dims[-1], norm=_INVERSE[normalisation])
