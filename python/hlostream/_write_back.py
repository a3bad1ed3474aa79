"""Gives the mutable objects among a call's arguments their new values, as `nnx.jit` does."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hlostream import _objects
from hlostream._arrays import is_random_key

# For each object that a call has yet to update, by its id, what waits for that call.
_unfinished: dict[int, Callable[[], None]] = {}


def settle(value: Any) -> None:
    """Lets the call that is updating `value`, if any, do so first."""
    if finish := _unfinished.get(id(value)):
        finish()


def _like(old: Any, buffer: Any) -> Any:
    jax = sys.modules["jax"]
    array = jax.numpy.asarray(np.asarray(buffer))
    if is_random_key(old):
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(old))
    return array


class WriteBack:
    """The objects that one call updates."""

    def __init__(self, updates: Mapping[str, int]) -> None:
        """`updates` has the position of the result for each dotted path that is updated."""
        self._updates = updates
        # Each has its old arrays, and the result for those that change.
        self._objects: dict[int, tuple[Any, dict[str, Any], dict[str, int]]] = {}

    def __bool__(self) -> bool:
        return bool(self._objects)

    def add(self, path: str, value: Any, arrays: dict[str, Any]) -> None:
        if self._updates and not path:
            kind = type(value).__name__
            raise TypeError(f"the {kind} is not like the argument that was exported in its place")
        paths = {key: f"{path}.{key}" if key else path for key in arrays}
        results = {key: self._updates[at] for key, at in paths.items() if at in self._updates}
        if results:
            self._objects[id(value)] = value, arrays, results

    def reserve(self, finish: Callable[[], None]) -> None:
        """Has a later call that reads one of the objects run `finish` first."""
        _unfinished.update(dict.fromkeys(self._objects, finish))

    def apply(self, outputs: list[Any]) -> None:
        for value, old, results in self._objects.values():
            _objects.write(value, {k: _like(old[k], outputs[at]) for k, at in results.items()})

    def release(self) -> None:
        """Forgets the objects, so that they are updated once at most."""
        objects, self._objects = self._objects, {}
        for identity in objects:
            _unfinished.pop(identity, None)
