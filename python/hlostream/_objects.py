"""Arguments that a function can change: NNX objects and variables, and JAX's refs.

Neither library is imported here. If a value is one of theirs, the caller has done that.
"""

import dataclasses
import sys
from collections.abc import Mapping
from typing import Any


def is_ref(value: Any) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.Ref)


def is_nnx(value: Any) -> bool:
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(value, (nnx.Pytree, nnx.Variable))


def is_mutable(value: Any) -> bool:
    return is_nnx(value) or is_ref(value)


def is_record(value: Any) -> bool:
    """Whether `value` is an instance of a dataclass."""
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def path_within(path: str, key: str) -> str:
    """The dotted path of what `read` gives under `key`, for an object at `path`."""
    return f"{path}.{key}" if key else path


def _flatten(value: Any, *filters: Any) -> tuple[dict[str, Any], Any]:
    jax, nnx = sys.modules["jax"], sys.modules["flax.nnx"]
    state = value if isinstance(value, nnx.Variable) else nnx.state(value, *filters)
    leaves, structure = jax.tree.flatten_with_path(state)
    keys = (jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in leaves)
    arrays = {key.removesuffix(".value"): leaf for key, (_, leaf) in zip(keys, leaves, strict=True)}
    return arrays, structure


def read(value: Any, *filters: Any) -> dict[str, Any]:
    """The arrays within a mutable object, by their dotted paths. A ref's has the empty path."""
    return {"": value[...]} if is_ref(value) else _flatten(value, *filters)[0]


def variables(value: Any) -> dict[str, Any]:
    """The variables or the ref that hold the arrays which `read` gives, by the same paths."""
    if is_ref(value):
        return {"": value}
    nnx = sys.modules["flax.nnx"]
    nodes = nnx.iter_graph(value)
    return {".".join(map(str, at)): node for at, node in nodes if isinstance(node, nnx.Variable)}


def write(value: Any, arrays: Mapping[str, Any]) -> None:
    """Replaces some of the arrays that `read` gives."""
    if is_ref(value):
        value[...] = arrays[""]
        return
    old, structure = _flatten(value)
    state = structure.unflatten([arrays.get(key, array) for key, array in old.items()])
    sys.modules["flax.nnx"].update(value, state)
