"""What an export fixes within its arguments, such as a module's mode or an optimiser's rate.

A call that gives other values would run as if it gave the exported ones, so it is refused.
"""

import dataclasses
import enum
import functools
import inspect
import sys
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from hlostream import _objects

# For the dotted path of each node of the arguments, a description of each of its fixed attributes.
Switches: TypeAlias = Mapping[str, Mapping[str, str]]
# The entry that gives, for each path to a variable that is held in several places, the first one.
SHARED = "(shared)"
_PLAIN = int | float | str | enum.Enum | np.dtype | np.generic | None
_MOST_DEPTH = 8


def _attributes(node: Any) -> Iterator[tuple[str, Any]]:
    if _objects.is_nnx(node):
        nnx = sys.modules["flax.nnx"]
        for path, part in nnx.iter_graph(node):
            if isinstance(part, nnx.Pytree):
                for name, value in vars(part).items():
                    if not name.startswith("_pytree"):
                        yield ".".join(map(str, (*path, name))), value
    elif _objects.is_record(node):
        for field in dataclasses.fields(node):
            yield field.name, getattr(node, field.name, None)
    elif isinstance(node, tuple):
        yield from zip(getattr(node, "_fields", ()), node, strict=False)
    elif callable(node):
        yield "", node


def _parts(value: Any) -> list[Any]:
    """The values within a container, or those that a function was made with."""
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, Mapping):
        return sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__self__]
    if inspect.isfunction(value):
        return list(inspect.getclosurevars(value).nonlocals.values()) if value.__closure__ else []
    if _objects.is_record(value):
        return [part for _, part in _attributes(value)]
    return []


def _describe(value: Any, depth: int = 0) -> str:
    """The names and plain values within `value`, in words that another process would use too."""
    if isinstance(value, _PLAIN):
        return repr(value)
    name = getattr(value, "__name__", "") if callable(value) else ""
    parts = [_describe(part, depth + 1) for part in _parts(value)] if depth < _MOST_DEPTH else []
    inside = ", ".join(filter(None, parts))
    return f"{name}({inside})" if inside else name


def read(node: Any, arguments: Collection[str] = ()) -> dict[str, str]:
    """The attributes of `node`, but for those that hold `arguments` of the program."""
    holding = {
        ".".join(steps[: length + 1])
        for steps in (argument.split(".") for argument in arguments)
        for length in range(len(steps))
    }
    found = {name: _describe(value) for name, value in _attributes(node) if name not in holding}
    return {name: words for name, words in found.items() if words}


def check(path: str, node: Any, exported: Mapping[str, str]) -> None:
    for name, value in _attributes(node):
        if name in exported and (found := _describe(value)) != exported[name]:
            place = _objects.path_within(path, name)
            raise ValueError(
                f"{place} is {found}, and the program was exported for {exported[name]}: "
                "export another for that value"
            )
