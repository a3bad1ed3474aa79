"""Rules for the Bessel and Airy functions: power series near 0, and integrals further out."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from hlostream.export._aten.rules import rule, rules

# With these, each function is right to about 12 digits in 64 bits.
_SERIES_END = 4.0
_SERIES_TERMS = 24
_LAGUERRE_NODES = 24
_TRAPEZOID_NODES = 128
_NEGLIGIBLE_EXPONENT = 40


def _series(x: Any, coefficients: list[float]) -> Any:
    total = jnp.zeros_like(x)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def _coefficients(order: float) -> list[float]:
    """Those of `J(x) / (x / 2) ** order`, as a series in `-x * x / 4`."""
    return [1 / (math.factorial(k) * math.gamma(k + order + 1)) for k in range(_SERIES_TERMS)]


def _hankel(order: float, x: Any) -> Any:
    """`J + iY` beyond the series, by Gauss-Laguerre quadrature of Hankel's integral."""
    power = order - 0.5
    k = np.arange(_LAGUERRE_NODES)
    jacobi = np.diag(2 * k + power + 1) + np.diag(np.sqrt(k[1:] * (k[1:] + power)), -1)
    nodes, vectors = np.linalg.eigh(jacobi)
    slopes = nodes.astype(x.dtype) / (2 * x[..., None])
    terms = lax.complex(jnp.ones_like(slopes), slopes) ** power
    integral = (terms * (vectors[0] ** 2).astype(x.dtype)).sum(-1)
    wave = lax.complex(jnp.cos(x), jnp.sin(x)) * complex(np.exp(-0.5j * np.pi * (order + 0.5)))
    return jnp.sqrt(2 / (math.pi * x)) * wave * integral


def _j(order: int, x: Any) -> Any:
    near = (x / 2) ** order * _series(-x * x / 4, _coefficients(order))
    far = jnp.sign(x) ** order * _hankel(order, jnp.abs(x)).real
    return jnp.where(jnp.abs(x) < _SERIES_END, near, far)


def _y(order: int, x: Any) -> Any:
    def digamma(n: int) -> float:
        return sum(1 / k for k in range(1, n)) - float(np.euler_gamma)

    coefficients = [
        coefficient * (digamma(k + 1) + digamma(k + order + 1))
        for k, coefficient in enumerate(_coefficients(order))
    ]
    near = 2 * jnp.log(x / 2) * _j(order, x) - (x / 2) ** order * _series(-x * x / 4, coefficients)
    near = near - 2 / x if order else near
    value = jnp.where(x < _SERIES_END, near / math.pi, _hankel(order, x).imag)
    return jnp.where(x == 0, -jnp.inf, value)


def _scaled_k(order: float, x: Any) -> Any:
    """The integral of `exp(x - x cosh t) cosh(order t)`, by the trapezoid rule."""
    step = 2 * jnp.asinh(jnp.sqrt(_NEGLIGIBLE_EXPONENT / 2 / x)) / _TRAPEZOID_NODES
    t = step[..., None] * jnp.arange(1, _TRAPEZOID_NODES + 1, dtype=x.dtype)
    terms = jnp.exp(-2 * x[..., None] * jnp.sinh(t / 2) ** 2) * jnp.cosh(order * t)
    value = step * (0.5 + terms.sum(-1))
    return jnp.where(x == 0, jnp.inf, jnp.where(x == jnp.inf, 0, value))


def _k(order: float, x: Any) -> Any:
    return _scaled_k(order, x) * jnp.exp(-x)


def _unscaled_i(scaled: Callable[..., Any], x: Any) -> Any:
    root = jnp.exp(jnp.abs(x) / 2)
    return scaled(x) * root * root


@rule("special_airy_ai", promoted=(0,))
def _airy(x: Any) -> Any:
    size = jnp.abs(x)
    zeta = 2 / 3 * size * jnp.sqrt(size)
    even, odd = (_series(x**3 / 9, _coefficients(order)) for order in (-1 / 3, 1 / 3))
    near = even / 3 ** (2 / 3) - x * odd / 3 ** (4 / 3)
    falling = _k(1 / 3, zeta) / math.pi
    waving = (_hankel(1 / 3, zeta) * complex(np.exp(1j * np.pi / 6))).real
    far = jnp.sqrt(size / 3) * jnp.where(x > 0, falling, waving)
    return jnp.where((x < 1) & (zeta < _SERIES_END), near, far)


@rule("special_spherical_bessel_j0", promoted=(0,))
def _spherical_j0(x: Any) -> Any:
    return jnp.where(x == 0, 1, jnp.where(jnp.isinf(x), 0, jnp.sin(x) / x))


rules(
    {
        "special_i0e": lax.bessel_i0e,
        "special_i1e": lax.bessel_i1e,
        "i0 special_modified_bessel_i0": partial(_unscaled_i, lax.bessel_i0e),
        "special_i1 special_modified_bessel_i1": partial(_unscaled_i, lax.bessel_i1e),
        "special_bessel_j0": partial(_j, 0),
        "special_bessel_j1": partial(_j, 1),
        "special_bessel_y0": partial(_y, 0),
        "special_bessel_y1": partial(_y, 1),
        "special_modified_bessel_k0": partial(_k, 0),
        "special_modified_bessel_k1": partial(_k, 1),
        "special_scaled_modified_bessel_k0": partial(_scaled_k, 0),
        "special_scaled_modified_bessel_k1": partial(_scaled_k, 1),
    },
    promoted=(0,),
)
