"""What a rule is, and the table of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Like(NamedTuple):
    """The shape and type that PyTorch traced for an op's result, or for the first of several."""

    shape: tuple[Any, ...]
    dtype: Any


@dataclass(frozen=True)
class Rule:
    """A JAX function with the parameters of a PyTorch op, less its dtype and device.

    Its results are converted to PyTorch's types afterwards.
    """

    function: Callable[..., Any]
    promoted: tuple[int, ...] = ()
    """The positions of the arguments that are converted to the result's type first."""
    widens: bool = True
    """Whether it computes in 32 bits where the tensors have 16, as PyTorch's kernels do.

    The exceptions only move or compare elements, or choose for themselves what to widen.
    """
    takes_like: bool = False
    """Whether it also takes `like`, which describes the result."""


RULES: dict[str, Rule] = {}
"""A rule is listed for one overload, as `max.dim`, or for all of an op's, as `max`.

One for an overload is used in place of PyTorch's decomposition. One for a whole op is used for the
overloads that PyTorch does not decompose by default.
"""


def rule(names: str, **options: Any) -> Callable[[F], F]:
    """Makes a function the rule for the ops in `names`, which spaces separate."""

    def register(function: F) -> F:
        RULES.update(dict.fromkeys(names.split(), Rule(function, **options)))
        return function

    return register


def rules(functions: dict[str, Callable[..., Any]], **options: Any) -> None:
    for names, function in functions.items():
        rule(names, **options)(function)
