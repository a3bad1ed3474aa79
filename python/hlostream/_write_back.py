"""Gives the mutable objects among a call's arguments their new values, as `nnx.jit` does."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hlostream import _objects
from hlostream._arrays import is_random_key

# For each variable or ref that a call has yet to update, by its id, what waits for that call.
_unfinished: dict[int, Callable[[], None]] = {}


def settle(value: Any) -> None:
    """Lets the calls that are updating any part of `value` do so first."""
    for variable in _objects.variables(value).values() if _unfinished else ():
        if finish := _unfinished.get(id(variable)):
            finish()


def _like(old: Any, buffer: Any) -> Any:
    jax = sys.modules["jax"]
    array = jax.numpy.asarray(np.asarray(buffer))
    if is_random_key(old):
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(old))
    return array


class WriteBack:
    """The objects that one call updates."""

    def __init__(self, updates: Mapping[str, int], shared: Mapping[str, str]) -> None:
        """`updates` has the position of the result for each dotted path that is updated, and
        `shared` the same value for the paths that were exported as one variable."""
        self._updates = updates
        self._shared = shared
        # What has been seen of the variables: which was exported for each, and the reverse.
        self._exported_for: dict[int, str] = {}
        self._given_for: dict[str, int] = {}
        self._reserved: list[int] = []
        # Each has its old arrays, and the result for those that change.
        self._objects: dict[int, tuple[Any, dict[str, Any], dict[str, int]]] = {}

    def __bool__(self) -> bool:
        return bool(self._objects)

    def add(self, path: str, value: Any, arrays: dict[str, Any]) -> None:
        if self._updates and not path:
            kind = type(value).__name__
            raise TypeError(f"the {kind} is not like the argument that was exported in its place")
        paths = {key: _objects.path_within(path, key) for key in arrays}
        results = {key: self._updates[at] for key, at in paths.items() if at in self._updates}
        for key, variable in _objects.variables(value).items() if self._updates else ():
            self._check_sharing(_objects.path_within(path, key), id(variable))
            if key in results:
                self._reserved.append(id(variable))
        if results:
            self._objects[id(value)] = value, arrays, results

    def _check_sharing(self, path: str, variable: int) -> None:
        exported = self._shared.get(path, path)
        if (other := self._exported_for.setdefault(variable, exported)) != exported:
            raise ValueError(f"{other} and {path} are one variable, and were exported as two")
        if self._given_for.setdefault(exported, variable) != variable:
            raise ValueError(f"{path} was exported as a shared variable, and is not shared so")

    def reserve(self, finish: Callable[[], None]) -> None:
        """Has a later call that reads one of the objects run `finish` first."""
        _unfinished.update(dict.fromkeys(self._reserved, finish))

    def apply(self, outputs: list[Any]) -> None:
        for value, old, results in self._objects.values():
            if _objects.is_nnx(value):
                # What has been assigned since the call comes after it, and stands.
                now = _objects.read(value)
                results = {key: at for key, at in results.items() if now.get(key) is old[key]}
            _objects.write(value, {k: _like(old[k], outputs[at]) for k, at in results.items()})

    def release(self) -> None:
        """Forgets the objects, so that they are updated once at most."""
        self._objects = {}
        while self._reserved:
            _unfinished.pop(self._reserved.pop(), None)
