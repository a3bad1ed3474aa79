"""What a module holds, so that a call's changes to it can be seen and undone."""

import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, Self

import torch
from torch.utils import _pytree

# What every module has, such as its hooks and submodules.
_BOOKKEEPING = frozenset(vars(torch.nn.Module()))
# Enough for a cache with an object for each layer, and too few to wander through an application.
_MOST_NESTED_OBJECTS = 2


@contextmanager
def inference(module: torch.nn.Module) -> Iterator[None]:
    """Puts `module` in evaluation mode for a while, without gradients."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        # A module may override `train` to do more than set the flag. Parents come first.
        for part, is_training in modes:
            if part.training != is_training:
                part.train(is_training)


def _is_record(value: Any) -> bool:
    """Whether `value` is an object that just holds attributes, as a cache or a config does."""
    is_standard = type(value).__module__.partition(".")[0] in sys.stdlib_module_names
    if is_standard or callable(value) or isinstance(value, torch.Tensor):
        return isinstance(value, SimpleNamespace)
    return isinstance(getattr(value, "__dict__", None), dict)


def _entries(container: Any) -> list[tuple[Any, Any]]:
    return list(container.items() if isinstance(container, dict) else enumerate(container))


def _join(prefix: str, key: Any) -> str:
    return f"{prefix}.{key}" if prefix else str(key)


def _named_leaves(name: str, value: Any) -> list[tuple[str, Any]]:
    """What a tuple holds, or else `value` itself."""
    if not isinstance(value, tuple) or not value:
        return [(name, value)]
    leaves = _pytree.tree_leaves(value)
    return [(_join(name, position), leaf) for position, leaf in enumerate(leaves)]


class Attributes:
    """A snapshot of a module and of the `fixed` arguments of its calls.

    As a context, it puts everything back at the end, but for the elements of tensors.
    """

    def __init__(self, module: torch.nn.Module, fixed: Mapping[str, Any]) -> None:
        self._saved: dict[int, tuple[Any, list[tuple[Any, Any]]]] = {}
        self._slots: list[tuple[str, Any, Any]] = []
        self.values: dict[str, Any] = {}
        """All that is not a container, by dotted name. Parameters and buffers come first."""

        parts = list(module.named_modules())
        for prefix, part in parts:
            self._visit(prefix, part._parameters)
            self._visit(prefix, part._buffers)
        self.registered = set(self.values)
        """The names of the parameters and buffers."""
        for prefix, part in parts:
            self._visit(prefix, vars(part), skipped=_BOOKKEEPING)
        self._visit("arguments", dict(fixed))

    def _visit(
        self, prefix: str, container: Any, depth: int = 0, skipped: frozenset[str] = frozenset()
    ) -> None:
        if id(container) in self._saved or not isinstance(container, dict | list | deque):
            return
        entries = _entries(container)
        self._saved[id(container)] = container, entries
        for key, value in entries:
            name = _join(prefix, key)
            if key in skipped:
                continue
            if isinstance(value, dict | list | deque):
                self._visit(name, value, depth)
            elif depth < _MOST_NESTED_OBJECTS and _is_record(value):
                self._visit(name, vars(value), depth + 1)
            else:
                self._slots.append((name, container, key))
                self.values.update(_named_leaves(name, value))

    def tensors(self) -> dict[str, torch.Tensor]:
        """The ordinary tensors. One that is held in several places has each of their names."""
        return {
            name: value
            for name, value in self.values.items()
            if isinstance(value, torch.Tensor) and value.layout == torch.strided
        }

    def replace(self, tensors: Mapping[str, torch.Tensor]) -> None:
        """Puts other tensors in the places of these names."""
        for name, container, key in self._slots:
            leaves = _named_leaves(name, container[key])
            if any(place in tensors for place, _ in leaves):
                replaced = [tensors.get(place, leaf) for place, leaf in leaves]
                structure = _pytree.tree_structure(container[key])
                container[key] = _pytree.tree_unflatten(replaced, structure)

    def changes(self, later: "Attributes") -> dict[str, Any]:
        """What `later` has in place of the values here, with `None` for those that are gone."""
        changes = {}
        for name in self.values | later.values:
            old, new = self.values.get(name), later.values.get(name)
            is_plain = type(old) is type(new) and type(old) in (int, float, str)
            if old is not new and not (is_plain and old == new):
                changes[name] = new
        return changes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for container, entries in self._saved.values():
            now = _entries(container)
            pairs = zip(now, entries, strict=False)
            if len(now) == len(entries) and all(a is c and b is d for (a, b), (c, d) in pairs):
                continue
            container.clear()
            if isinstance(container, dict):
                container.update(entries)
            else:
                container.extend(value for _, value in entries)
