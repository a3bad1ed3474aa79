"""Rules for the ops that combine or order the elements along axes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from hlostream.export._aten.rules import Rule, rules


def _axes(x: Any, dim: Any) -> Any:
    """PyTorch takes no axes to mean all of them, and lets a scalar have one."""
    if dim is None or x.ndim == 0:
        return None
    return dim if isinstance(dim, int) else tuple(dim) or None


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim=None, keepdim=False: function(x, _axes(x, dim), keepdims=keepdim)


def _with_position(value: Callable[..., Any], position: Callable[..., Any]) -> Rule:
    return Rule(lambda *args: (_reduction(value)(*args), _reduction(position)(*args)))


def _variance(x: Any, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    return jnp.var(x, _axes(x, dim), ddof=1 if correction is None else correction, keepdims=keepdim)


def _vector_norm(x: Any, order: Any = 2, dim: Any = None, keepdim: bool = False) -> Any:
    return jnp.linalg.vector_norm(x, axis=_axes(x, dim), keepdims=keepdim, ord=order)


def _sort(x: Any, dim: int = -1, descending: bool = False, stable: bool = False) -> Any:
    order = jnp.argsort(x, dim, descending=descending)
    return jnp.take_along_axis(x, order, dim, mode="clip"), order


def _top_k(x: Any, k: int, dim: int = -1, largest: bool = True, is_sorted: bool = True) -> Any:
    if largest:
        return lax.top_k(x, k, axis=dim % x.ndim)
    return [lax.slice_in_dim(part, 0, k, axis=dim) for part in _sort(x, dim)]


RULES = {
    **rules(
        (0,),
        sum=_reduction(jnp.sum),
        prod=_reduction(jnp.prod),
        mean=_reduction(jnp.mean),
        amax=_reduction(jnp.max),
        amin=_reduction(jnp.min),
        cumsum=jnp.cumsum,
        cumprod=jnp.cumprod,
        _softmax=lambda x, dim, _widen: jax.nn.softmax(x, dim),
        _log_softmax=lambda x, dim, _widen: jax.nn.log_softmax(x, dim),
    ),
    **rules(
        any=_reduction(jnp.any),
        all=_reduction(jnp.all),
        argmax=_reduction(jnp.argmax),
        argmin=_reduction(jnp.argmin),
        linalg_vector_norm=_vector_norm,
        sort=_sort,
        topk=_top_k,
    ),
    "var.correction": Rule(_variance),
    "max.default": Rule(jnp.max),
    "min.default": Rule(jnp.min),
    "max.dim": _with_position(jnp.max, jnp.argmax),
    "min.dim": _with_position(jnp.min, jnp.argmin),
}
