"""Rules for products, convolutions, normalisation and fake quantisation."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import lax

from hlostream.export._aten.axes import aligned, per_axis
from hlostream.export._aten.dtypes import cast, wide, widened
from hlostream.export._aten.rules import rule


def _affine(x: Any, weight: Any, bias: Any) -> Any:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


rule("mm bmm matmul.default _int_mm", promoted=(0, 1), widens=False)(jnp.matmul)


@rule("linear.default", widens=False)
def _linear(x: Any, weight: Any, bias: Any = None) -> Any:
    dtype = x.dtype if bias is None else wide(x.dtype)
    product = jnp.tensordot(x, weight, ([-1], [-1]), preferred_element_type=dtype)
    return _affine(product, None, bias)


@rule("addmm baddbmm.default", widens=False)
def _addmm(bias: Any, x: Any, y: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    dtype = wide(x.dtype)
    product = jnp.matmul(x, y, preferred_element_type=dtype)
    product = product if alpha == 1 else cast(alpha, dtype) * product
    if beta == 0:
        return product
    return product + (bias if beta == 1 else cast(beta, dtype) * widened(bias))


@rule("addbmm", widens=False)
def _addbmm(bias: Any, x: Any, y: Any, **scales: Any) -> Any:
    depth = x.shape[0] * x.shape[2]
    rows = x.swapaxes(0, 1).reshape(x.shape[1], depth)
    return _addmm(bias, rows, y.reshape(depth, y.shape[2]), **scales)


@rule("_trilinear")
def _trilinear(x: Any, y: Any, z: Any, *axes: Any) -> Any:
    """Each operand lacks some axes, and the product is summed over others."""
    *lacking, summed = axes[:4]
    every = range(x.ndim + len(lacking[0]))
    operands = []
    for operand, absent in zip((x, y, z), lacking, strict=True):
        operands += [operand, [axis for axis in every if axis not in absent]]
    return jnp.einsum(*operands, [axis for axis in every if axis not in summed])


def _standardise(x: Any, axes: Sequence[int], eps: float) -> Any:
    """The standardised tensor, the mean, and the reciprocal of the deviation."""
    mean = x.mean(axes, keepdims=True)
    centred = x - mean
    scale = lax.rsqrt((centred * centred).mean(axes, keepdims=True) + eps)
    return centred * scale, mean, scale


@rule("native_layer_norm")
def _native_layer_norm(x: Any, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Any:
    standard, mean, scale = _standardise(x, tuple(range(-len(shape), 0)), eps)
    return _affine(standard, weight, bias), mean, scale


@rule("layer_norm.default")
def _layer_norm(
    x: Any, shape: Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Any:
    return _native_layer_norm(x, shape, weight, bias, eps)[0]


@rule("native_group_norm")
def _group_norm(
    x: Any, weight: Any, bias: Any, batch: Any, channels: int, _area: Any, groups: int, eps: float
) -> Any:
    grouped = x.reshape(batch, groups, channels // groups * math.prod(x.shape[2:]))
    standard, mean, scale = _standardise(grouped, (2,), eps)
    result = _affine(standard.reshape(x.shape), aligned(weight, 1, x), aligned(bias, 1, x))
    return result, mean[..., 0], scale[..., 0]


@rule("_native_batch_norm_legit_no_training")
def _batch_norm(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, _momentum: float, eps: float
) -> Any:
    scale = _affine(lax.rsqrt(variance + eps), weight, None)
    shift = _affine(-mean * scale, None, bias)
    return x * aligned(scale, 1, x) + aligned(shift, 1, x), None, None


@rule("_native_batch_norm_legit.no_stats")
def _instance_norm(
    x: Any, weight: Any, bias: Any, _is_training: bool, _momentum: float, eps: float
) -> Any:
    """PyTorch writes it as a batch norm that has no running statistics."""
    standard, mean, scale = _standardise(x, (0, *range(2, x.ndim)), eps)
    result = _affine(standard, aligned(weight, 1, x), aligned(bias, 1, x))
    return result, mean.reshape(-1), scale.reshape(-1)


@rule("convolution", widens=False)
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
    stride, padding, dilation = (per_axis(each, rank) for each in (stride, padding, dilation))
    convolve = partial(lax.conv_general_dilated, rhs_dilation=dilation, feature_group_count=groups)
    if not transposed:
        result = convolve(x, weight, stride, [(width, width) for width in padding])
        return _affine(result, None, aligned(bias, 1, result))

    # It is the plain convolution of the input spread out, with the kernel reversed.
    inputs, outputs, *window = weight.shape
    kernel = weight.reshape(groups, inputs // groups, outputs, *window).swapaxes(1, 2)
    kernel = jnp.flip(kernel.reshape(-1, inputs // groups, *window), range(2, 2 + rank))
    widths = []
    for axis, extra in enumerate(per_axis(output_padding, rank)):
        width = dilation[axis] * (window[axis] - 1) - padding[axis]
        widths.append((width, width + extra))
    result = convolve(x, kernel, [1] * rank, widths, lhs_dilation=stride)
    return _affine(result, None, aligned(bias, 1, result))


@rule("fake_quantize_per_tensor_affine_cachemask")
def _fake_quantise(x: Any, scale: Any, zero: Any, low: int, high: int) -> Any:
    """The values that a quantised tensor would hold, and which of them were in its range."""
    scale, zero = cast(scale, x.dtype), cast(zero, x.dtype)
    steps = jnp.round(x * (1 / scale)) + zero
    return (jnp.clip(steps, low, high) - zero) * scale, (steps >= low) & (steps <= high)


@rule("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def _fake_quantise_if(x: Any, scale: Any, zero: Any, is_on: Any, low: int, high: int) -> Any:
    values, is_in_range = _fake_quantise(x, scale.reshape(()), zero.reshape(()), low, high)
    is_on = is_on.reshape(()) != 0
    return jnp.where(is_on, values, x), is_in_range | ~is_on


@rule("fake_quantize_per_channel_affine_cachemask")
def _fake_quantise_channels(x: Any, scale: Any, zero: Any, axis: int, low: int, high: int) -> Any:
    return _fake_quantise(x, aligned(scale, axis, x), aligned(zero, axis, x), low, high)
