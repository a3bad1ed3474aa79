"""The arguments of a call, in the form that the runtime takes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hlostream._arrays import DType, as_named_array
from hlostream._buffer import Buffer


def dotted(name: str) -> str:
    """`params['dense'][0]` becomes `params.dense.0`."""
    return re.sub(r"\['?(.*?)'?\]", r".\1", name)


def _is_numbers(value: Any) -> bool:
    """Whether `value` is a number or nested lists of them, and so one array and not a tree."""
    if isinstance(value, list):
        return bool(value) and _is_numbers(value[0])
    return isinstance(value, int | float | complex)


def _is_shards(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(type(v) is Buffer for v in value)


def leaves(path: str, value: Any, is_sharded: bool) -> Iterator[tuple[str, Any]]:
    """The tensors of a tree with their dotted paths, in JAX's order."""
    children: Any
    if value is None:
        return
    if isinstance(value, Mapping):
        keys = list(value) if hasattr(value, "move_to_end") else sorted(value)
        children = [(key, value[key]) for key in keys]
    elif isinstance(value, tuple):
        children = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    elif isinstance(value, list) and not (_is_numbers(value) or (is_sharded and _is_shards(value))):
        children = enumerate(value)
    else:
        yield path, value
        return
    for key, child in children:
        yield from leaves(f"{path}.{key}", child, is_sharded)


def to_native(name: str, value: Any, dtype: DType | None) -> Any:
    """One tensor, for a parameter of `dtype` that errors call `name`."""
    if type(value) is Buffer:
        return value._buffer
    if _is_shards(value):
        return [shard._buffer for shard in value]
    return as_named_array(f"argument {name}", value, dtype)


def by_position(
    values: Sequence[Any], names: Sequence[str], dtypes: Sequence[DType | None], is_sharded: bool
) -> list[Any]:
    """The tensors of `values`, for parameters of these names and types."""
    # Most calls give only what needs no conversion, and a tiny one would feel the general way.
    ready: list[Any] = []
    for value, dtype in zip(values, dtypes):  # noqa: B905
        if type(value) is Buffer:
            ready.append(value._buffer)
        elif type(value) is np.ndarray and value.dtype is dtype and value.flags.c_contiguous:
            ready.append(value)
        else:
            break
    if len(ready) == len(values):
        return ready

    parameters = zip(names, dtypes, strict=True)
    tensors = []
    for position, (_, value) in enumerate(leaves("", tuple(values), is_sharded)):
        name, dtype = next(parameters, ("", None))
        tensors.append(to_native(f"`{name}`" if name else str(position), value, dtype))
    return tensors
