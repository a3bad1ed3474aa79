"""From a source to the bytes of a serialised `jax.export`."""

import dataclasses
import inspect
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import jax
from jax.extend import core

from hlostream._objects import is_ref
from hlostream._program import Program
from hlostream.export import _assertions, _outfeed, _require, _results
from hlostream.export._errors import ExportError, step
from hlostream.export._source import Source, Varying, axis_names, check_names

# Each op keeps the line that made it, with the file's name but not its folders.
_LOCATION_SETTINGS = {
    "jax_traceback_in_locations_limit": 1,
    "jax_hlo_source_file_canonicalization_regex": r".*[/\\]",
}
_PYTHON_CALLBACKS = ("pure_callback", "io_callback")


@contextmanager
def _without_paths() -> Iterator[None]:
    before = {name: getattr(jax.config, name) for name in _LOCATION_SETTINGS}
    try:
        for name, value in _LOCATION_SETTINGS.items():
            jax.config.update(name, value)
        yield
    finally:
        for name, value in before.items():
            jax.config.update(name, value)


def _specifications(source: Source, varying: Varying) -> list[Any]:
    """The examples, with symbolic sizes for the dimensions that vary."""
    scope = jax.export.SymbolicScope(list(source.constraints))

    def specify(name: str, example: Any) -> Any:
        shape = list(getattr(example, "shape", ()))
        axes = axis_names(name, len(shape), varying)
        for axis, dimension in axes.items():
            (shape[axis],) = jax.export.symbolic_shape(dimension, scope=scope)
        return jax.ShapeDtypeStruct(shape, example.dtype) if axes else example

    return [
        jax.tree.map(lambda example, name=name: specify(name, example), tree)
        for name, tree in source.arguments.items()
    ]


def _jitted(source: Source, donate: Collection[str], results: _results.Results) -> Any:
    names = list(source.arguments)

    def function(*values: Any) -> Any:
        arguments = dict(zip(names, values, strict=True))
        given = _results.name_leaves(arguments)
        return results.record(*source.split(source.function(**arguments)), given)

    # JAX takes the names that it records from these two.
    parameters = [
        inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names
    ]
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    function.__name__ = function.__qualname__ = source.name
    return jax.jit(function, keep_unused=True, donate_argnames=list(donate))


def _custom_targets(jaxpr: Any, found: set[str], seen: set[int]) -> set[str]:
    """Adds to `found` the custom calls in `jaxpr`, which the application is to bind."""
    seen.add(id(jaxpr))
    for equation in jaxpr.eqns:
        if equation.primitive.name == "ffi_call":
            found.add(equation.params["target_name"])
        elif equation.primitive.name in _PYTHON_CALLBACKS and not _assertions.is_assertion(
            equation
        ):
            raise ExportError(
                f"{equation.primitive.name} cannot be exported, since it holds a Python function: "
                "call a target of your own with jax.ffi.ffi_call, and bind that when you run it"
            )
        for inner in core.jaxprs_in_params(equation.params):
            if id(inner) not in seen:
                _custom_targets(inner, found, seen)
    return found


def _serialise(exported: jax.export.Exported) -> bytes:
    """JAX saves only the trees and effects that it could make again, and the runtime needs neither.

    The names of arguments and results are in the module.
    """
    arguments = (tuple(range(len(exported.in_avals))), dict[str, int]())
    plain = dataclasses.replace(
        exported,
        in_tree=jax.tree.structure(arguments),
        out_tree=jax.tree.structure(tuple(range(len(exported.out_avals)))),
        ordered_effects=(),
        unordered_effects=(),
    )
    return bytes(plain.serialize())


def lower(source: Source, varying: Varying, donate: Collection[str] = ()) -> tuple[Program, int]:
    """The program without its weights, and the number of devices that it needs."""
    check_names(varying, source.arguments, "varying")
    check_names(donate, source.arguments, "donate")
    callbacks = _outfeed.CallbackRules()
    results = _results.Results()
    with source.precision(), _without_paths():
        with step("reading the dimensions that vary"):
            specifications = _specifications(source, varying)
        with step(f"tracing {source.name} with JAX"):
            function = _jitted(source, donate, results)
            traced = function.trace(*specifications).jaxpr
        if any(map(is_ref, traced.consts)):
            raise ExportError(f"{source.name} closes over a ref: make that an argument")
        targets = _custom_targets(traced.jaxpr, {_outfeed.TARGET, _require.TARGET}, set())
        with step("lowering to StableHLO"):
            export = jax.export.export(
                function,
                platforms=["cpu"],
                disabled_checks=list(
                    map(jax.export.DisabledSafetyCheck.custom_call, sorted(targets))
                ),
                _override_lowering_rules=callbacks.overrides() + _assertions.OVERRIDES,
            )
            exported = results.name(export(*specifications))
            program = Program.from_bytes(_serialise(exported))
    program._formats = callbacks.formats
    program._weights_argument = source.weights_argument
    program._rebuild = results.rebuild
    return program, exported.nr_devices
