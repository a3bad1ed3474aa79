"""Graphs as the hub's programs use them: without state, and with 32-bit integers outside."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from hlostream.export._errors import ExportError
from hlostream.export._require import TARGET
from hlostream.export._source import Varying
from hlostream.export._torch_call import Call, map_arguments
from hlostream.export._torch_control import ASSERTION
from hlostream.export._torch_graph import Graph


def narrowed(tree: Any) -> Any:
    return jax.tree.map(lambda x: x.astype(np.int32) if x.dtype == np.int64 else x, tree)


class PureGraph(Graph):
    """It takes 32-bit integers for PyTorch's 64-bit ones, and gives them too."""

    def __init__(
        self,
        model: Any,
        function: Callable[..., Any],
        examples: Mapping[str, Any],
        varying: Varying,
    ) -> None:
        def on_copies(**arguments: Any) -> Any:
            return function(**map_arguments(lambda _, tensor: tensor.clone(), arguments))

        super().__init__(Call(model, on_copies, examples, gives_unread_writes=False), varying)
        if self.updated:
            raise ExportError(f"the model keeps state in {self.updated[0][1]}")

    def __call__(self, weights: Mapping[str, Any], **arguments: Any) -> Any:
        def widen(array: Any, example: Any) -> Any:
            return array.astype(np.int64) if str(example.dtype) == "torch.int64" else array

        examples = self.call.examples.items()
        widened = {name: jax.tree.map(widen, arguments[name], tree) for name, tree in examples}
        return narrowed(super().__call__(weights, **widened))


def without_range_checks(function: Callable[[], Any]) -> Any:
    """Calls `function`, whose indices are known to be in range. A check would make a GPU wait."""

    def is_range_check(equation: Any) -> bool:
        is_check = equation.primitive.name == TARGET.replace(".", "_")
        return is_check and not equation.params["message"].startswith(ASSERTION)

    traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    kept = [equation for equation in traced.jaxpr.eqns if not is_range_check(equation)]
    results = jax.core.eval_jaxpr(traced.jaxpr.replace(eqns=kept), traced.consts)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)
