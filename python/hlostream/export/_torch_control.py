"""Rules for PyTorch's branches, loops and assertions. A subgraph comes to them as a function."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import torch
from jax import lax

from hlostream.export._require import require

Subgraph = Callable[..., Any]

# How the message begins when what a module asserts of a tensor is false.
ASSERTION = "an assertion"


def _truth(value: Any) -> Any:
    return jnp.asarray(value).reshape(()).astype(bool)


def _arrays(values: Sequence[Any]) -> list[Any]:
    """Python's numbers among them become arrays, as PyTorch's become symbols."""
    return [jnp.asarray(value, jnp.asarray(value).dtype) for value in values]


def _cond(choice: Any, if_true: Subgraph, if_false: Subgraph, operands: Sequence[Any]) -> Any:
    return lax.cond(
        _truth(choice), lambda: _arrays(if_true(*operands)), lambda: _arrays(if_false(*operands))
    )


def _while_loop(
    goes_on: Subgraph, body: Subgraph, first: Sequence[Any], others: Sequence[Any]
) -> Any:
    return lax.while_loop(
        lambda state: _truth(goes_on(*state, *others)),
        lambda state: _arrays(body(*state, *others)),
        _arrays(first),
    )


def _scan(body: Subgraph, first: Sequence[Any], rows: Sequence[Any], others: Sequence[Any]) -> Any:
    def advance(state: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
        results = _arrays(body(*state, *row, *others))
        return results[: len(state)], results[len(state) :]

    last, stacked = lax.scan(advance, _arrays(first), list(rows))
    return [*last, *stacked]


def _assert(place: str, condition: Any, message: str = "a tensor must be true") -> None:
    require(condition != 0, f"{ASSERTION}{place} failed: {message}")


def _check(place: str, condition: Any, message: str) -> None:
    require(condition, f"a check of a number{place} failed: {message}")


def _assert_range(place: str, number: Any, **bounds: int | None) -> None:
    if bounds.get("min") is not None:
        _check(place, number >= bounds["min"], f"it must be at least {bounds['min']}")
    if bounds.get("max") is not None:
        _check(place, number <= bounds["max"], f"it must be at most {bounds['max']}")


def _assert_factorised(place: str, info: Any, function: str, **_: bool) -> None:
    require(info == 0, f"{function}{place} failed: a matrix is singular or not positive definite")


_higher_order = torch.ops.higher_order
RULES: dict[Any, Callable[..., Any]] = {
    _higher_order.cond: _cond,
    _higher_order.while_loop: _while_loop,
    _higher_order.scan: _scan,
    _higher_order.map_impl: lambda body, rows, others: _scan(body, [], rows, others),
}

_aten = torch.ops.aten
# Each takes the words for where it is, and then the op's arguments.
ASSERTIONS: dict[Any, Callable[..., Any]] = {
    _aten._assert_async.default: _assert,
    _aten._assert_async.msg: _assert,
    _aten._assert_scalar.default: _check,
    _aten.sym_constrain_range.default: _assert_range,
    _aten.sym_constrain_range_for_size.default: _assert_range,
    _aten._linalg_check_errors.default: _assert_factorised,
}
