"""The run-time errors of `equinox.error_if` and of `checkify`, lowered to `require`."""

import inspect
import re
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax._src import callback, checkify, config
from jax.interpreters import mlir

from hlostream.export._require import require

# It stands for a value while a message is filled in.
_PLACEHOLDER = re.compile("\x02(\\d+)\x03")


def raised_by_jax() -> Any:
    """The context in which JAX itself runs a `checkify.check`."""
    return config.xla_runtime_errors(True)


def _equinox_messages(params: dict[str, Any]) -> Sequence[str] | None:
    """The messages of a callback through which Equinox raises, or `None` for any other."""
    function: Any = getattr(params["callback"], "callback_func", None)
    is_equinox = inspect.isfunction(function) and function.__module__ == "equinox._errors"
    if not is_equinox or function.__name__ not in ("raises", "tpu_msg"):
        return None
    messages: Sequence[str] = inspect.getclosurevars(function).nonlocals["msgs"]
    # The second one is reached only where the first cannot raise.
    return messages if function.__name__ == "raises" else []


def is_assertion(equation: Any) -> bool:
    is_callback = equation.primitive is callback.pure_callback_p
    return is_callback and _equinox_messages(equation.params) is not None


def _lower_equinox(context: Any, *operands: Any, **params: Any) -> Any:
    """The callback is in the branch that an error takes, and is given the number of its message."""
    messages = _equinox_messages(params) or []

    def fail(*values: Any) -> list[Any]:
        for number, message in enumerate(messages):
            is_last = number == len(messages) - 1
            require(False if is_last else values[0] != number, message)
        return [jnp.zeros(result.shape, result.dtype) for result in context.avals_out]

    return mlir.lower_fun(fail, multiple_results=True)(context, *operands)


class _Placeholder:
    def __init__(self, position: int) -> None:
        self.position = position

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return f"\x02{self.position}\x03"


def _describe(failure: Any) -> tuple[str, list[int]]:
    """A failure's message, and the position of the value for each of its `{}`."""
    try:
        text = str(failure)
    except (AttributeError, TypeError):
        # It looks inside a value.
        return type(failure).__name__, []
    return _PLACEHOLDER.sub("{}", text), list(map(int, _PLACEHOLDER.findall(text)))


def _lower_checkify(context: Any, *operands: Any, err_tree: Any, debug: bool) -> Any:
    def check(*leaves: Any) -> list[Any]:
        error = jax.tree.unflatten(err_tree, leaves)
        for kind, has_failed in error._pred.items():
            payload = error._payload[kind]
            for code, structure in error._metadata.items():
                failure = structure.unflatten(map(_Placeholder, range(structure.num_leaves)))
                if type(failure) is kind.error_type and structure.num_leaves == len(payload):
                    message, positions = _describe(failure)
                    values = [payload[position] for position in positions]
                    require(~(has_failed & (error._code[kind] == code)), message, *values)
        return []

    # JAX ignores a `debug_check` that no `checkify` has turned into a value.
    return [] if debug else mlir.lower_fun(check, multiple_results=True)(context, *operands)


OVERRIDES = ((callback.pure_callback_p, _lower_equinox), (checkify.check_p, _lower_checkify))
