"""PyTorch's ops in JAX. PyTorch decomposes a graph until each of its ops has a rule here."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import torch
from torch._decomp import get_decompositions
from torch.utils import _pytree

# Importing these lists their rules.
from hlostream.export._aten import (  # noqa: F401
    attention,
    bessel,
    counting,
    elementwise,
    fourier,
    indexing,
    layout,
    linalg,
    losses,
    networks,
    ordering,
    pooling,
    reductions,
    resizing,
    sampling,
    scattering,
    special,
    spectra,
)
from hlostream.export._aten.ambiguity import Ambiguous
from hlostream.export._aten.axes import is_size
from hlostream.export._aten.checks import note_bounds
from hlostream.export._aten.dtypes import cast, to_dtype, wide, widened
from hlostream.export._aten.masks import select_by_masks as select_by_masks
from hlostream.export._aten.rules import RULES, Like, Rule
from hlostream.export._aten.strides import REWRITES

# These say where a result lives, or give the type that the graph records for it anyway.
_IGNORED = {"dtype", "device", "layout", "pin_memory", "memory_format", "non_blocking", "implicit"}


def _name(op: Any) -> str:
    return str(op).removeprefix("aten.")


def decompositions() -> dict[Any, Any]:
    table = torch.export.default_decompositions().materialize()
    return {op: function for op, function in table.items() if _name(op) not in RULES} | REWRITES


def further_decompositions(ops: Iterable[Any]) -> dict[Any, Any]:
    """The decompositions that PyTorch has for `ops`, though it does not use them by default."""
    kinds = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
    return dict(get_decompositions([op for op in ops if isinstance(op, kinds)]))


def _find_rule(op: Any) -> Rule | None:
    if not isinstance(op, torch._ops.OpOverload):
        return None
    name = _name(op)
    return RULES.get(name) or RULES.get(name.rpartition(".")[0])


def has_rule(op: Any) -> bool:
    return op is operator.getitem or _find_rule(op) is not None


def _conform(result: Any, traced: Any) -> Any:
    """Gives a rule's results the types that PyTorch's have.

    A rule may treat a scalar as a vector of one, as PyTorch does, and give `None` for an empty
    result.
    """
    if isinstance(traced, tuple | list):
        return [_conform(*pair) for pair in zip(result, traced, strict=False)]
    if not isinstance(traced, torch.Tensor):
        return result
    if isinstance(result, Ambiguous):
        return Ambiguous(_conform(result.value, traced), result.choice)
    if result is None:
        return jnp.zeros(traced.shape, to_dtype(traced.dtype))
    result = cast(result, to_dtype(traced.dtype))
    return result if traced.ndim else result.reshape(())


def _is_empty(traced: Any) -> bool:
    if not isinstance(traced, torch.Tensor):
        return False
    return all(isinstance(size, int) for size in traced.shape) and is_size(traced.numel(), 0)


def _call(rule: Rule, args: list[Any], kwargs: dict[str, Any], traced: Any, shape: Any) -> Any:
    results = _pytree.tree_leaves(traced)
    if results and all(map(_is_empty, results)):
        return _pytree.tree_map(lambda result: _conform(None, result), traced)

    for position in rule.promoted:
        if position < len(args) and args[position] is not None:
            dtype = to_dtype(results[0].dtype)
            args[position] = cast(args[position], wide(dtype) if rule.widens else dtype)
    if rule.widens:
        args = [widened(value) for value in args]
    if rule.takes_like:
        kwargs["like"] = Like(tuple(shape), to_dtype(results[0].dtype))
    return _conform(rule.function(*args, **kwargs), traced)


def apply(
    op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], like: Any, shape: Sequence[Any]
) -> Any:
    """Applies `op` to JAX's values.

    `like` is what PyTorch traced as its result, and `shape` is that tensor's in JAX's terms.
    """
    rule = _find_rule(op)
    if rule is None:
        return operator.getitem(*args)

    names = [argument.name for argument in op._schema.arguments]
    args = [value for name, value in zip(names, args, strict=False) if name not in _IGNORED]
    kwargs = {name: value for name, value in kwargs.items() if name not in _IGNORED}
    choices = [x.choice for x in _pytree.tree_leaves((args, kwargs)) if isinstance(x, Ambiguous)]
    args, kwargs = _pytree.tree_map_only(Ambiguous, lambda x: x.value, (args, kwargs))

    result = _call(rule, list(args), dict(kwargs), like, shape)
    if not kwargs:
        note_bounds(op._opname, args, result)
    if len(choices) == 1 and choices[0].shows_after(op._opname):
        return _pytree.tree_map_only(jax.Array, lambda x: Ambiguous(x, choices[0]), result)
    return result
