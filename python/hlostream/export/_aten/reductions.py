"""Rules for the ops that combine the elements along axes."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from hlostream.export._aten.axes import positions
from hlostream.export._aten.dtypes import cast, wide
from hlostream.export._aten.rules import Like, rule, rules


def _axes(x: Any, dim: Any) -> Any:
    """PyTorch takes no axes to mean all of them, and lets a scalar have one."""
    if dim is None or x.ndim == 0:
        return None
    return dim if isinstance(dim, int) else tuple(dim) or None


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim=None, keepdim=False: function(x, _axes(x, dim), keepdims=keepdim)


def _truth(function: Callable[..., Any]) -> Callable[..., Any]:
    """`any` and `all` take no axes to mean none."""
    return lambda x, dim=None, keepdim=False: (
        x != 0 if dim == [] else _reduction(function)(x, dim, keepdim)
    )


def _with_position(value: Callable[..., Any], position: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: (_reduction(value)(*args), _reduction(position)(*args))


def _along_axis(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim, *_: function(jnp.atleast_1d(x), dim % max(x.ndim, 1))


def _running_extreme(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(x: Any, axis: int) -> Any:
        x = x.astype(jnp.uint8) if x.dtype == bool else x
        values = function(x, axis)
        is_record = (x == values) | jnp.isnan(x)
        return values, lax.cummax(jnp.where(is_record, positions(x, axis), 0), axis)

    return _along_axis(run)


@rule("var_mean.correction")
def _variance(x: Any, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    axes = _axes(x, dim)
    mean = x.mean(axes, keepdims=True)
    squares = (jnp.abs(x - mean) ** 2).sum(axes, keepdims=keepdim)
    reduced = range(x.ndim) if axes is None else [axes] if isinstance(axes, int) else axes
    count = cast(math.prod(x.shape[axis] for axis in reduced), squares.dtype)
    freedom = jnp.maximum(count - (1 if correction is None else correction), 0)
    return squares / freedom, mean.reshape(squares.shape)


@rule("std_mean.correction")
def _deviation(*args: Any, **kwargs: Any) -> Any:
    variance, mean = _variance(*args, **kwargs)
    return jnp.sqrt(variance), mean


@rule("linalg_vector_norm.default", takes_like=True)
def _vector_norm(
    x: Any, order: Any = 2, dim: Any = None, keepdim: bool = False, *, like: Like
) -> Any:
    x = x.astype(jnp.promote_types(x.dtype, wide(like.dtype)))
    return jnp.linalg.vector_norm(x, axis=_axes(x, dim), keepdims=keepdim, ord=order)


@rule("_cdist_forward")
def _distances(x: Any, y: Any, order: Any, _mode: Any = None) -> Any:
    return jnp.linalg.vector_norm(x[..., :, None, :] - y[..., None, :, :], axis=-1, ord=order)


@rule("_pdist_forward")
def _distances_within(x: Any, order: float = 2) -> Any:
    return _distances(x, x, order)[jnp.triu_indices(x.shape[0], 1)]


rules(
    {
        "sum": _reduction(jnp.sum),
        "prod": _reduction(jnp.prod),
        "mean": _reduction(jnp.mean),
        "cumsum": _along_axis(jnp.cumsum),
        "cumprod": _along_axis(jnp.cumprod),
        "logcumsumexp _logcumsumexp": _along_axis(lax.cumlogsumexp),
        "_softmax": _along_axis(jax.nn.softmax),
        "_log_softmax": _along_axis(jax.nn.log_softmax),
    },
    promoted=(0,),
)
rules(
    {
        "var.correction": lambda *args, **kwargs: _variance(*args, **kwargs)[0],
        "std.correction": lambda *args, **kwargs: _deviation(*args, **kwargs)[0],
    }
)
rules(
    {
        "amax max.default": _reduction(jnp.max),
        "amin min.default": _reduction(jnp.min),
        "any": _truth(jnp.any),
        "all": _truth(jnp.all),
        "argmax": _reduction(jnp.argmax),
        "argmin": _reduction(jnp.argmin),
        "max.dim": _with_position(jnp.max, jnp.argmax),
        "min.dim": _with_position(jnp.min, jnp.argmin),
        "cummax": _running_extreme(lax.cummax),
        "cummin": _running_extreme(lax.cummin),
    },
    widens=False,
)
