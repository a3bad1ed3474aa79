"""Rules for the gamma and error functions, and for orthogonal polynomials."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.scipy import special

from hlostream.export._aten.rules import rule, rules

# From here on a continued fraction gives `erfcx` to the last bit, with this many terms.
_FRACTION_START = 3
_FRACTION_TERMS = 40


@rule("digamma", promoted=(0,))
def _digamma(x: Any) -> Any:
    return jnp.where(x == 0, jnp.copysign(jnp.inf, -x), lax.digamma(x))


@rule("polygamma", promoted=(1,))
def _polygamma(order: int, x: Any) -> Any:
    if order == 0:
        return _digamma(x)
    return (-1) ** (order + 1) * float(math.factorial(order)) * _zeta(order + 1.0, x)


@rule("special_zeta", promoted=(0, 1))
def _zeta(x: Any, q: Any) -> Any:
    x, q = jnp.broadcast_arrays(jnp.asarray(x, q.dtype), q)
    fraction = q - jnp.floor(q)
    # The terms with a negative base are a difference of two series of their own.
    negative = (-1) ** x * (lax.zeta(x, 1 - fraction) - lax.zeta(x, 1 - q))
    value = lax.zeta(x, jnp.where(q < 0, fraction, q)) + jnp.where(q < 0, negative, 0)
    is_pole = (x == 1) | ((x > 1) & (q <= 0) & (fraction == 0))
    return jnp.where(is_pole, jnp.inf, value)


@rule("special_erfcx", promoted=(0,))
def _erfcx(x: Any) -> Any:
    fraction = x
    for term in range(_FRACTION_TERMS, 0, -1):
        fraction = x + term / 2 / fraction
    near = jnp.exp(x * x) * lax.erfc(x)
    return jnp.where(x < _FRACTION_START, near, 1 / (math.sqrt(math.pi) * fraction))


@rule("special_log_ndtr.default", promoted=(0,))
def _log_ndtr(x: Any) -> Any:
    t = x * math.sqrt(0.5)
    return jnp.where(x < -1, jnp.log(_erfcx(-t) / 2) - t * t, jnp.log1p(-lax.erfc(t) / 2))


def _polynomial(first: Callable[..., Any], following: Callable[..., Any]) -> Callable[..., Any]:
    """`first(x)` is the one of degree 1, and `following(x, k, p[k], p[k - 1])` is `p[k + 1]`."""

    def evaluate(x: Any, degree: Any) -> Any:
        x, degree = jnp.broadcast_arrays(x, jnp.where(jnp.isfinite(degree), jnp.trunc(degree), -1))

        def is_unfinished(state: Any) -> Any:
            k, value, _ = state
            return (k < degree) & ~jnp.isnan(value)

        def step(state: Any) -> Any:
            k, value, before = state
            following_value = following(x, k.astype(x.dtype), value, before)
            return k + 1, jnp.where(is_unfinished(state), following_value, value), value

        start = (jnp.int32(1), first(x), jnp.ones_like(x))
        value = lax.while_loop(lambda state: is_unfinished(state).any(), step, start)[1]
        return jnp.where(degree < 0, 0, jnp.where(degree == 0, 1, value))

    return evaluate


def _chebyshev(kind: str, first: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    plain = _polynomial(first, lambda x, k, p, q: 2 * x * p - q)
    return {
        f"special_chebyshev_polynomial_{kind}": plain,
        f"special_shifted_chebyshev_polynomial_{kind}": lambda x, n: plain(2 * x - 1, n),
    }


rules(
    {
        "erf": lax.erf,
        "erfc": lax.erfc,
        "erfinv": lax.erf_inv,
        "lgamma": lax.lgamma,
        "igamma": special.gammainc,
        "igammac": special.gammaincc,
        "special_ndtri": special.ndtri,
        **_chebyshev("t", lambda x: x),
        **_chebyshev("u", lambda x: 2 * x),
        **_chebyshev("v", lambda x: 2 * x - 1),
        **_chebyshev("w", lambda x: 2 * x + 1),
        "special_hermite_polynomial_h": _polynomial(
            lambda x: 2 * x, lambda x, k, p, q: 2 * x * p - 2 * k * q
        ),
        "special_hermite_polynomial_he": _polynomial(lambda x: x, lambda x, k, p, q: x * p - k * q),
        "special_laguerre_polynomial_l": _polynomial(
            lambda x: 1 - x, lambda x, k, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1)
        ),
        "special_legendre_polynomial_p": _polynomial(
            lambda x: x, lambda x, k, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1)
        ),
    },
    promoted=(0, 1),
)
