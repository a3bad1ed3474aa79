"""Running a module to find what its trace cannot show: hidden state, and special sizes of 1."""

from collections.abc import Collection, Mapping
from itertools import combinations
from typing import Any

import jax
import torch
from torch._export.utils import _compiling_state_context

from hlostream.export._errors import ExportError, step
from hlostream.export._source import axis_names
from hlostream.export._torch_call import WEIGHTS, by_place, map_arguments
from hlostream.export._torch_trace import Trace


def _agree(found: list[Any], expected: list[Any]) -> bool:
    """Whether the tensors are the same, but for rounding."""
    if [x.shape for x in found] != [x.shape for x in expected]:
        return False
    for ours, theirs in zip(found, expected, strict=True):
        margin = 0.0
        if theirs.numel() and (theirs.is_floating_point() or theirs.is_complex()):
            magnitude = float(theirs.abs().nan_to_num(0, 0, 0).max())
            margin = magnitude * (5e-2 if theirs.element_size() < 4 else 1e-3)
        if not torch.allclose(ours.to(theirs.dtype), theirs, 0, margin, equal_nan=True):
            return False
    return True


def _varied(arguments: Mapping[str, Any]) -> Any:
    """Values near the examples', since zeros or ones could hide a difference."""
    random = torch.Generator().manual_seed(0)

    def vary(_: str, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point():
            return tensor if tensor.any() else torch.ones_like(tensor)
        shares = torch.rand(tensor.shape, generator=random).to(tensor)
        return tensor * (1 - shares / 8) if tensor.any() else shares

    return map_arguments(vary, arguments)


def _valid_inputs(trace: Trace, arguments: Mapping[str, Any]) -> Any:
    """Varied values if the module takes them, and otherwise `arguments`."""
    varied = _varied(arguments)
    try:
        with trace.call.on_copies(trace.updates):
            trace.call.run(varied)
    except Exception:  # noqa: BLE001 (a module may assert anything of its inputs)
        return arguments
    return varied


def refuse_hidden_state(trace: Trace) -> None:
    """Raises if one call affects the next in a way that the program's updates do not carry."""
    if not trace.other_changes:
        return
    call = trace.call

    def second_call() -> list[Any]:
        result, after = call.run(call.examples)
        return [*jax.tree.leaves(result), *(after[place] for place in trace.updates)]

    carried = {id(trace.held[key]) for argument, key in trace.updates if argument == WEIGHTS}
    carried_names = [name for name, tensor in trace.held.items() if id(tensor) in carried]
    with step("calling the module twice, since it changes its attributes"):
        others = _valid_inputs(trace, call.examples)
        with call.on_copies(trace.updates):
            call.run(others)
            between = call.attributes()
            held = between.tensors()
            copies = {id(held[name]): held[name].clone() for name in carried_names}
            state = {name: copies[id(held[name])] for name in carried_names}
            found = second_call()
            changed_again = between.changes(call.attributes())
        # A program's second call has that state, and all else as it was traced.
        with call.on_copies(trace.updates):
            call.attributes().replace(state)
            expected = second_call()

    # A count of calls may matter only much later.
    names = [name for name in changed_again if type(trace.other_changes.get(name)) is int]
    if not _agree(found, expected):
        names = list(trace.other_changes)
    if names:
        raise ExportError(
            f"the module keeps state in {', '.join(names[:4])}, which a program cannot carry from "
            "call to call: keep it in a tensor of one shape that the module has from the start"
        )


class _Path(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Notes each function that gives a tensor."""

    def __init__(self) -> None:
        super().__init__()
        self.functions: list[Any] = []

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.functions.append(function)
        return result


def _run_as_traced(trace: Trace, arguments: Mapping[str, Any]) -> tuple[list[Any], Any, Any]:
    """The functions that a call uses, and what `Call.run` gives.

    Libraries take shortcuts for small inputs unless they are told that they are being traced.
    """
    with trace.call.on_copies(trace.updates), _compiling_state_context(), _Path() as path:
        result, after = trace.call.run(arguments)
    return path.functions, result, after


class _Replay(torch.fx.Interpreter):  # type: ignore[misc]
    """Runs a trace in PyTorch, and raises at a tensor that lacks the shape that was traced."""

    def __init__(self, trace: Trace, sizes: Mapping[str, int]) -> None:
        super().__init__(trace.program.graph_module)
        self._sizes = trace.guards.sizes(sizes)
        self._needed = set(trace.nodes)

    def run_node(self, node: Any) -> Any:
        value = super().run_node(node)
        traced = node.meta.get("val")
        if node in self._needed and torch.is_tensor(traced):
            shape = tuple(map(self._sizes.value, traced.shape))
            if value.shape != shape:
                raise ValueError(f"{node.target} was traced with the shape {shape}")
        return value

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        # Real kernels may lay out their results otherwise than the traced ones.
        is_view = target is torch.ops.aten.view.default
        return super().call_function(torch.reshape if is_view else target, args, kwargs)


def _resized(trace: Trace, arguments: Mapping[str, Any], sizes: Mapping[str, int]) -> Any:
    """The first element along each axis that has one of these sizes, repeated."""

    def resize(name: str, tensor: torch.Tensor) -> torch.Tensor:
        for axis, size in axis_names(name, tensor.ndim, trace.varying).items():
            if size in sizes:
                tensor = torch.cat([tensor.narrow(axis, 0, 1)] * sizes[size], axis)
        return tensor

    return map_arguments(resize, arguments)


def _holds_with_ones(trace: Trace, arguments: Mapping[str, Any], names: Collection[str]) -> bool:
    """Whether the module then makes the same calls, and gives what the trace gives."""
    ones = dict.fromkeys(names, 1)
    sizes = trace.guards.examples | ones
    if not trace.guards.admit(sizes):
        return False
    single = _resized(trace, arguments, ones)
    repeated = _resized(trace, arguments, {name: trace.guards.examples[name] for name in names})
    tensors = by_place({WEIGHTS: trace.held, **single})
    inputs = trace.constants | {node: tensors[place] for node, place in trace.inputs.items()}
    graph = trace.program.graph
    try:
        usual_path, _, _ = _run_as_traced(trace, repeated)
        path, result, after = _run_as_traced(trace, single)
        with torch.no_grad():
            given = [inputs[node] for node in graph.find_nodes(op="placeholder")]
            outputs = _Replay(trace, sizes).run(*given)
    except Exception:  # noqa: BLE001 (whichever of the two fails, the trace does not hold)
        return False
    values = dict(zip(graph.output_node().args[0], outputs, strict=True))
    found = [values[node] for node in [*trace.results, *trace.updates.values()]]
    expected = [*jax.tree.leaves(result), *(after[place] for place in trace.updates)]
    return path == usual_path and _agree(found, expected)


def guard_ones(trace: Trace) -> None:
    """Adds guards for each choice of sizes that are 1. PyTorch assumes that none is."""
    guards = trace.guards
    names = list(guards.examples)
    arguments = _valid_inputs(trace, trace.examples) if names else {}
    choices = [each for count in range(len(names)) for each in combinations(names, count + 1)]
    holding = [chosen for chosen in choices if _holds_with_ones(trace, arguments, chosen)]
    for chosen in choices:
        if chosen not in holding:
            guards.refuse_ones(chosen)
        elif len(chosen) < len(names):
            # The module may then branch on the other sizes in a way that it otherwise does not.
            try:
                others = trace.guards_for(_resized(trace, arguments, dict.fromkeys(chosen, 1)))
            except ExportError:
                guards.refuse_ones(chosen)
            else:
                guards.restrict_ones(chosen, others)
