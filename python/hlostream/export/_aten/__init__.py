"""PyTorch's ops in JAX. PyTorch decomposes a graph to its core ops, which have rules here."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import torch
from torch._decomp import get_decompositions

from hlostream.export._aten import elementwise, layout, networks, reductions
from hlostream.export._aten.rules import Rule, cast, to_dtype

_RULES: dict[str, Rule] = elementwise.RULES | layout.RULES | networks.RULES | reductions.RULES


def _pick_result(results: Sequence[Any], position: int) -> Any:
    if position >= len(results):
        raise ValueError("the positions of a max pool and the statistics of a norm have no rule")
    return results[position]


# Arithmetic on sizes, which JAX's symbolic dimensions have too.
_SIZE_FUNCTIONS: dict[Any, Any] = {
    operator.getitem: _pick_result,
    torch.sym_max: jax.core.max_dim,
    torch.sym_min: jax.core.min_dim,
    torch.sym_float: lambda size: size * 1.0,
} | {
    getattr(operator, name): getattr(operator, name)
    for name in ("add", "sub", "mul", "floordiv", "truediv", "mod", "neg", "pow")
}

# These say where a result lives, or give the type that the graph records for it anyway.
_IGNORED = {"dtype", "device", "layout", "pin_memory", "memory_format", "non_blocking", "implicit"}

_aten = torch.ops.aten
# Their decompositions are slower to trace and to run than their rules.
_KEPT_WHOLE = (
    _aten.layer_norm.default,
    _aten.linear.default,
    _aten.matmul.default,
    _aten.scaled_dot_product_attention.default,
    _aten.silu.default,
)
# Core ops that are decomposed all the same.
_RESIZES = (_aten.upsample_bicubic2d, _aten.upsample_bilinear2d, _aten.upsample_nearest2d)


def decompositions() -> dict[Any, Any]:
    table = dict(torch.export.default_decompositions().materialize())
    for op in _KEPT_WHOLE:
        table.pop(op, None)
    return table | further_decompositions(_RESIZES)


def further_decompositions(ops: Iterable[Any]) -> dict[Any, Any]:
    """The decompositions that PyTorch has for `ops`, though it does not use them by default."""
    kinds = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
    return dict(get_decompositions([op for op in ops if isinstance(op, kinds)]))


def _find_rule(op: Any) -> Rule | None:
    """A rule is listed for one overload, as `max.dim`, or for all of an op's, as `max`."""
    if not isinstance(op, torch._ops.OpOverload):
        return None
    name = str(op).removeprefix("aten.")
    return _RULES.get(name) or _RULES.get(name.rpartition(".")[0])


def has_rule(op: Any) -> bool:
    return op in _SIZE_FUNCTIONS or _find_rule(op) is not None


def _conform(result: Any, like: Any) -> Any:
    """Gives a rule's results the types that PyTorch's have."""
    if isinstance(like, torch.Tensor) and result is not None:
        return jnp.asarray(result).astype(to_dtype(like.dtype))
    if isinstance(like, tuple | list):
        return [_conform(*pair) for pair in zip(result, like, strict=False)]
    return result


def apply(
    op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], like: Any, shape: Sequence[Any]
) -> Any:
    """Applies `op` to JAX's values.

    `like` is what PyTorch traced as its result, and `shape` is that tensor's in JAX's terms.
    """
    rule = _find_rule(op)
    if rule is None:
        return _SIZE_FUNCTIONS[op](*args, **kwargs)

    names = [argument.name for argument in op._schema.arguments]
    args = [value for name, value in zip(names, args, strict=False) if name not in _IGNORED]
    kwargs = {name: value for name, value in kwargs.items() if name not in _IGNORED}
    for position in rule.promoted:
        if position < len(args) and args[position] is not None:
            args[position] = cast(args[position], to_dtype(like.dtype))
    if rule.takes_shape:
        kwargs["shape"] = shape
    return _conform(rule.function(*args, **kwargs), like)
