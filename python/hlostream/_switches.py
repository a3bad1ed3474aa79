"""The plain attributes of an argument, such as a module's mode, which an export fixes.

A call that gives other values would run as if it gave the exported ones, so it is refused.
"""

import dataclasses
import enum
import sys
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeAlias

from hlostream import _objects

# For the dotted path of each node of the arguments, the `repr` of its plain attributes by name.
Switches: TypeAlias = Mapping[str, Mapping[str, str]]


def _attributes(node: Any) -> Iterator[tuple[str, Any]]:
    if _objects.is_nnx(node):
        nnx = sys.modules["flax.nnx"]
        for path, part in nnx.iter_graph(node):
            if isinstance(part, nnx.Pytree):
                for name, value in vars(part).items():
                    yield ".".join(map(str, (*path, name))), value
    elif dataclasses.is_dataclass(node) and not isinstance(node, type):
        for field in dataclasses.fields(node):
            yield field.name, getattr(node, field.name, None)


def read(node: Any, arguments: Collection[str] = ()) -> dict[str, str]:
    """Those of `node`, but for the numbers that are `arguments` of the program."""
    return {
        name: repr(value)
        for name, value in _attributes(node)
        if isinstance(value, int | float | str | enum.Enum | None) and name not in arguments
    }


def check(path: str, node: Any, exported: Mapping[str, str]) -> None:
    for name, found in read(node).items():
        if exported.get(name, found) != found:
            raise ValueError(
                f"{path}.{name} is {found}, and the program was exported for {exported[name]}: "
                "export another for that value"
            )
