"""Tensors for which several answers are right, such as eigenvectors, whose signs are free.

hlostream's choice may not be PyTorch's. A program may use such a tensor, but may not give a result
that still shows the choice. It is taken to cancel where two such tensors meet, as in `U @ Vh`, and
in the ops that a `Choice` lists.
"""

from dataclasses import dataclass
from typing import Any, NoReturn

import jax

from hlostream.export._errors import ExportError

_READING_NO_ELEMENTS = ("full_like", "empty_like")


@dataclass(frozen=True)
class Choice:
    what: str
    cancelled_by: str
    """The names of ops, with spaces between."""

    def shows_after(self, name: str) -> bool:
        return name not in (*self.cancelled_by.split(), *_READING_NO_ELEMENTS)


@dataclass(frozen=True)
class Ambiguous:
    """Stands for `value` between ops. JAX cannot take it as a result."""

    value: Any
    choice: Choice

    def __getattr__(self, name: str) -> Any:
        if name not in ("shape", "ndim", "dtype"):
            raise AttributeError(name)
        return getattr(self.value, name)

    def refuse(self) -> NoReturn:
        raise ExportError(
            f"a result depends on {self.choice.what}, which PyTorch leaves open and hlostream may "
            "choose otherwise: give a result in which the choice cancels"
        )


jax.tree_util.register_pytree_node(Ambiguous, Ambiguous.refuse, lambda _, parts: Ambiguous(*parts))
