"""Rules for the ops that work on each element alone."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from hlostream.export._aten.checks import check_divisor
from hlostream.export._aten.dtypes import cast, common_type, is_float, is_integer, widened
from hlostream.export._aten.rules import Like, rule, rules

# Repeated products are exact enough up to this power, and faster than a logarithm.
_MOST_FACTORS = 16


def _scaled(x: Any, alpha: Any) -> Any:
    is_one = isinstance(alpha, int | float) and alpha == 1
    return x if is_one else widened(cast(alpha, x.dtype)) * widened(x)


# On the CPU, PyTorch rounds a number to the tensor's type to add it, though not to multiply by it.
rules(
    {
        "add": lambda x, y, alpha=1: x + _scaled(y, alpha),
        "sub": lambda x, y, alpha=1: x - _scaled(y, alpha),
    },
    promoted=(0, 1),
    widens=False,
)


@rule("div", promoted=(0, 1), takes_like=True)
def _divide(x: Any, y: Any, rounding_mode: str | None = None, *, like: Like) -> Any:
    if rounding_mode is None:
        return x / y
    check_divisor("div", y)
    if is_integer(x.dtype):
        return x // y if rounding_mode == "floor" else lax.div(*jnp.broadcast_arrays(x, y))
    if rounding_mode == "floor":
        return jnp.where((y == 0) | (x == 0), x / y, x // y)
    # PyTorch rounds the quotient of two tensors to their type before it truncates.
    return jnp.trunc((x / y).astype(like.dtype) if y.ndim else x / y)


def _remainder(name: str, function: Callable[..., Any]) -> None:
    @rule(name, promoted=(0, 1), widens=False)
    def remainder(x: Any, y: Any) -> Any:
        check_divisor(name, y)
        return function(widened(x), widened(y))


_remainder("remainder", jnp.remainder)
_remainder("fmod", jnp.fmod)


def _integer_power(x: Any, exponent: Any) -> Any:
    """By squaring. `jnp.power` reads only six bits of an exponent."""
    x, exponent = jnp.broadcast_arrays(x, exponent)

    def square(_: Any, state: Any) -> Any:
        power, factor, bits = state
        return jnp.where(bits & 1, power * factor, power), factor * factor, bits >> 1

    start = (jnp.ones_like(x), x, exponent)
    power = lax.fori_loop(0, 8 * x.dtype.itemsize, square, start)[0]
    return jnp.where((exponent < 0) & (jnp.abs(x) != 1), 0, power)


@rule("pow", promoted=(0,))
def _power(x: Any, exponent: Any) -> Any:
    if isinstance(exponent, int | float):
        if abs(exponent) <= _MOST_FACTORS and exponent == int(exponent):
            return x ** int(exponent)
        if abs(exponent) == 0.5:
            return jnp.sqrt(x) if exponent > 0 else lax.rsqrt(x)
    exponent = cast(exponent, x.dtype)
    return _integer_power(x, exponent) if is_integer(x.dtype) else x**exponent


@rule("sign", widens=False)
def _sign(x: Any) -> Any:
    return x if x.dtype == bool else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


@rule("round")
def _round(x: Any, decimals: int = 0) -> Any:
    if decimals == 0:
        return jnp.round(x)
    scale = 10.0 ** abs(decimals)
    return jnp.round(x * scale) / scale if decimals > 0 else jnp.round(x / scale) * scale


@rule("angle")
def _angle(x: Any) -> Any:
    if jnp.iscomplexobj(x):
        return jnp.angle(x)
    x = x if is_float(x.dtype) else x.astype(jnp.float32)
    return jnp.where(jnp.isnan(x), x, (x < 0).astype(x.dtype) * jnp.pi)


@rule("elu", promoted=(0,))
def _elu(x: Any, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    return scale * jnp.where(x > 0, x, alpha * jnp.expm1(x * input_scale))


@rule("clamp", promoted=(0, 1, 2), widens=False)
def _clamp(x: Any, low: Any = None, high: Any = None) -> Any:
    return jnp.clip(x, low, high)


@rule("hardtanh", promoted=(0, 1, 2), widens=False)
def _hard_tanh(x: Any, low: Any = -1, high: Any = 1) -> Any:
    return jnp.clip(x, low, high)


def _comparison(function: Callable[..., Any]) -> Callable[..., Any]:
    def compare(x: Any, y: Any) -> Any:
        dtype = common_type(x, y)
        return function(cast(x, dtype), cast(y, dtype))

    return compare


def _same_in_jax(names: str) -> dict[str, Callable[..., Any]]:
    return {name: getattr(jnp, name) for name in names.split()}


rules(
    _same_in_jax(
        "acos acosh asin asinh atan atan2 atanh cos cosh exp exp2 expm1 hypot log log10 log1p log2 "
        "reciprocal sin sinh sqrt tan tanh"
    )
    | {"mul": jnp.multiply, "rsqrt": lax.rsqrt, "sigmoid": jax.nn.sigmoid},
    promoted=(0, 1),
)
rules(
    _same_in_jax(
        "bitwise_and bitwise_not bitwise_or bitwise_xor ceil copysign floor fmax fmin gcd lcm "
        "maximum minimum nextafter trunc"
    )
    | {
        "neg _neg_view": jnp.negative,
        "relu": lambda x: jnp.maximum(x, 0),
        "bitwise_left_shift __lshift__": jnp.left_shift,
        "bitwise_right_shift __rshift__": jnp.right_shift,
    },
    promoted=(0, 1),
    widens=False,
)
rules(
    _same_in_jax("abs imag isinf isnan logical_and logical_not logical_or logical_xor real signbit")
    | {
        "eq": _comparison(jnp.equal),
        "ne": _comparison(jnp.not_equal),
        "lt": _comparison(jnp.less),
        "le": _comparison(jnp.less_equal),
        "gt": _comparison(jnp.greater),
        "ge": _comparison(jnp.greater_equal),
    },
    widens=False,
)
rules(
    {
        "silu.default": jax.nn.silu,
        "gelu": lambda x, approximate="none": jax.nn.gelu(x, approximate == "tanh"),
        "leaky_relu": lambda x, negative_slope=0.01: jnp.where(x > 0, x, x * negative_slope),
        "frexp": jnp.frexp,
        "complex": lambda real, imaginary: lax.complex(*jnp.broadcast_arrays(real, imaginary)),
        "polar.default": lambda r, angle: lax.complex(r * jnp.cos(angle), r * jnp.sin(angle)),
        "_conj _conj_physical conj_physical": jnp.conj,
        "view_as_complex view_as_complex_copy": lambda x: lax.complex(x[..., 0], x[..., 1]),
        "view_as_real view_as_real_copy": lambda x: jnp.stack([x.real, x.imag], -1),
    }
)
rule("where", promoted=(1, 2), widens=False)(jnp.where)
