"""A PyTorch computation, traced by `torch.export`, as a JAX function."""

import dataclasses
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from hlostream import _dlpack
from hlostream._arrays import Array
from hlostream.export import _aten
from hlostream.export._errors import ExportError, step
from hlostream.export._source import Varying, axis_names


class SizeError(ExportError):
    """The size of a tensor does not follow from the sizes of the arguments."""


def to_array(tensor: torch.Tensor) -> Array:
    """An array that shares the memory of a tensor on the CPU."""
    return _dlpack.to_array(tensor.detach().cpu().resolve_conj().resolve_neg())


def tensor_tree(value: Any) -> Any:
    """A module's results in containers that JAX knows, with all but the tensors left out."""
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, Mapping):
        return OrderedDict((key, tensor_tree(item)) for key, item in value.items())
    if dataclasses.is_dataclass(value):
        return tensor_tree({f.name: getattr(value, f.name) for f in dataclasses.fields(value)})
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return tensor_tree(value._asdict())
    if isinstance(value, tuple | list):
        return [tensor_tree(item) for item in value]
    return None


@contextmanager
def inference(module: torch.nn.Module) -> Iterator[None]:
    """Puts `module` in evaluation mode for a while, without gradients."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, is_training in modes:
            part.training = is_training


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Gives `torch.export` a module's parameters, and a function from tensors to tensors."""

    def __init__(self, module: torch.nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.module = module
        self.function = function

    def forward(self, tensors: list[torch.Tensor]) -> Any:
        return self.function(tensors)


def _at_least_two(tensor: torch.Tensor, axes: Mapping[int, str]) -> torch.Tensor:
    """A copy that is fit to trace with: PyTorch would take a size of 1 for a constant."""
    for axis in axes:
        if tensor.shape[axis] == 1:
            tensor = torch.cat([tensor, tensor], axis)
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def _needed_nodes(graph: Any, results: list[Any]) -> list[Any]:
    """The nodes that `results` depend on, in order. That leaves PyTorch's assertions out."""
    needed = set(results)
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    return [node for node in graph.nodes if node in needed]


def _describe(node: Any) -> str:
    """The op, and the submodule that it is in."""
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    path = stack[-1][0].removeprefix("module").lstrip(".") if stack else ""
    return f"{node.target} (in {path})" if path else str(node.target)


class _Sizes:
    """JAX's size for each of PyTorch's symbolic ones that a tensor has had.

    The two simplify differently, so JAX may not see that a size which PyTorch works out anew is one
    that it has already.
    """

    def __init__(self) -> None:
        self._known: dict[Any, Any] = {}

    def learn(self, traced: Any, value: Any) -> None:
        if isinstance(traced, torch.Tensor):
            for symbolic, size in zip(traced.shape, value.shape, strict=True):
                if isinstance(symbolic, torch.SymInt):
                    self._known.setdefault(symbolic.node.expr, size)

    def get(self, traced: Any, default: Any) -> Any:
        if not isinstance(traced, torch.SymInt):
            return default
        expression = traced.node.expr
        return int(expression) if expression.is_Integer else self._known.get(expression, default)


class Graph:
    """What `function` does with the parameters of `module`, and with arguments like `examples`.

    Calling it, with `weights` and those arguments by name, does the same in JAX.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        function: Callable[..., Any],
        examples: Mapping[str, Any],
        varying: Varying,
    ) -> None:
        self._names = list(examples)
        tensors = []
        axes = []
        for name, tree in examples.items():
            for tensor in jax.tree.leaves(tree):
                axes.append(axis_names(name, tensor.ndim, varying))
                tensors.append(_at_least_two(tensor, axes[-1]))
        structure = jax.tree.structure(list(examples.values()))

        def flat(tensors: list[torch.Tensor]) -> Any:
            arguments = zip(self._names, jax.tree.unflatten(structure, tensors), strict=True)
            results, self._structure = jax.tree.flatten(tensor_tree(function(**dict(arguments))))
            return results

        sizes = [dict.fromkeys(names, torch.export.Dim.DYNAMIC) for names in axes]
        shapes = (sizes,) if any(axes) else None
        with inference(module), warnings.catch_warnings():
            # PyTorch's tracer sets off its own deprecation warnings.
            warnings.simplefilter("ignore", FutureWarning)
            with step(f"tracing {type(module).__name__} with torch.export"):
                traced = torch.export.export(
                    _Flat(module, flat), (tensors,), dynamic_shapes=shapes, strict=False
                )
            with step("decomposing PyTorch's ops"):
                traced = self._decompose(traced)

        self.weights: dict[str, torch.Tensor] = {}
        """The parameters and persistent buffers that it reads. A tied one has its first name."""
        self._read_inputs(module, traced)
        self.constraints = self._find_constraints(traced, axes)
        """The bounds that the module puts on the dimensions that vary."""

    def _decompose(self, traced: Any) -> Any:
        """Rewrites the graph until all its ops have rules."""
        table = _aten.decompositions()
        while True:
            traced = traced.run_decompositions(dict(table))
            missing = self._select_nodes(traced)
            further = _aten.further_decompositions([node.target for node in missing])
            if further.keys() <= table.keys():
                break
            table = further | table
        if missing:
            firsts = {node.target: node for node in reversed(missing)}
            ops = ", ".join(map(_describe, reversed(firsts.values())))
            raise ExportError(f"there is no rule to export {ops}")
        for node in self._nodes:
            if free_unbacked_symbols(tuple(getattr(self._traced[node.name], "shape", ()))):
                raise SizeError(f"the size of {_describe(node)} depends on data")
        return traced

    def _select_nodes(self, traced: Any) -> list[Any]:
        """Chooses the nodes to evaluate, and returns those that have no rule."""
        outputs = zip(
            traced.graph_signature.output_specs, traced.graph.output_node().args[0], strict=True
        )
        self._results = [node for spec, node in outputs if spec.kind == OutputKind.USER_OUTPUT]
        needed = _needed_nodes(traced.graph, self._results)
        self._needed = {node.name for node in needed}
        self._traced = {node.name: node.meta.get("val") for node in traced.graph.nodes}
        self._nodes = [node for node in needed if node.op == "call_function"]
        return [node for node in self._nodes if not _aten.has_rule(node.target)]

    def _read_inputs(self, module: torch.nn.Module, traced: Any) -> None:
        """Sorts the graph's inputs into arguments, weights and constants."""
        for name in traced.graph_signature.buffers_to_mutate.values():
            message = (
                f"the export does not keep the module's updates to {name.removeprefix('module.')}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=5)

        named = dict(module.named_parameters(remove_duplicate=False))
        named |= module.named_buffers(remove_duplicate=False)
        first_names = {id(tensor): name for name, tensor in reversed(named.items())}
        self._arguments: list[str] = []
        self._weight_names: dict[str, str] = {}
        self._constants: dict[str, Array] = {}
        for spec in traced.graph_signature.input_specs:
            node_name = spec.arg.name
            if spec.kind == InputKind.USER_INPUT:
                self._arguments.append(node_name)
            elif node_name not in self._needed:
                continue
            elif spec.kind == InputKind.PARAMETER or spec.persistent:
                tensor = named[spec.target.removeprefix("module.")]
                self._weight_names[node_name] = first_names[id(tensor)]
                self.weights[first_names[id(tensor)]] = tensor
            else:
                self._constants[node_name] = to_array(traced.constants[spec.target])

    def _find_constraints(self, traced: Any, axes: list[dict[int, str]]) -> list[str]:
        constraints = set()
        for node_name, names in zip(self._arguments, axes, strict=True):
            for axis, name in names.items():
                size = self._traced[node_name].shape[axis]
                bounds = traced.range_constraints.get(size.node.expr)
                if bounds is None:
                    continue
                # PyTorch assumes 2 or more of any size, whether or not the module needs it.
                if bounds.lower > 2:
                    constraints.add(f"{name} >= {bounds.lower}")
                if bounds.upper < 2**31:
                    constraints.add(f"{name} <= {bounds.upper}")
        return sorted(constraints)

    def __call__(self, weights: Mapping[str, Any], **arguments: Any) -> Any:
        tensors = jax.tree.leaves([arguments[name] for name in self._names])
        values = dict(zip(self._arguments, tensors, strict=True))
        values |= {node: weights[name] for node, name in self._weight_names.items()}
        values |= {node: jnp.asarray(array) for node, array in self._constants.items()}
        sizes = _Sizes()
        for name, tensor in zip(self._arguments, tensors, strict=True):
            sizes.learn(self._traced[name], tensor)

        def read(node: Any) -> Any:
            return sizes.get(self._traced[node.name], values[node.name])

        for node in self._nodes:
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), read)
            traced = self._traced[node.name]
            shape = [sizes.get(size, size) for size in getattr(traced, "shape", ())]
            with step(f"converting {_describe(node)}"):
                values[node.name] = _aten.apply(node.target, args, kwargs, traced, shape)
            sizes.learn(traced, values[node.name])
        return jax.tree.unflatten(self._structure, [values[node.name] for node in self._results])
