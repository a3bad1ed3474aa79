"""A call of a PyTorch module, which leaves the module as it was."""

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import jax
import torch

from hlostream import _dlpack
from hlostream._arrays import Array
from hlostream.export._source import path_key
from hlostream.export._torch_attributes import Attributes, inference

# The name of an argument, and the key of one of its tensors. A module's own are in `WEIGHTS`.
Place: TypeAlias = tuple[str, str]
WEIGHTS = "weights"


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


def by_place(arguments: Mapping[str, Any]) -> dict[Place, Any]:
    """The leaves of `arguments`, in order."""
    return {
        (name, path_key(path)): leaf
        for name, tree in arguments.items()
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def map_arguments(change: Callable[[str, Any], Any], arguments: Mapping[str, Any]) -> Any:
    """Changes each leaf, given its argument's name. `jax.tree.map` would sort the arguments."""
    return {
        name: jax.tree.map(lambda leaf, name=name: change(name, leaf), tree)
        for name, tree in arguments.items()
    }


@dataclasses.dataclass
class Call:
    """A function that uses `module`, with examples of the tensors that it takes by name."""

    module: torch.nn.Module
    function: Callable[..., Any]
    examples: Mapping[str, Any]
    fixed: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The other values that the function gives to the module."""
    gives_unread_writes: bool = True
    """Whether a tensor that is only ever overwritten counts as state."""

    def attributes(self) -> Attributes:
        return Attributes(self.module, self.fixed)

    def copies(self, written: Collection[Place]) -> dict[str, torch.Tensor]:
        """Copies of the module's tensors, but for the parameters that nothing writes to."""
        tensors = self.attributes().tensors()
        copies = {
            id(tensor): tensor.detach().clone()
            for name, tensor in tensors.items()
            if (WEIGHTS, name) in written or not isinstance(tensor, torch.nn.Parameter)
        }
        return {name: copies[id(each)] for name, each in tensors.items() if id(each) in copies}

    @contextmanager
    def on_copies(self, written: Collection[Place]) -> Iterator[None]:
        """A context in which calls change nothing for good, and PyTorch compiles nothing."""
        stance = torch.compiler.set_stance("force_eager")
        with stance, inference(self.module), self.attributes() as attributes:
            attributes.replace(self.copies(written))
            yield

    def run(self, arguments: Mapping[str, Any]) -> tuple[Any, dict[Place, Any]]:
        """Calls the function on copies of `arguments`: its result, and every tensor afterwards."""
        given = map_arguments(lambda _, tensor: tensor.detach().clone(), arguments)
        result = tensor_tree(self.function(**given))
        return result, by_place({WEIGHTS: self.attributes().tensors(), **given})
