"""The results of an export: the function's own, and then the new values of what it updates."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax._src.export import _export
from jax._src.interpreters import mlir
from jaxlib.mlir import ir

from hlostream._results import Rebuild
from hlostream.export._errors import ExportError
from hlostream.export._opening import rebuilding


def name_leaves(trees: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Each leaf, with the name that JAX records for it."""
    return [
        (name + re.sub(r"<flat index (\d+)>", r"\1", jax.tree_util.keystr(path)), leaf)
        for name, tree in trees.items()
        for path, leaf in jax.tree.leaves_with_path(tree)
    ]


def _check_update(name: str, old: Any, new: Any) -> None:
    """The next call must be able to take the new value."""
    old, new = jax.typeof(old), jax.typeof(new)
    if (old.dtype, old.shape) != (new.dtype, new.shape):
        raise ExportError(
            f"{name} is updated from {old.str_short()} to {new.str_short()}, "
            "which the next call could not take"
        )


class Results:
    """Learns what a function returns while it is traced."""

    def __init__(self) -> None:
        self.rebuild: Rebuild | None = None
        """Makes the function's own tree of the ordinary results."""
        self._names: list[str] = []

    def record(
        self, result: Any, updates: Mapping[int, Any], given: Sequence[tuple[str, Any]]
    ) -> Any:
        """What to return to JAX, for a call with the named leaves `given`."""
        self.rebuild = rebuilding(result)
        if not updates:
            return result
        self._names = [name for name, _ in name_leaves({"result": result})]
        for position, new in updates.items():
            name, old = given[position]
            _check_update(name, old, new)
            self._names.append(f"updated.{name}")
        return result, list(updates.values())

    def name(self, exported: jax.export.Exported) -> jax.export.Exported:
        """Gives the updates their names, since JAX begins every name with `result`."""
        if not self._names:
            return exported
        with mlir.make_ir_context(), ir.Location.unknown():
            module = exported.mlir_module(serialized=False)
            main: Any = ir.SymbolTable(module.operation)["main"]
            entries = [{each.name: each.attr for each in old} for old in main.result_attrs]
            # The tokens of ordered effects come first.
            for entry, name in zip(entries[-len(self._names) :], self._names, strict=True):
                entry["jax.result_info"] = ir.StringAttr.get(name)
            main.result_attrs = ir.ArrayAttr.get([ir.DictAttr.get(entry) for entry in entries])
            contents = _export._module_to_bytecode(module)
        return dataclasses.replace(exported, mlir_module_serialized=contents)
