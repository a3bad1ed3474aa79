"""Takes the sizes that depend on data out of `y[mask] = f(x[mask])`, and so `y[mask] += 1`.

If `f` works on each element alone, that is `where(mask, f(x), y)`.
"""

from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

_aten = torch.ops.aten
_COPIES = (_aten._to_copy.default, _aten.alias.default, _aten.clone.default)
# On integers, they could fail at an element that the mask leaves out.
_DIVISIONS = (_aten.div, _aten.floor_divide, _aten.fmod, _aten.remainder)


def _is_selection(node: Node) -> bool:
    return bool(free_unbacked_symbols(tuple(getattr(node.meta.get("val"), "shape", ()))))


def _are_same(one: Any, other: Any) -> bool:
    """Whether two arguments are computed in the same way, as a mask that is written twice is."""
    if isinstance(one, Node) and isinstance(other, Node):
        is_same_op = one.op == "call_function" and one.target == other.target
        calls = [(*node.args, *node.kwargs.items()) for node in (one, other)]
        return one is other or (is_same_op and _are_same(*calls))
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_are_same, one, other))
    return bool(one == other)


def _is_elementwise(node: Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        return False
    if node.target.overloadpacket in _DIVISIONS:
        return bool(node.meta["val"].is_floating_point())
    return node.target in _COPIES or torch.Tag.pointwise in node.target.tags


class _Assignment:
    """`y[indices] = values`, in which the last index is a mask and any others are `:`."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.y, self.indices, self.values = node.args
        self.mask = self.indices[-1]
        self.rank = self.y.meta["val"].ndim
        self.free_axes = self.rank - (len(self.indices) - 1) - self.mask.meta["val"].ndim
        self.whole: dict[Node, Node] = {}
        """For each node that holds the selected elements, one that holds them all."""

    def can_widen(self, node: Node) -> bool:
        if not _is_selection(node):
            value = node.meta["val"]
            return not free_unbacked_symbols(value) and getattr(value, "ndim", 0) <= self.free_axes
        if node.target is _aten.index.Tensor:
            x, indices = node.args
            return x.meta["val"].ndim == self.rank and _are_same(indices, self.indices)
        return _is_elementwise(node) and all(map(self.can_widen, node.all_input_nodes))

    def call(self, op: Any, *args: Any, **kwargs: Any) -> Node:
        with self.node.graph.inserting_before(self.node):
            node = self.node.graph.call_function(op, args, kwargs)
        args, kwargs = torch.fx.map_arg((args, kwargs), lambda each: each.meta["val"])
        with self.y.meta["val"].fake_mode:
            node.meta = self.node.meta | {"val": op(*args, **kwargs)}
        return node

    def widen(self, node: Node) -> Node:
        if not _is_selection(node):
            return node
        if node.target is _aten.index.Tensor:
            self.whole[node] = node.args[0]
        elif node not in self.whole:
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), self.widen)
            self.whole[node] = self.call(node.target, *args, **kwargs)
        return self.whole[node]

    def rewrite(self) -> None:
        mask = self.mask
        for _ in range(self.free_axes):
            mask = self.call(_aten.unsqueeze.default, mask, -1)
        chosen = self.call(_aten.where.self, mask, self.widen(self.values), self.y)
        self.node.replace_all_uses_with(chosen)
        self.node.graph.erase_node(self.node)
        for node in reversed(self.whole):
            _erase_if_only_asserted(node)


def _erase_if_only_asserted(node: Node) -> None:
    """PyTorch asserts bounds on the number of selected elements, which nothing needs any more."""
    dependents = {node}
    for each in node.graph.nodes:
        if dependents.intersection(each.all_input_nodes):
            if each.op == "output" or torch.is_tensor(each.meta.get("val")):
                return
            dependents.add(each)
    for each in sorted(dependents, reverse=True):
        node.graph.erase_node(each)


def select_by_masks(graph: torch.fx.Graph) -> None:
    """Rewrites the assignments of a decomposed graph, in place."""
    for node in graph.find_nodes(op="call_function", target=_aten.index_put.default):
        *others, mask = node.args[1]
        if len(node.args) > 3 or any(others) or mask is None or not _is_selection(node.args[2]):
            continue
        assignment = _Assignment(node)
        if mask.meta["val"].dtype == torch.bool and assignment.can_widen(assignment.values):
            assignment.rewrite()
