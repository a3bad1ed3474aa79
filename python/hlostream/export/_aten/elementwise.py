"""Rules for the ops that work on each element alone."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from hlostream.export._aten.rules import Rule, rules


def _add(x: Any, y: Any, alpha: Any = 1) -> Any:
    return jnp.add(x, y if alpha == 1 else alpha * y)


def _subtract(x: Any, y: Any, alpha: Any = 1) -> Any:
    return jnp.subtract(x, y if alpha == 1 else alpha * y)


def _divide(x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return jnp.true_divide(x, y)
    if rounding_mode == "floor":
        return jnp.floor_divide(x, y)
    if jnp.issubdtype(x.dtype, jnp.integer):
        return lax.div(*jnp.broadcast_arrays(x, y))
    return jnp.trunc(jnp.true_divide(x, y))


def _power(x: Any, exponent: Any) -> Any:
    is_whole = isinstance(exponent, int | float) and float(exponent).is_integer()
    return jnp.power(x, int(exponent) if is_whole else exponent)


def _elu(x: Any, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    return scale * jnp.where(x > 0, x, alpha * jnp.expm1(x * input_scale))


_SAME_IN_JAX = (
    "acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor ceil "
    "cos cosh exp exp2 expm1 floor fmod log log10 log1p log2 maximum minimum reciprocal remainder "
    "sign sin sinh sqrt tan tanh trunc"
)
# Their results have another type than their operands.
_PREDICATES = "abs imag isinf isnan logical_and logical_not logical_or logical_xor real"

RULES = {
    **rules((0, 1), **{name: getattr(jnp, name) for name in _SAME_IN_JAX.split()}),
    **rules(**{name: getattr(jnp, name) for name in _PREDICATES.split()}),
    **rules(
        eq=jnp.equal,
        ne=jnp.not_equal,
        lt=jnp.less,
        le=jnp.less_equal,
        gt=jnp.greater,
        ge=jnp.greater_equal,
        complex=lax.complex,
        view_as_complex=lambda x: lax.complex(x[..., 0], x[..., 1]),
        view_as_real=lambda x: jnp.stack([x.real, x.imag], -1),
    ),
    **rules(
        (0, 1),
        add=_add,
        sub=_subtract,
        mul=jnp.multiply,
        div=_divide,
        bitwise_left_shift=jnp.left_shift,
        bitwise_right_shift=jnp.right_shift,
    ),
    **rules(
        (0,),
        neg=jnp.negative,
        pow=_power,
        round=jnp.round,
        rsqrt=lax.rsqrt,
        erf=lax.erf,
        erfc=lax.erfc,
        erfinv=lax.erf_inv,
        lgamma=lax.lgamma,
        sigmoid=jax.nn.sigmoid,
        silu=jax.nn.silu,
        elu=_elu,
        relu=lambda x: jnp.maximum(x, 0),
        gelu=lambda x, approximate="none": jax.nn.gelu(x, approximate == "tanh"),
        leaky_relu=lambda x, negative_slope=0.01: jnp.where(x >= 0, x, x * negative_slope),
        hardtanh=lambda x, min_val=-1, max_val=1: jnp.clip(x, min_val, max_val),
    ),
    "clamp": Rule(jnp.clip, (0, 1, 2)),
    "where": Rule(jnp.where, (1, 2)),
}
