"""What the extension asks about the arguments of a call.

It reads buffers, NumPy arrays, dicts, lists and tuples by itself.
"""

import dataclasses
import enum
import re
import sys
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from hlostream import _native, _objects, _switches, _write_back
from hlostream._arrays import DType, as_named_array, is_jax_array, is_random_key
from hlostream._buffer import Buffer

# A step may take hundreds of JAX's arrays, and the general way costs tens of microseconds for each.
_jax_array_types: set[type] = set()


def dotted(name: str) -> str:
    """`params['dense'][0]` becomes `params.dense.0`."""
    return re.sub(r"""\[(['"]?)(.*?)\1\]""", r".\2", name)


def _registered_children(value: Any) -> list[tuple[Any, Any]] | None:
    jax = sys.modules.get("jax")
    level = jax and jax.tree_util.default_registry.flatten_one_level_with_keys(value)
    if not jax or not level:
        return None
    return [(jax.tree_util.keystr((key,), simple=True), child) for key, child in level[0]]


def children(
    switches: _switches.Switches,
    path: str,
    value: Any,
    write_back: _write_back.WriteBack | None = None,
) -> list[tuple[Any, Any]] | None:
    """The keys and values within a node of a tree, in JAX's order, or `None` for a tensor."""
    if type(value) in _jax_array_types:
        return None
    parts = parts_of(path, value, write_back)
    if parts == [] and callable(value) and "." not in path and not _objects.is_nnx(value):
        raise TypeError("a function is fixed in the program: leave it out of the call")
    if parts is None or path not in switches:
        return parts
    fixed = switches[path]
    _switches.check(path, value, fixed)
    return [(key, part) for key, part in parts if key not in fixed]


def parts_of(
    path: str, value: Any, write_back: _write_back.WriteBack | None = None
) -> list[tuple[Any, Any]] | None:
    """Like `children`, with those that the export has fixed."""
    if isinstance(value, tuple):
        return list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if _objects.is_mutable(value):
        _write_back.settle(value)
        arrays = _objects.read(value)
        if write_back is not None:
            write_back.add(path, value, arrays)
        return list(arrays.items())
    if (registered := _registered_children(value)) is not None:
        return registered
    if isinstance(value, Mapping):
        keys = list(value) if hasattr(value, "move_to_end") else sorted(value)
        return [(key, value[key]) for key in keys]
    if isinstance(value, SimpleNamespace):
        return list(vars(value).items())
    if _objects.is_record(value):
        fields = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
        return [field for field in fields if not isinstance(field[1], str | bool | enum.Enum)]
    # A function, such as a layer's activation, is fixed in the program.
    return [] if callable(value) else None


def _convert(label: str, value: Any, dtype: DType | None) -> Any:
    if type(value) in _jax_array_types:
        array = np.asarray(value)
        if array.dtype is dtype:
            return array
    elif is_jax_array(value) and not is_random_key(value):
        _jax_array_types.add(type(value))
    if isinstance(value, list) and value and all(type(shard) is Buffer for shard in value):
        return [shard._buffer for shard in value]
    return as_named_array(f"argument {label}", value, dtype)


HELPERS = _native.Helpers(Buffer, np.ndarray, _convert)
