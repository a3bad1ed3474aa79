"""Decompositions of the ops that address a tensor's memory, which only PyTorch's tracer knows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx.experimental.symbolic_shapes import statically_known_true


def _memory_order(x: torch.Tensor) -> list[int]:
    if not is_non_overlapping_and_dense_or_false(x):
        raise ValueError("as_strided needs a tensor without gaps: call contiguous() first")
    return list(x.dim_order())


def _places(x: torch.Tensor, size: Sequence[Any], stride: Sequence[Any], offset: Any) -> Any:
    """The position of each element of the view among those of `x`, in the order of memory."""
    first = 0 if offset is None else offset - x.storage_offset()
    last = first
    places = torch.full((), first, dtype=torch.int64, device=x.device)
    for length, step in zip(size, stride, strict=True):
        places = places[..., None] + torch.arange(length, device=x.device) * step
        last = last + (length - 1) * step
    is_outside = statically_known_true(first < 0) or statically_known_true(last >= x.numel())
    if is_outside and places.numel():
        raise ValueError("as_strided reaches outside its tensor: apply it to the whole one")
    return places


def _as_strided(x: torch.Tensor, size: Any, stride: Any, offset: Any = None) -> Any:
    memory = x.permute(_memory_order(x)).reshape(-1)
    return memory.index_select(0, _places(x, size, stride, offset).reshape(-1)).view(size)


def _as_strided_scatter(
    x: torch.Tensor, source: torch.Tensor, size: Any, stride: Any, offset: Any = None
) -> Any:
    order = _memory_order(x)
    stored = x.permute(order)
    places = _places(x, size, stride, offset).reshape(-1)
    memory = stored.reshape(-1).index_copy(0, places, source.reshape(-1))
    return memory.view(stored.shape).permute([order.index(axis) for axis in range(x.ndim)])


REWRITES = {
    torch.ops.aten.as_strided.default: _as_strided,
    torch.ops.aten.as_strided_copy.default: _as_strided,
    torch.ops.aten.as_strided_scatter.default: _as_strided_scatter,
}
