"""JAX functions and flax modules as sources."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import jax

from hlostream.export._errors import ExportError
from hlostream.export._source import NamedCall, Source, check_names, is_random_key, path_key


def _is_array(value: Any) -> bool:
    # A Python boolean is nearly always a switch, such as `train`, that the function branches on.
    return (
        hasattr(value, "dtype") and hasattr(value, "shape") or type(value) in (int, float, complex)
    )


def of_model(
    model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], weights: str | None
) -> Source:
    linen = sys.modules.get("flax.linen")
    nnx = sys.modules.get("flax.nnx")
    if linen is not None and isinstance(model, linen.Module):
        source = _of_linen(model, args, kwargs)
    elif nnx is not None and isinstance(model, nnx.Module):
        source = _of_nnx(nnx, model, args, kwargs)
    elif callable(model):
        source = _of_function(model, args, kwargs, weights)
    else:
        raise ExportError(f"expected a function or a module, found {type(model).__name__}")
    source.reference = lambda: jax.jit(source.function)(**source.arguments)
    return source


def _of_function(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], weights: str | None
) -> Source:
    call = NamedCall(function, args, kwargs, _is_array)
    check_names([weights] if weights else [], call.arguments, "weights")
    name = getattr(function, "__name__", type(function).__name__)
    return Source(
        name, lambda **given: call.apply(function, given), call.arguments, weights_argument=weights
    )


def _of_linen(module: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Source:
    if not args or not isinstance(args[0], Mapping):
        raise ExportError("a linen module takes its variables first: export(module, variables, x)")
    call = NamedCall(module.__call__, args[1:], kwargs, _is_array)
    leaves, structure = jax.tree.flatten_with_path(args[0])
    examples = {path_key(path): leaf for path, leaf in leaves}

    def apply(weights: Mapping[str, Any], **given: Any) -> Any:
        variables = jax.tree.unflatten(structure, [weights[key] for key in examples])
        return call.apply(lambda *args, **kwargs: module.apply(variables, *args, **kwargs), given)

    return _with_weights(module, apply, examples, call)


def _of_nnx(nnx: Any, module: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Source:
    call = NamedCall(module.__call__, args, kwargs, _is_array)
    definition, state = nnx.split(module)
    leaves, structure = jax.tree.flatten_with_path(state)
    everything = {path_key(path).removesuffix(".value"): leaf for path, leaf in leaves}
    # Random keys have no type in a checkpoint, so they stay in the program.
    examples = {key: leaf for key, leaf in everything.items() if not is_random_key(leaf)}

    def apply(weights: Mapping[str, Any], **given: Any) -> Any:
        values = [weights.get(key, leaf) for key, leaf in everything.items()]
        return call.apply(nnx.merge(definition, jax.tree.unflatten(structure, values)), given)

    return _with_weights(module, apply, examples, call)


def _with_weights(module: Any, apply: Any, weights: Mapping[str, Any], call: NamedCall) -> Source:
    if "weights" in call.arguments:
        raise ExportError("a module's argument cannot be called 'weights', as its parameters are")
    arguments = {"weights": weights, **call.arguments}
    return Source(type(module).__name__, apply, arguments, weights_argument="weights")
