"""JAX functions and flax modules as sources."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from hlostream import _objects
from hlostream.export import _assertions
from hlostream.export._errors import ExportError
from hlostream.export._opening import call_opened, is_array, open_argument
from hlostream.export._source import NamedCall, Source, Updating, check_names, path_key


def of_model(
    model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], weights: str | None
) -> Source:
    linen = sys.modules.get("flax.linen")
    if not callable(model):
        raise ExportError(f"expected a function or a module, found {type(model).__name__}")
    if linen is not None and isinstance(model, linen.Module):
        source = _of_linen(model, args, kwargs)
    elif _objects.is_nnx(model):
        source = _of_nnx(model, type(model).__call__, args, kwargs)
    elif inspect.ismethod(model) and _objects.is_nnx(model.__self__):
        source = _of_nnx(model.__self__, model.__func__, args, kwargs)
    else:
        source = _of_function(model, args, kwargs, weights)

    def reference_for(inputs: dict[str, Any]) -> Any:
        with _assertions.raised_by_jax():
            return jax.block_until_ready(jax.jit(source.function)(**{**source.arguments, **inputs}))

    source.reference_for = reference_for
    source.reference = lambda: reference_for({})
    return source


def _named_call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> NamedCall:
    opened = {name: open_argument(value) for name, value in kwargs.items()}
    return NamedCall(function, list(map(open_argument, args)), opened, is_array)


def _of_function(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], weights: str | None
) -> Source:
    call = _named_call(function, args, kwargs)
    check_names([weights] if weights else [], call.arguments, "weights")

    def apply(**given: Any) -> Updating:
        return call_opened(lambda closed: call.apply(function, closed), call.given | given)

    name = getattr(function, "__name__", type(function).__name__)
    return Source(name, apply, call.arguments, weights_argument=weights)


def _of_linen(module: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Source:
    if not args or not isinstance(args[0], Mapping):
        raise ExportError("a linen module takes its variables first: export(module, variables, x)")
    call = _named_call(module.__call__, args[1:], kwargs)
    leaves, structure = jax.tree.flatten_with_path(args[0])
    examples = {path_key(path): leaf for path, leaf in leaves}
    returns_variables = kwargs.get("mutable", False) is not False
    returns_variables = returns_variables or bool(kwargs.get("capture_intermediates"))

    def apply(weights: Mapping[str, Any], **given: Any) -> Updating:
        variables = jax.tree.unflatten(structure, [weights[key] for key in examples])
        updates = {}

        def run(*arguments: Any, **keywords: Any) -> Any:
            returned = module.apply(variables, *arguments, **keywords)
            if not returns_variables:
                return returned
            result, collections = returned
            made = {name: tree for name, tree in collections.items() if name not in variables}
            changed = {name: tree for name, tree in collections.items() if name in variables}
            for path, leaf in jax.tree.leaves_with_path(changed):
                if (key := path_key(path)) not in weights:
                    raise ExportError(f"the call adds {key} to the variables: leave out {path[0]}")
                if leaf is not weights[key]:
                    updates[key] = leaf
            return (result, made) if jax.tree.leaves(made) else result

        returned = call_opened(lambda closed: call.apply(run, closed), call.given | given)
        return Updating(returned.result, {**returned.updates, "weights": updates})

    return _with_weights(module, apply, examples, call)


def _of_nnx(
    module: Any, method: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Source:
    call = _named_call(method.__get__(module), args, kwargs)

    def run(closed: dict[str, Any]) -> Any:
        return call.apply(method.__get__(closed.pop("weights")), closed)

    def apply(**given: Any) -> Updating:
        return call_opened(run, call.given | given)

    return _with_weights(module, apply, open_argument(module), call)


def _with_weights(module: Any, apply: Any, weights: Any, call: NamedCall) -> Source:
    if "weights" in call.given:
        raise ExportError("a module's argument cannot be called 'weights', as its parameters are")
    arguments = {"weights": weights, **call.arguments}
    return Source(type(module).__name__, apply, arguments, weights_argument="weights")
