"""Recurrent layers as loops. PyTorch would unroll them, which fixes their length."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax import lax

Tensors = list[torch.Tensor]
_KINDS = ("lstm", "gru", "rnn_tanh", "rnn_relu")


def _run_in_pytorch(
    kind: str, x: torch.Tensor, state: Tensors, weights: Tensors, has_biases: bool
) -> Tensors:
    """One layer in one direction, over the first axis of `x`: its outputs, then its last state."""
    first = [part[None] for part in state] if kind == "lstm" else state[0][None]
    layer = getattr(torch, kind)
    outputs, *last = layer(x, first, weights, has_biases, 1, 0.0, False, False, False)
    return [outputs, *(part[0] for part in last)]


def _shapes(_kind: str, x: torch.Tensor, state: Tensors, *_: Any) -> Tensors:
    outputs = x.new_empty((*x.shape[:2], state[0].shape[-1]))
    return [outputs, *(x.new_empty(part.shape) for part in state)]


_recur = torch.library.custom_op("hlostream::recur", _run_in_pytorch, mutates_args=())
_recur.register_fake(_shapes)


def _run_layers(
    kind: str,
    x: torch.Tensor,
    first: Any,
    weights: Tensors,
    has_biases: bool,
    layers: int,
    _dropout: float,
    _is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> Any:
    """What `torch.lstm` and its like do, without dropout."""
    first = first if kind == "lstm" else [first]
    directions = 2 if is_bidirectional else 1
    count = len(weights) // (layers * directions)
    x = x.transpose(0, 1) if is_batch_first else x
    states = []
    for layer in range(layers):
        outputs = []
        for is_reversed in range(directions):
            at = layer * directions + is_reversed
            own = list(weights[at * count : (at + 1) * count])
            ordered = x.flip(0) if is_reversed else x
            output, *last = _recur(kind, ordered, [part[at] for part in first], own, has_biases)
            outputs.append(output.flip(0) if is_reversed else output)
            states.append(last)
        x = torch.cat(outputs, -1)
    return x.transpose(0, 1) if is_batch_first else x, *map(torch.stack, zip(*states, strict=True))


class _AsLoops(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kind = getattr(function, "__name__", None)
        # A packed sequence has one more argument before the flags.
        if kind in _KINDS and not kwargs and isinstance(args[3], bool):
            is_random = args[5] and args[6]
            if not is_random:
                return _run_layers(kind, *args)
        return function(*args, **(kwargs or {}))


def as_loops(module: torch.nn.Module) -> AbstractContextManager[Any]:
    """A context in which each recurrent layer of `module` is traced as one op."""
    is_recurrent = any(isinstance(part, torch.nn.RNNBase) for part in module.modules())
    return _AsLoops() if is_recurrent else nullcontext()


def _step(kind: str, fed: Any, recalled: Any, state: Sequence[Any]) -> list[Any]:
    """The next state, from the products of the input and of the hidden state with their weights."""
    if kind == "lstm":
        admit, keep, candidate, emit = jnp.split(fed + recalled, 4, -1)
        cell = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
        return [jax.nn.sigmoid(emit) * jnp.tanh(cell), cell]
    if kind == "gru":
        fed, recalled = jnp.split(fed, 3, -1), jnp.split(recalled, 3, -1)
        reset = jax.nn.sigmoid(fed[0] + recalled[0])
        keep = jax.nn.sigmoid(fed[1] + recalled[1])
        candidate = jnp.tanh(fed[2] + reset * recalled[2])
        return [candidate + keep * (state[0] - candidate)]
    return [jnp.tanh(fed + recalled) if kind == "rnn_tanh" else jnp.maximum(fed + recalled, 0)]


def _run_in_jax(
    kind: str, x: Any, first: Sequence[Any], weights: Sequence[Any], has_biases: bool
) -> list[Any]:
    wide = jnp.promote_types(x.dtype, jnp.float32)
    input_weight, hidden_weight, *others = (weight.astype(wide) for weight in weights)
    input_bias, hidden_bias = others[:2] if has_biases else (0, 0)
    projection = others[2:] if has_biases else others

    def advance(state: list[Any], fed: Any) -> tuple[list[Any], Any]:
        state = _step(kind, fed, state[0] @ hidden_weight.T + hidden_bias, state)
        if projection:
            state[0] = state[0] @ projection[0].T
        return state, state[0]

    fed = x.astype(wide) @ input_weight.T + input_bias
    last, outputs = lax.scan(advance, [part.astype(wide) for part in first], fed)
    return [part.astype(x.dtype) for part in (outputs, *last)]


RULES: dict[Any, Callable[..., Any]] = {torch.ops.hlostream.recur.default: _run_in_jax}
