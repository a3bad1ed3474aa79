"""The form in which an executable gives its results."""

import re
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

from hlostream._buffer import Buffer

# Makes a tree of a flat list of results.
Rebuild: TypeAlias = Callable[[list[Any]], Any]
# One step of a name: a key in quotes, a position, another key or an attribute.
_STEP = re.compile(r"""\[(['"])(?P<key>.*?)\1\]|\[(?P<index>\d+)\]|\[(?P<other>.*?)\]|\.([^.[]*)""")


def to_buffers(outputs: list[Any]) -> list[Any]:
    if outputs and type(outputs[0]) is list:
        return [to_buffers(shards) for shards in outputs]
    return list(map(Buffer, outputs))


class ResultForm:
    """How the extension's outputs reach the caller: as the function's own results, in a list or a
    tree, and apart from them the updates."""

    def __init__(self, updates: Mapping[str, int], rebuild: Rebuild | None = None) -> None:
        self.updates = updates
        """The name and the position of each result that is the new value of an argument."""
        positions = set(updates.values())

        def convert(outputs: list[Any]) -> Any:
            own = to_buffers([output for at, output in enumerate(outputs) if at not in positions])
            return rebuild(own) if rebuild else own

        self.convert: Callable[[list[Any]], Any] = convert if updates or rebuild else to_buffers


def _key(step: re.Match[str]) -> tuple[str, Any]:
    if step["index"] is not None:
        return "position", int(step["index"])
    if step[0].startswith("."):
        return "attribute", step[0][1:]
    return "key", step["other"] if step["key"] is None else step["key"]


def _rebuild_node(leaves: Sequence[tuple[int, list[tuple[str, Any]]]]) -> Rebuild:
    """`leaves` has the position of each result within the node, and the steps that lead there."""
    if not all(steps for _, steps in leaves):
        positions = [position for position, _ in leaves]
        if len(positions) == 1:
            return lambda results: results[positions[0]]
        return lambda results: tuple(results[position] for position in positions)

    groups: dict[Any, list[tuple[int, list[tuple[str, Any]]]]] = {}
    for position, ((_, key), *rest) in leaves:
        groups.setdefault(key, []).append((position, rest))
    parts = {key: _rebuild_node(group) for key, group in groups.items()}
    kinds = {steps[0][0] for _, steps in leaves}

    def as_dict(results: list[Any]) -> dict[Any, Any]:
        return {key: part(results) for key, part in parts.items()}

    if kinds == {"attribute"}:
        return lambda results: SimpleNamespace(**as_dict(results))
    # Positions far apart are the keys of a dict. A small gap is a part without arrays.
    if kinds == {"position"} and max(parts) < 2 * len(parts) + 8:
        return lambda results: tuple(map(as_dict(results).get, range(max(parts) + 1)))
    return as_dict


def rebuild_from_names(names: Sequence[str | None]) -> Rebuild:
    """The tree that names such as `result[0]['w']` describe, in dicts, tuples and namespaces."""
    if not names:
        return lambda _: None
    steps = (list(map(_key, _STEP.finditer(name or ""))) for name in names)
    return _rebuild_node(list(enumerate(steps)))
