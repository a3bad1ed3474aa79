"""The nodes of a PyTorch graph: which of them matter, and their values in JAX."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch.export._remove_effect_tokens_pass import _remove_effect_tokens
from torch.utils import _pytree

from hlostream.export import _aten, _torch_control, _torch_numbers, _torch_recurrent
from hlostream.export._errors import ExportError, step
from hlostream.export._torch_numbers import Sizes, depends_on_data

# The rules that are about the graph, and take the nodes' values as they are.
_RULES = _torch_control.RULES | _torch_control.ASSERTIONS | _torch_recurrent.RULES
_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)
_LAYOUT_OPS = ("aten.sym_stride", "aten.sym_storage_offset")
_SIZE_OPS = ("aten.sym_size", "aten.sym_numel", *_LAYOUT_OPS)


def _submodule(node: Any) -> str:
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    path = stack[-1][0].removeprefix("module").lstrip(".") if stack else ""
    return f" (in {path})" if path else ""


def _describe(node: Any) -> str:
    """The op, and the submodule that it is in."""
    return f"{node.target}{_submodule(node)}"


def _is_number(node: Any) -> bool:
    return isinstance(node.meta.get("val"), _NUMBERS)


def _is_arithmetic(node: Any) -> bool:
    return _is_number(node) and _torch_numbers.has_rule(node.target)


def _follows_from_sizes(node: Any) -> bool:
    """Whether `node` is a number that its symbolic value gives, with no need of other nodes."""
    if not _is_number(node) or depends_on_data(node.meta["val"]):
        return False
    # PyTorch may know an `item()` only because of an assertion, which needs the real one.
    if _is_arithmetic(node):
        return all(map(_follows_from_sizes, node.all_input_nodes))
    return node.op == "placeholder" or str(node.target).startswith(_SIZE_OPS)


def _subgraphs(node: Any) -> Iterator[Any]:
    for each in node.all_input_nodes:
        if each.op == "get_attr":
            yield operator.attrgetter(each.target)(node.graph.owning_module).graph


def _is_about_layout(node: Any) -> bool:
    if _is_arithmetic(node):
        return any(map(_is_about_layout, node.all_input_nodes))
    return str(node.target).startswith(_LAYOUT_OPS)


def _asserts(node: Any) -> bool:
    """Whether `node` may fail on data. What is asserted of sizes is among the guards."""
    if node.op == "call_function" and node.target in _torch_control.ASSERTIONS:
        inputs = node.all_input_nodes
        return not all(_follows_from_sizes(each) or _is_about_layout(each) for each in inputs)
    return any(_asserts(inner) for graph in _subgraphs(node) for inner in graph.nodes)


def _outputs(graph: Any) -> list[Any]:
    return list(graph.output_node().all_input_nodes)


def needed(graph: Any, *wanted: Iterable[Any]) -> list[Any]:
    """The nodes that those in `wanted` and the assertions depend on, in order."""
    found = {node for nodes in wanted for node in nodes} | set(filter(_asserts, graph.nodes))
    for node in reversed(graph.nodes):
        if node in found and not _follows_from_sizes(node):
            found.update(node.all_input_nodes)
    return [node for node in graph.nodes if node in found]


def _calls(graph: Any) -> Iterator[Any]:
    """The ops that evaluating `graph` applies, with those of its branches and loops."""
    for node in needed(graph, _outputs(graph)):
        if node.op == "call_function" and not _follows_from_sizes(node):
            yield node
            for inner in _subgraphs(node):
                yield from _calls(inner)


def _without_rules(graph: Any) -> list[Any]:
    return [
        node
        for node in _calls(graph)
        if not (_is_arithmetic(node) or node.target in _RULES or _aten.has_rule(node.target))
    ]


def _list(nodes: Sequence[Any]) -> str:
    firsts = {node.target: node for node in reversed(nodes)}
    return ", ".join(map(_describe, reversed(firsts.values())))


def decompose(program: Any) -> Any:
    """Rewrites an exported program until all its ops have rules."""
    table = _aten.decompositions()
    first: list[Any] = []
    while True:
        program = _remove_effect_tokens(program.run_decompositions(dict(table)))
        missing = _without_rules(program.graph)
        first = first or missing
        further = _aten.further_decompositions([node.target for node in missing])
        if further.keys() <= table.keys():
            break
        table = further | table
    for module in program.graph_module.modules():
        _aten.select_by_masks(module.graph)

    for node in _calls(program.graph):
        tensors = _pytree.tree_leaves(node.meta.get("val"))
        if any(depends_on_data(size) for each in tensors for size in getattr(each, "shape", ())):
            raise ExportError(f"the size of {_describe(node)} depends on data")
    if missing := _without_rules(program.graph):
        remaining = {node.target for node in missing}
        origins = [node for node in first if node.target not in remaining]
        origin = f", after decomposing {_list(origins)}" if origins else ""
        raise ExportError(f"there is no rule to export {_list(missing)}{origin}")
    return program


class Evaluation:
    """JAX's values for the nodes of one graph."""

    def __init__(self, inputs: dict[Any, Any], sizes: Sizes) -> None:
        self._values = dict(inputs)
        self._sizes = sizes

    def run(self, nodes: Iterable[Any]) -> None:
        for node in nodes:
            if node.op == "get_attr":
                graph = operator.attrgetter(node.target)(node.graph.owning_module).graph
                self._values[node] = partial(self._run_subgraph, graph)
            elif node.op == "call_function" and not _follows_from_sizes(node):
                with step(f"converting {_describe(node)}"):
                    self._values[node] = self._apply(node)
            if node in self._values:
                self._sizes.learn(node.meta.get("val"), self._values[node])

    def read(self, node: Any) -> Any:
        """The value of `node`. A number is a size, and not an array, if PyTorch knows it as one."""
        if _is_number(node) and not depends_on_data(node.meta["val"]):
            return self._sizes.value(node.meta["val"])
        return self._values[node]

    def _read_as_computed(self, node: Any) -> Any:
        return self.read(node) if _follows_from_sizes(node) else self._values[node]

    def _apply(self, node: Any) -> Any:
        is_assertion = node.target in _torch_control.ASSERTIONS
        read = self._read_as_computed if is_assertion or _is_arithmetic(node) else self.read
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), read)
        if _is_arithmetic(node):
            return _torch_numbers.apply(node.target, args)
        if is_assertion:
            return _RULES[node.target](_submodule(node), *args, **kwargs)
        if node.target in _RULES:
            return _RULES[node.target](*args, **kwargs)
        traced = node.meta.get("val")
        shape = [self._sizes.value(size) for size in getattr(traced, "shape", ())]
        return _aten.apply(node.target, args, kwargs, traced, shape)

    def _run_subgraph(self, graph: Any, *arguments: Any) -> Any:
        inputs = dict(zip(graph.find_nodes(op="placeholder"), arguments, strict=True))
        inner = Evaluation(inputs, self._sizes)
        inner.run(needed(graph, _outputs(graph)))
        return torch.fx.map_arg(graph.output_node().args[0], inner.read)
