"""PyTorch modules as sources."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import torch

from hlostream.export._errors import ExportError, step
from hlostream.export._source import NamedCall, Source, Varying, check_names
from hlostream.export._torch_graph import Graph, inference, tensor_tree, to_array


def of_module(
    module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], varying: Varying
) -> Source:
    call = NamedCall(module.forward, args, kwargs, torch.is_tensor)
    if not call.arguments and (args or kwargs):
        raise ExportError("the examples for a PyTorch module must be torch tensors")
    if "weights" in call.arguments:
        raise ExportError("a module's argument cannot be called 'weights', as its parameters are")
    check_names(varying, call.arguments, "varying")

    def run(**arguments: Any) -> Any:
        return call.apply(module, arguments)

    def reference() -> Any:
        with inference(module):
            examples = jax.tree.map(torch.clone, call.arguments)
            return jax.tree.map(to_array, tensor_tree(run(**examples)))

    graph = Graph(module, run, call.arguments, varying)
    with step("reading the tensors"):
        # `jax.tree.map` would sort the arguments by name.
        arguments = {"weights": graph.weights, **call.arguments}
        arrays = {name: jax.tree.map(to_array, tree) for name, tree in arguments.items()}
    return Source(
        type(module).__name__,
        graph,
        arrays,
        reference,
        weights_argument="weights",
        constraints=graph.constraints,
        needs_x64=True,
    )
