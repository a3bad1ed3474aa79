"""A PyTorch computation, traced by `torch.export`, as a JAX function."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import torch

from hlostream.export import _torch_probes
from hlostream.export._source import Updating, Varying, axis_names
from hlostream.export._torch_call import WEIGHTS, Call, Place, by_place, to_array
from hlostream.export._torch_nodes import Evaluation
from hlostream.export._torch_trace import Trace


class Graph:
    """What a call does with its module's tensors, and with arguments like its examples.

    Calling it, with `weights` and those arguments by name, does the same in JAX, which must have
    its 64-bit types enabled.
    """

    def __init__(self, call: Call, varying: Varying) -> None:
        self.call = call
        self._trace = trace = Trace(call, varying)
        _torch_probes.refuse_hidden_state(trace)
        self.guards = trace.guards
        _torch_probes.guard_ones(trace)

        self.updated: list[Place] = list(trace.updates)
        read = [trace.inputs[node] for node in trace.nodes if node in trace.inputs]
        places = [place for place in read if place in trace.persistent] + self.updated
        self.weights: dict[str, torch.Tensor] = {
            key: trace.held[key] for argument, key in places if argument == WEIGHTS
        }
        """The parameters and persistent buffers that it reads, and whatever else it writes."""

    def __call__(self, weights: Mapping[str, Any], **arguments: Any) -> Any:
        trace = self._trace
        tensors = by_place({WEIGHTS: {key: weights[key] for key in self.weights}, **arguments})
        sizes = {
            size: tensor.shape[axis]
            for (name, _), tensor in by_place(arguments).items()
            for axis, size in axis_names(name, tensor.ndim, trace.varying).items()
        }
        self.guards.check(sizes)

        inputs = {}
        for node in trace.nodes:
            if node in trace.constants:
                inputs[node] = jnp.asarray(to_array(trace.constants[node]))
            elif (place := trace.inputs.get(node)) in tensors:
                inputs[node] = tensors[place]
            elif place is not None:
                inputs[node] = jnp.asarray(to_array(trace.held[place[1]]))
        evaluation = Evaluation(inputs, self.guards.sizes(sizes))
        evaluation.run(trace.nodes)
        result = jax.tree.unflatten(trace.structure, map(evaluation.read, trace.results))
        return self._with_updates(result, lambda place: evaluation.read(trace.updates[place]))

    def reference(self, arguments: Mapping[str, Any]) -> Any:
        """What PyTorch gives for these tensors, as arrays."""
        with self.call.on_copies(self.updated):
            result, after = self.call.run(arguments)
        return jax.tree.map(to_array, self._with_updates(result, after.__getitem__))

    def _with_updates(self, result: Any, new_value: Callable[[Place], Any]) -> Any:
        updates: dict[str, dict[str, Any]] = {}
        for argument, key in self.updated:
            updates.setdefault(argument, {})[key] = new_value((argument, key))
        return Updating(result, updates) if updates else result
