"""What every framework's model is turned into before it is lowered."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import jax
import numpy as np

from hlostream._arrays import Array, as_stored
from hlostream.export._errors import ExportError

# For an argument's name, the names of its axes that vary.
Varying: TypeAlias = Mapping[str, Mapping[int, str]]


def to_numpy(value: Any) -> Array:
    """A copy in the type that JAX gives it."""
    array = as_stored(value)
    return np.array(array, jax.dtypes.canonicalize_dtype(array.dtype), order="C")


def path_key(path: Any) -> str:
    """A place in a tree, as a checkpoint names it."""
    return jax.tree_util.keystr(
        tuple(step for step in path if step != ""), simple=True, separator="."
    )


def check_names(names: Any, arguments: Mapping[str, Any], option: str) -> None:
    for name in names:
        if name not in arguments:
            known = ", ".join(arguments)
            raise ExportError(f"`{option}` names {name!r}, but the arguments are: {known}")


def axis_names(name: str, rank: int, varying: Varying) -> dict[int, str]:
    """The axes that vary in a tensor of the argument `name`, counted from 0."""
    axes = varying.get(name, {})
    if not isinstance(axes, Mapping):
        raise ExportError(f"`varying` must map axes to names, as in {{{name!r}: {{0: 'batch'}}}}")
    for axis in axes:
        if not -rank <= axis < rank:
            raise ExportError(f"`varying` names axis {axis} of {name!r}, whose rank is {rank}")
    return {axis % rank: dimension for axis, dimension in axes.items()}


@jax.tree_util.register_dataclass
@dataclass
class Updating:
    """What a source returns if it changes its arguments."""

    result: Any
    updates: dict[str, dict[str, Any]]
    """For an argument's name, the new values of some of its leaves, by their `path_key`."""


@dataclass
class Source:
    """A JAX function with examples of its arguments, which it takes by name."""

    name: str
    function: Callable[..., Any]
    arguments: dict[str, Any]
    reference: Callable[[], Any] | None = None
    """Runs the source framework on the examples."""
    weights_argument: str | None = None
    constraints: Sequence[str] = field(default_factory=list)
    """What the dimensions that vary must satisfy, such as `length <= 512`."""
    needs_x64: bool = False
    reference_for: Callable[[dict[str, Any]], Any] | None = None
    """Runs the source framework on other inputs, from the state that it was exported in."""

    def saved_weights(self) -> dict[str, Array]:
        if self.weights_argument is None:
            return {}
        leaves = jax.tree.leaves_with_path(self.arguments[self.weights_argument])
        with self.precision():
            return {path_key(path) or self.weights_argument: to_numpy(x) for path, x in leaves}

    def inputs(self) -> dict[str, Any]:
        """The examples that are not weights, in the program's order."""
        arguments = self.arguments.items()
        return {name: tree for name, tree in arguments if name != self.weights_argument}

    def split(self, returned: Any) -> tuple[Any, dict[int, Any]]:
        """The ordinary result, and the updates by the position of their leaf in the program."""
        if not isinstance(returned, Updating):
            return returned, {}
        places = [
            (name, path_key(path))
            for name, tree in self.arguments.items()
            for path, _ in jax.tree.leaves_with_path(tree)
        ]
        positions = {place: position for position, place in enumerate(places)}
        updates = {
            positions[name, key]: value
            for name, leaves in returned.updates.items()
            for key, value in leaves.items()
        }
        return returned.result, dict(sorted(updates.items()))

    def precision(self) -> Any:
        """The context in which JAX keeps the model's types."""
        return jax.enable_x64(self.needs_x64 or bool(jax.config.read("jax_enable_x64")))


class NamedCall:
    """A call of `function`, split into the arguments that hold arrays and those that are fixed."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        is_array: Callable[[Any], bool],
    ) -> None:
        self._positional = _positional_names(function, len(args))
        self.given = dict(zip(self._positional, args, strict=True))
        for name, value in kwargs.items():
            if name in self.given:
                raise ExportError(f"the argument {name!r} is given twice")
            self.given[name] = value

        self.arguments: dict[str, Any] = {}
        for name, value in self.given.items():
            leaves = jax.tree.leaves(value)
            if leaves and all(map(is_array, leaves)):
                self.arguments[name] = value
            elif any(hasattr(leaf, "dtype") and is_array(leaf) for leaf in leaves):
                others = (at for at, leaf in jax.tree.leaves_with_path(value) if not is_array(leaf))
                raise ExportError(
                    f"the argument {name!r} mixes arrays with other values: "
                    f"give {name}{jax.tree_util.keystr(next(others))} as an argument of its own"
                )

    def apply(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
        """Makes the call, with other values for the arguments that hold arrays."""
        values = {**self.given, **arguments}
        args = [values.pop(name) for name in self._positional]
        return function(*args, **values)


def _positional_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    names = [parameter.name for parameter in parameters if parameter.kind in kinds]
    return names[:count] + [f"input_{position}" for position in range(len(names), count)]
