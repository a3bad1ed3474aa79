"""What `torch.export` makes of a call: its graph, and what the graph reads and writes."""

import copy
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import jax
import torch
from torch.export.graph_signature import InputKind, OutputKind

from hlostream.export import _torch_nodes, _torch_recurrent
from hlostream.export._errors import ExportError, step
from hlostream.export._source import Varying, axis_names
from hlostream.export._torch_attributes import inference
from hlostream.export._torch_call import WEIGHTS, Call, Place, by_place, map_arguments, tensor_tree
from hlostream.export._torch_data import DataMode
from hlostream.export._torch_guards import Guards


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Gives `torch.export` a module's parameters, and a function from tensors to tensors."""

    def __init__(self, module: torch.nn.Module, function: Any) -> None:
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
    tensor = tensor.detach().resolve_conj().resolve_neg()
    return tensor.clone(memory_format=torch.contiguous_format)


def _varying_axes(name: str, tensor: torch.Tensor, varying: Varying) -> dict[int, str]:
    names = axis_names(name, tensor.ndim, varying)
    return {axis: size for axis, size in names.items() if tensor.shape[axis] != 1}


@contextmanager
def _without_deprecations() -> Iterator[None]:
    """PyTorch's tracer sets off its own deprecation warnings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        yield


def _fits(new: Any, old: Any) -> bool:
    """Whether `new` can take the place of the tensor `old`. Comparing sizes would fix them."""
    are_tensors = torch.is_tensor(new) and torch.is_tensor(old)
    return are_tensors and (new.dtype, str(new.shape)) == (old.dtype, str(old.shape))


def _assigned_arguments(
    given: Mapping[Place, Any], now: Mapping[Place, Any], results: list[torch.Tensor]
) -> dict[Place, torch.Tensor]:
    """The tensors that a call has put into the lists and dictionaries that it was given."""
    assigned = {}
    for place, new in now.items():
        old = given.get(place)
        is_result = any(new is result for result in results)
        if new is old or not torch.is_tensor(new) or (is_result and not _fits(new, old)):
            continue
        if old is None:
            raise ExportError(
                f"the module adds {place[1]!r} to its argument {place[0]}, "
                "which a program cannot do: return that tensor"
            )
        assigned[place] = new
    return assigned


def _overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    def end(tensor: torch.Tensor) -> int:
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        last = sum((size - 1) * stride for size, stride in steps)
        return int(tensor.data_ptr() + (last + 1) * tensor.element_size())

    return bool(first.data_ptr() < end(second) and second.data_ptr() < end(first))


class Trace:
    """A graph without side effects, all of whose ops have rules."""

    def __init__(self, call: Call, varying: Varying) -> None:
        self.call = call
        self.varying = varying
        self.examples = map_arguments(
            lambda name, tensor: _at_least_two(tensor, axis_names(name, tensor.ndim, varying)),
            call.examples,
        )
        self.inputs: dict[Any, Place] = {}
        """Where each input node's tensor is, unless it is a constant."""
        self.constants: dict[Any, torch.Tensor] = {}
        self.results: list[Any] = []
        self.structure: Any = None
        """The tree of the results."""
        self.updates: dict[Place, Any] = {}
        """The node with the new value of each tensor that the call changes."""
        self.other_changes: dict[str, Any] = {}
        """The attributes that the call changes and that `updates` cannot carry."""
        self._assigned: list[Place] = []

        with inference(call.module):
            self._find_tensors()
            self._export()
        self._read_inputs()
        self._read_outputs()
        self.nodes = _torch_nodes.needed(self.program.graph, self.results, self.updates.values())
        """What the results, the updates and the assertions depend on, in order."""
        self._refuse_lost_state()

    def _find_tensors(self) -> None:
        attributes = self.call.attributes()
        self.held = attributes.tensors()
        """The module's tensors, by each of their names."""
        aliases = defaultdict(list)
        for name, tensor in self.held.items():
            aliases[id(tensor)].append(name)
        self._aliases = {name: aliases[id(tensor)] for name, tensor in self.held.items()}
        self._registered = attributes.registered
        # `torch.export` sees writes to the tensors that are not registered only if they are inputs.
        firsts = [names[0] for names in aliases.values()]
        self._loose = [name for name in firsts if name not in self._registered]

    def _export(self) -> None:
        with _without_deprecations():
            traced, guards = self._trace(self.examples)
            with step("decomposing PyTorch's ops"):
                self.program = _torch_nodes.decompose(traced)
        self.guards = guards()

    def guards_for(self, arguments: Mapping[str, Any]) -> Guards:
        """What another trace assumes, in which the sizes that are 1 in `arguments` are fixed."""
        other = copy.copy(self)
        other.other_changes = {}
        with inference(self.call.module), _without_deprecations():
            _, guards = other._trace(arguments)
        return guards()

    def _trace(self, arguments: Mapping[str, Any]) -> tuple[Any, Callable[[], Guards]]:
        """The exported program, and what reads its guards, to which decomposing it may add."""
        examples = by_place(arguments)
        tensors = [*examples.values(), *(self.held[name].clone() for name in self._loose)]
        axes = [_varying_axes(name, x, self.varying) for (name, _), x in examples.items()]
        axes += [{} for _ in self._loose]
        sizes = [dict.fromkeys(names, torch.export.Dim.DYNAMIC) for names in axes]
        module = self.call.module
        with step(f"tracing {type(module).__name__} with torch.export"):
            traced = torch.export.export(
                _Flat(module, self._run),
                (tensors,),
                dynamic_shapes=(sizes,) if any(axes) else None,
                strict=False,
            )
        given = traced.graph_signature.user_inputs
        nodes = [node for node in traced.graph.find_nodes(op="placeholder") if node.name in given]
        return traced, lambda: Guards([node.meta["val"] for node in nodes], axes)

    def _run(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        """What is traced. It gives the results, and then the tensors that were assigned."""
        remaining = iter(tensors)
        arguments = map_arguments(lambda *_: next(remaining), self.examples)
        stand_ins = zip(self._loose, remaining, strict=True)
        given = by_place(arguments)
        with self.call.attributes() as attributes:
            attributes.replace({each: x for name, x in stand_ins for each in self._aliases[name]})
            before = self.call.attributes()
            with _torch_recurrent.as_loops(self.call.module), DataMode() as data:
                returned = tensor_tree(self.call.function(**arguments))
            after = self.call.attributes()
        results, self.structure = jax.tree.flatten(jax.tree.map(data.current, returned))
        after.values = {name: data.current(value) for name, value in after.values.items()}

        assigned = self._assigned_attributes(before.changes(after))
        now = {place: data.current(leaf) for place, leaf in by_place(arguments).items()}
        assigned |= _assigned_arguments(given, now, results)
        self._assigned = list(assigned)
        # PyTorch would compare the sizes of a view with those of its base, and guard on the answer.
        outputs = [*results, *assigned.values()]
        return [tensor.clone(memory_format=torch.contiguous_format) for tensor in outputs]

    def _assigned_attributes(self, changes: Mapping[str, Any]) -> dict[Place, torch.Tensor]:
        """The changes that can be updates. The rest go to `other_changes`."""
        assigned = {}
        for name, new in changes.items():
            aliases = self._aliases.get(name, [])
            is_whole = bool(aliases) and all(changes.get(alias) is new for alias in aliases)
            if is_whole and _fits(new, self.held[name]):
                assigned[WEIGHTS, aliases[0]] = new
            else:
                self.other_changes[name] = new
        return assigned

    def _place_of(self, target: str) -> Place:
        """Of a parameter or a buffer. A tied one has its first name."""
        module = self.call.module
        path, _, attribute = target.removeprefix("module.").rpartition(".")
        tensor = getattr(module.get_submodule(path), attribute)
        return WEIGHTS, next(name for name, each in self.held.items() if each is tensor)

    def _read_inputs(self) -> None:
        given = iter([*by_place(self.examples), *((WEIGHTS, name) for name in self._loose)])
        nodes = self.program.graph.find_nodes(op="placeholder")
        self.persistent: set[Place] = set()
        """The tensors that the module's `state_dict` has."""
        for node, spec in zip(nodes, self.program.graph_signature.input_specs, strict=True):
            if spec.kind == InputKind.USER_INPUT:
                self.inputs[node] = next(given)
            elif spec.kind in (InputKind.PARAMETER, InputKind.BUFFER):
                self.inputs[node] = self._place_of(spec.target)
                if spec.kind == InputKind.PARAMETER or spec.persistent:
                    self.persistent.add(self.inputs[node])
            else:
                self.constants[node] = self.program.constants[spec.target]

    def _read_outputs(self) -> None:
        places = {node.name: place for node, place in self.inputs.items()}
        nodes = self.program.graph.output_node().args[0]
        for node, spec in zip(nodes, self.program.graph_signature.output_specs, strict=True):
            if spec.kind == OutputKind.USER_OUTPUT:
                self.results.append(node)
            elif spec.kind == OutputKind.USER_INPUT_MUTATION:
                self.updates[places[spec.target]] = node
            else:
                self.updates[self._place_of(spec.target)] = node
        count = self.structure.num_leaves
        assigned = dict(zip(self._assigned, self.results[count:], strict=True))
        del self.results[count:]

        # An attribute that is assigned and never read, such as the last activations, is no state.
        read = self._read(self.results, self.updates.values(), assigned.values())
        for (argument, key), node in assigned.items():
            if argument != WEIGHTS or key in self._registered or (argument, key) in read:
                self.updates[argument, key] = node
        if not self.call.gives_unread_writes:
            self.updates = {place: node for place, node in self.updates.items() if place in read}

    def _read(self, *nodes: Any) -> set[Place]:
        """The tensors whose values these nodes depend on."""
        needed = _torch_nodes.needed(self.program.graph, *nodes)
        copy = torch.ops.aten.copy.default
        read = {node for group in nodes for node in group}
        for node in needed:
            read.update(node.args[1:2] if node.target is copy else node.all_input_nodes)
        return {place for node, place in self.inputs.items() if node in read}

    def _refuse_lost_state(self) -> None:
        places = self._read(self.results, self.updates.values())
        read = {key for argument, key in places if argument == WEIGHTS}
        for name in self.other_changes:
            if name in read or (WEIGHTS, name) in self.persistent:
                raise ExportError(
                    f"the module replaces {name} with a value of another shape or type, or under "
                    "only one of its names, so no call could take the last one's: pass it as an "
                    "argument, and return the new one"
                )
        for name in (key for argument, key in self.updates if argument == WEIGHTS):
            for other in read - {name}:
                if _overlap(self.held[name], self.held[other]):
                    raise ExportError(f"the module writes to {name}, whose memory {other} shares")
