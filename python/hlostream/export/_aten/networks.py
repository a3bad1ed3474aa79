"""Rules for products, attention, convolutions, pooling and normalisation."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hlostream.export._aten.rules import Rule, rules


def _widened(x: Any) -> Any:
    """PyTorch computes statistics of 16-bit floats in 32 bits."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def _affine(x: Any, weight: Any, bias: Any) -> Any:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _by_channel(vector: Any, x: Any) -> Any:
    """A vector that broadcasts along the second axis of `x`."""
    return None if vector is None else vector.reshape(-1, *[1] * (x.ndim - 2))


def _linear(x: Any, weight: Any, bias: Any = None) -> Any:
    return _affine(jnp.tensordot(x, weight, ([-1], [-1])), None, bias)


def _addmm(bias: Any, x: Any, y: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    product = x @ y if alpha == 1 else alpha * (x @ y)
    return product if beta == 0 else product + (bias if beta == 1 else beta * bias)


def _attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    if dropout:
        raise ValueError("attention with dropout is random")
    rows = query.shape[:-1]
    if enable_gqa:
        # The heads that share keys become more rows of one head, so the keys are read once.
        query = query.reshape(*query.shape[:-3], key.shape[-3], -1, query.shape[-1])
    scores = _widened(jnp.einsum("...qf,...kf->...qk", query, key))
    grouped = scores.shape
    if enable_gqa:
        scores = scores.reshape(*rows, grouped[-1])
    scores = scores * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)

    if is_causal:
        mask = jnp.arange(scores.shape[-2])[:, None] >= jnp.arange(scores.shape[-1])
    if mask is not None:
        scores = jnp.where(mask, scores, -jnp.inf) if mask.dtype == bool else scores + mask
    shares = jax.nn.softmax(scores).astype(value.dtype)
    if enable_gqa:
        attended = (shares.reshape(grouped) @ value).reshape(*rows, value.shape[-1])
    else:
        attended = shares @ value
    if mask is None or is_causal:
        return attended
    # A row that may see nothing gives zeros.
    visible = mask if mask.dtype == bool else mask > -jnp.inf
    return jnp.where(visible.any(-1, keepdims=True), attended, 0)


def _standardise(x: Any, axes: Sequence[int], eps: float) -> Any:
    centred = _widened(x) - _widened(x).mean(axes, keepdims=True)
    return centred * lax.rsqrt((centred * centred).mean(axes, keepdims=True) + eps)


def _layer_norm(
    x: Any, shape: Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Any:
    return _affine(_standardise(x, tuple(range(-len(shape), 0)), eps), weight, bias)


def _group_norm(
    x: Any, weight: Any, bias: Any, batch: Any, _channels: int, _area: Any, groups: int, eps: float
) -> Any:
    standard = _standardise(x.reshape(batch, groups, -1), (2,), eps).reshape(x.shape)
    return [_affine(standard, _by_channel(weight, x), _by_channel(bias, x))]


def _batch_norm(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, _momentum: float, eps: float
) -> Any:
    scale = _affine(lax.rsqrt(_widened(variance) + eps), weight, None)
    shift = _affine(-mean * scale, None, bias)
    return [x * _by_channel(scale, x) + _by_channel(shift, x)]


def _instance_norm(
    x: Any, weight: Any, bias: Any, _is_training: bool, _momentum: float, eps: float
) -> Any:
    """PyTorch writes it as a batch norm that has no running statistics."""
    standard = _standardise(x, (0, *range(2, x.ndim)), eps)
    return [_affine(standard, _by_channel(weight, x), _by_channel(bias, x))]


def _per_axis(values: int | Sequence[int], rank: int) -> list[int]:
    """PyTorch lets one number stand for all the spatial axes."""
    return [int(value) for value in np.broadcast_to(values, rank)]


def _convolution(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Any:
    rank = weight.ndim - 2
    stride, padding, dilation = (_per_axis(each, rank) for each in (stride, padding, dilation))
    convolve = partial(lax.conv_general_dilated, rhs_dilation=dilation, feature_group_count=groups)
    if not transposed:
        result = convolve(x, weight, stride, [(width, width) for width in padding])
        return _affine(result, None, _by_channel(bias, result))

    # It is the plain convolution of the input spread out, with the kernel reversed.
    inputs, outputs, *window = weight.shape
    kernel = weight.reshape(groups, inputs // groups, outputs, *window).swapaxes(1, 2)
    kernel = jnp.flip(kernel.reshape(-1, inputs // groups, *window), range(2, 2 + rank))
    widths = []
    for axis, extra in enumerate(_per_axis(output_padding, rank)):
        width = dilation[axis] * (window[axis] - 1) - padding[axis]
        widths.append((width, width + extra))
    result = convolve(x, kernel, [1] * rank, widths, lhs_dilation=stride)
    return _affine(result, None, _by_channel(bias, result))


class _Windows:
    """The windows of a pooling op, over the last `rank` axes of a tensor."""

    def __init__(self, rank: int, size: Any, stride: Any, padding: Any, dilation: Any) -> None:
        self.rank = rank
        self.size = _per_axis(size, rank)
        self.stride = _per_axis(stride or size, rank)
        self.padding = _per_axis(padding, rank)
        self.dilation = _per_axis(dilation, rank)

    def overhang(self, x: Any, ceil_mode: bool) -> list[int]:
        """How far the last windows reach past the padding."""
        if not ceil_mode:
            return [0] * self.rank
        overhang = []
        for axis, length in enumerate(x.shape[-self.rank :]):
            span = self.dilation[axis] * (self.size[axis] - 1) + 1
            padded = length + 2 * self.padding[axis]
            extra = (span - padded) % self.stride[axis]
            starts_outside = padded + extra - span >= length + self.padding[axis]
            overhang.append(0 if starts_outside else extra)
        return overhang

    def reduce(self, x: Any, initial: Any, combine: Any, widths: Sequence[tuple[int, int]]) -> Any:
        ones = [1] * (x.ndim - self.rank)
        return lax.reduce_window(
            x,
            np.asarray(initial, x.dtype),
            combine,
            ones + self.size,
            ones + self.stride,
            [(0, 0)] * len(ones) + list(widths),
            window_dilation=ones + self.dilation,
        )

    def widths(self, overhang: Sequence[int]) -> list[tuple[int, int]]:
        return [(width, width + more) for width, more in zip(self.padding, overhang, strict=True)]


def _max_pool(
    rank: int,
    x: Any,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    windows = _Windows(rank, size, stride, padding, dilation)
    lowest = -np.inf if jnp.issubdtype(x.dtype, jnp.floating) else jnp.iinfo(x.dtype).min
    return [windows.reduce(x, lowest, lax.max, windows.widths(windows.overhang(x, ceil_mode)))]


def _average_pool(
    rank: int,
    x: Any,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Any:
    windows = _Windows(rank, size, stride, padding, 1)
    overhang = windows.overhang(x, ceil_mode)
    totals = windows.reduce(_widened(x), 0, lax.add, windows.widths(overhang))
    if divisor is not None:
        return totals / divisor
    counted = jnp.pad(
        jnp.ones(x.shape[-rank:], totals.dtype),
        windows.widths([0] * rank),
        constant_values=int(count_include_pad),
    )
    return totals / windows.reduce(counted, 0, lax.add, [(0, more) for more in overhang])


def _adaptive_average_pool(x: Any, sizes: Sequence[int]) -> Any:
    for axis, size in enumerate(sizes, x.ndim - len(sizes)):
        length = x.shape[axis]
        windows = jnp.arange(size)[:, None]
        positions = jnp.arange(length)
        starts = windows * length // size
        ends = ((windows + 1) * length + size - 1) // size
        shares = ((positions >= starts) & (positions < ends)) / (ends - starts)
        x = jnp.moveaxis(jnp.tensordot(x, shares, ([axis], [1])), -1, axis)
    return x


def _only_result(function: Callable[..., Any]) -> Callable[..., Any]:
    """For an op whose further results serve only to train."""
    return lambda *args: [function(*args)]


RULES = rules(
    mm=jnp.matmul,
    bmm=jnp.matmul,
    matmul=jnp.matmul,
    addmm=_addmm,
    linear=_linear,
    scaled_dot_product_attention=_attention,
    layer_norm=_layer_norm,
    native_layer_norm=_only_result(_layer_norm),
    native_group_norm=_group_norm,
    _native_batch_norm_legit_no_training=_batch_norm,
    convolution=_convolution,
    max_pool2d_with_indices=partial(_max_pool, 2),
    max_pool3d_with_indices=partial(_max_pool, 3),
    avg_pool2d=partial(_average_pool, 2),
    avg_pool3d=partial(_average_pool, 3),
    _adaptive_avg_pool2d=_adaptive_average_pool,
    _adaptive_avg_pool3d=_adaptive_average_pool,
)
RULES["_native_batch_norm_legit.no_stats"] = Rule(_instance_norm)
