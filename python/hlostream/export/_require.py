"""Failing a run with a message, as a JAX primitive."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import debugging
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from hlostream.export._outfeed import OutfeedEffect

TARGET = "hlostream.require"

_primitive = Primitive("hlostream_require")
_primitive.multiple_results = True


def require(condition: Any, message: str, *values: Any) -> None:
    """Fails the run unless `condition` is true everywhere.

    Each `{}` in `message` stands for the next of `values`.
    """
    operands = [jnp.asarray(operand) for operand in (condition, *values)]
    if operands[0].dtype != bool:
        raise TypeError(f"expected a condition of booleans, found {operands[0].dtype}")
    _primitive.bind(*operands, message=message)


def _check(condition: Any, *values: Any, message: str) -> list[Any]:
    """What the primitive does when JAX itself runs it."""
    if np.all(condition):
        return []
    first, *pieces = message.split("{}", len(values))
    pairs = zip(values, pieces, strict=False)
    shown = (f"{np.asarray(value).tolist()}{piece}" for value, piece in pairs)
    raise ValueError(first + "".join(shown))


def _lower(context: Any, *operands: Any, message: str) -> Any:
    if context.module_context.lowering_parameters.for_export:
        rule = jax.ffi.ffi_lowering(TARGET, has_side_effect=True)
        return rule(context, *operands, message=message)
    return debugging.debug_callback_lowering(
        context,
        *operands,
        effect=debugging.debug_effect,
        partitioned=False,
        callback=partial(_check, message=message),
    )


def _differentiate(primals: Sequence[Any], _tangents: Any, *, message: str) -> Any:
    return _primitive.bind(*primals, message=message), []


def _check_all(operands: Sequence[Any], axes: Sequence[int | None], *, message: str) -> Any:
    """The message shows the values of the first element of the batch that fails."""
    condition = operands[0]
    if axes[0] is not None:
        condition = jnp.moveaxis(condition, axes[0], 0)
        condition = jnp.all(condition, tuple(range(1, condition.ndim)))
    if isinstance(condition.size, int) and condition.size == 0:
        return [], []
    first = 0 if axes[0] is None else jnp.argmin(condition)
    values = [
        value if axis is None else jax.lax.dynamic_index_in_dim(value, first, axis, keepdims=False)
        for value, axis in zip(operands[1:], axes[1:], strict=True)
    ]
    _primitive.bind(condition, *values, message=message)
    return [], []


_primitive.def_impl(_check)
_primitive.def_effectful_abstract_eval(lambda *_, message: ([], {OutfeedEffect()}))
mlir.register_lowering(_primitive, _lower)
ad.primitive_jvps[_primitive] = _differentiate
batching.primitive_batchers[_primitive] = _check_all
