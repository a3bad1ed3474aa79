"""PyTorch modules as sources."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import torch

from hlostream.export._errors import ExportError, step
from hlostream.export._source import NamedCall, Source, Varying, check_names
from hlostream.export._torch_call import WEIGHTS, Call, map_arguments, tensor_tree, to_array
from hlostream.export._torch_graph import Graph


def _to_tensor(array: Any, like: torch.Tensor) -> torch.Tensor:
    """It goes by way of bytes, since PyTorch does not know NumPy's `bfloat16`."""
    array = np.array(array, to_array(like).dtype, order="C")
    contents = torch.from_numpy(array.reshape(-1).view(np.uint8))
    return contents.view(like.dtype).reshape(array.shape).to(like.device)


def of_module(
    module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], varying: Varying
) -> Source:
    named = NamedCall(module.forward, args, kwargs, torch.is_tensor)
    has_arrays = any(hasattr(leaf, "dtype") for leaf in jax.tree.leaves([args, dict(kwargs)]))
    if has_arrays and not named.arguments:
        raise ExportError("the examples for a PyTorch module must be torch tensors")
    if WEIGHTS in named.arguments:
        raise ExportError("a module's argument cannot be called 'weights', as its parameters are")
    check_names(varying, named.arguments, "varying")

    fixed = {name: value for name, value in named.given.items() if name not in named.arguments}
    for name, value in fixed.items():
        for leaf in jax.tree.leaves(value):
            if dataclasses.is_dataclass(leaf) and jax.tree.leaves(tensor_tree(leaf)):
                raise ExportError(
                    f"the argument {name!r} holds tensors in a dataclass, where they would be "
                    "constants: use a NamedTuple or a dict"
                )
    call = Call(module, lambda **given: named.apply(module, given), named.arguments, fixed)
    return of_graph(Graph(call, varying))


def of_graph(graph: Graph) -> Source:
    call = graph.call

    def reference_for(arrays: Mapping[str, Any]) -> Any:
        examples = call.examples.items()
        return graph.reference(
            {key: jax.tree.map(_to_tensor, arrays[key], x) for key, x in examples}
        )

    with step("reading the tensors"):
        tensors = {WEIGHTS: graph.weights, **call.examples}
        arrays = map_arguments(lambda _, tensor: to_array(tensor), tensors)
    return Source(
        type(call.module).__name__,
        graph,
        arrays,
        lambda: graph.reference(call.examples),
        weights_argument=WEIGHTS,
        constraints=graph.guards.constraints,
        needs_x64=True,
        reference_for=reference_for,
    )
