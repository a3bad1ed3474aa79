"""Shows JAX the arrays in what it cannot see into, or cannot see changes to.

Those are NNX objects, refs and plain dataclasses. Each is replaced with a node of a tree, and made
again inside the traced function. So is a function, a flag or a string among arrays, as a node
without any.
"""

import copy
import dataclasses
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from hlostream import _objects, _switches
from hlostream._arguments import parts_of
from hlostream.export._errors import ExportError
from hlostream.export._source import Updating, path_key


def is_array(value: Any) -> bool:
    # A Python boolean is nearly always a switch, such as `train`, that the function branches on.
    return _has_array_type(value) or type(value) in (int, float, complex)


def _has_array_type(value: Any) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "shape") and not isinstance(value, type)


@dataclasses.dataclass(eq=False)
class _Origin:
    """What a node stands for. JAX compares it by identity."""

    value: Any
    names: Sequence[str]


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass
class _Opened:
    origin: _Origin
    children: Sequence[Any]

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], _Origin]:
        is_mutable = _objects.is_mutable(self.origin.value)
        key = jax.tree_util.DictKey if is_mutable else jax.tree_util.GetAttrKey
        keys = [key(name) if name else "" for name in self.origin.names]
        return list(zip(keys, self.children, strict=True)), self.origin

    @classmethod
    def tree_unflatten(cls, origin: _Origin, children: Sequence[Any]) -> "_Opened":
        return cls(origin, children)

    @classmethod
    def of(cls, value: Any, parts: Mapping[str, Any]) -> "_Opened":
        return cls(_Origin(value, list(parts)), list(parts.values()))

    def parts(self) -> dict[str, Any]:
        return dict(zip(self.origin.names, self.children, strict=True))


def _is_opened(value: Any) -> bool:
    return isinstance(value, _Opened)


def _is_opened_mutable(value: Any) -> bool:
    return _is_opened(value) and _objects.is_mutable(value.origin.value)


def _replace_leaves(change: Callable[[Any], Any], tree: Any, is_leaf: Any = None) -> Any:
    """Like `jax.tree.map`, but a tree in which nothing changes is not made again."""
    leaves, structure = jax.tree.flatten(tree, is_leaf)
    changed = list(map(change, leaves))
    is_same = all(new is old for new, old in zip(changed, leaves, strict=True))
    return tree if is_same else jax.tree.unflatten(structure, changed)


def _open_dataclass(value: Any, open_field: Callable[[Any], Any]) -> Any:
    """One that holds no array, such as a configuration, stays as it is."""
    if not _objects.is_record(value):
        return value
    fields = {f.name: open_field(getattr(value, f.name)) for f in dataclasses.fields(value)}
    parts = {k: field for k, field in fields.items() if all(map(is_array, jax.tree.leaves(field)))}
    return _Opened.of(value, parts) if any(map(_has_array_type, jax.tree.leaves(parts))) else value


def open_argument(tree: Any) -> Any:
    nnx = sys.modules.get("flax.nnx")
    has_arrays = any(map(_has_array_type, jax.tree.leaves(tree)))

    def is_leaf(value: Any) -> bool:
        # The variables of a `State` are plain values: a function returns those that it changes.
        return _objects.is_mutable(value) or (nnx is not None and isinstance(value, nnx.State))

    def open_leaf(leaf: Any) -> Any:
        if _objects.is_mutable(leaf):
            return _Opened.of(leaf, dict(sorted(_objects.read(leaf).items())))
        opened = _open_dataclass(leaf, open_argument)
        is_fixed = callable(leaf) or (has_arrays and isinstance(leaf, bool | str))
        return _Opened.of(leaf, {}) if opened is leaf and is_fixed else opened

    return _replace_leaves(open_leaf, tree, is_leaf)


def _original(node: Any) -> Any:
    return node.origin.value if _is_opened(node) else node


def switches(arguments: Mapping[str, Any]) -> _switches.Switches:
    """What the export fixes within these opened arguments."""
    found = {}
    holders = defaultdict(list)
    waiting = list(arguments.items())
    while waiting:
        path, node = waiting.pop()
        parts = {str(key): part for key, part in parts_of(path, node) or []}
        original = _replace_leaves(_original, node, _is_opened)
        given = [key for key, part in parts.items() if jax.tree.leaves(part)]
        found[path] = _switches.read(original, given)
        waiting += [(f"{path}.{key}", part) for key, part in parts.items()]
        if _objects.is_mutable(original):
            for key, variable in _objects.variables(original).items():
                holders[id(variable)].append(_objects.path_within(path, key))
    shared = [paths for paths in holders.values() if len(paths) > 1]
    found[_switches.SHARED] = {path: paths[0] for paths in shared for path in paths}
    return {path: own for path, own in found.items() if own}


def _open_result(tree: Any) -> Any:
    return _replace_leaves(lambda leaf: _open_dataclass(leaf, _open_result), tree)


def _close(tree: Any, copies: Mapping[int, Any]) -> Any:
    def close_leaf(node: Any) -> Any:
        if not _is_opened(node):
            return node
        original = node.origin.value
        if id(original) in copies:
            return copies[id(original)]
        made = copy.copy(original) if node.children else original
        for name, part in node.parts().items():
            object.__setattr__(made, name, _close(part, copies))
        return made

    return _replace_leaves(close_leaf, tree, _is_opened)


def rebuilding(result: Any) -> Callable[[list[Any]], Any]:
    """What makes a tree like `result` of other leaves, with the function's own dataclasses."""
    structure: Any = jax.tree.structure(result)
    if any(map(_is_opened, jax.tree.leaves(result, _is_opened))):
        return lambda leaves: _close(structure.unflatten(leaves), {})
    unflatten: Callable[[list[Any]], Any] = structure.unflatten
    return unflatten


def _copy_mutables(nodes: Sequence[_Opened]) -> dict[int, Any]:
    """Objects that hold the nodes' arrays, by the ids of their originals."""
    originals = [node.origin.value for node in nodes if _objects.is_nnx(node.origin.value)]
    # Cloning them together keeps the variables that they share.
    clones = sys.modules["flax.nnx"].clone(originals) if originals else []
    copies = dict(zip(map(id, originals), clones, strict=True))
    for node in nodes:
        if _objects.is_ref(node.origin.value):
            copies[id(node.origin.value)] = jax.new_ref(*node.children)
        else:
            _objects.write(copies[id(node.origin.value)], node.parts())
    return copies


def _numbers(value: Any) -> dict[Any, Any]:
    nodes = sys.modules["flax.nnx"].iter_graph(value)
    return {path: node for path, node in nodes if type(node) in (int, float)}


def _check_only_arrays_changed(label: str, node: _Opened, changed: Any) -> None:
    nnx = sys.modules["flax.nnx"]
    # What a module sows is for its caller to pop, and no later call depends on it.
    kept = _objects.read(changed, nnx.Not(nnx.Intermediate))
    if added := kept.keys() - node.parts().keys():
        raise ExportError(
            f"the call adds the variable {min(added)} to {label}, which the next call could not "
            "take: make it before exporting"
        )
    after = _numbers(changed)
    for path, number in _numbers(node.origin.value).items():
        if after.get(path, number) != number and not math.isnan(number):
            raise ExportError(
                f"the call changes {'.'.join(map(str, path))} of {label}, a Python number that is "
                "fixed in the program: hold it in an nnx.Variable"
            )


def call_opened(
    function: Callable[[dict[str, Any]], Any], arguments: Mapping[str, Any]
) -> Updating:
    """Calls `function` with the objects that `arguments` stand for, and finds what it changes."""
    mutables = [
        (name, path, node)
        for name, tree in arguments.items()
        for path, node in jax.tree.leaves_with_path(tree, _is_opened_mutable)
        if _is_opened_mutable(node)
    ]
    copies = _copy_mutables([node for _, _, node in mutables])
    before = {identity: _objects.read(made) for identity, made in copies.items()}
    result = function({name: _close(tree, copies) for name, tree in arguments.items()})

    updates: dict[str, dict[str, Any]] = {}
    for name, path, node in mutables:
        identity = id(node.origin.value)
        if _objects.is_nnx(node.origin.value):
            _check_only_arrays_changed(f"`{name}`", node, copies[identity])
        for key, new in _objects.read(copies[identity]).items():
            if key in node.origin.names and new is not before[identity][key]:
                updates.setdefault(name, {})[path_key((*path, key))] = new
    return Updating(_open_result(result), updates)
