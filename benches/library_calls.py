"""Programs to time: single calls of JAX's own library, at the sizes that people use."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.signal
import numpy as np
from inputs import Program, integers, normal, uniform
from jax import Array, lax

KEY = np.array([1, 2], np.uint32)


def resize_cubic() -> Program:
    """Eight colour images, from 128 to 224 pixels a side."""
    return lambda x: jax.image.resize(x, (8, 224, 224, 3), "cubic"), [uniform(8, 128, 128, 3)]


def resize_nearest() -> Program:
    """A feature map at twice its size."""
    return lambda x: jax.image.resize(x, (4, 128, 128, 16), "nearest"), [normal(4, 64, 64, 16)]


def blur_2d() -> Program:
    """A 7 x 7 filter over one plane."""
    blur = jax.scipy.signal.convolve2d
    return lambda x, k: blur(x, k, mode="same"), [normal(512, 512), normal(7, 7)]


def convolution_3d() -> Program:
    """A layer of a network for volumes."""
    arguments = [normal(1, 8, 24, 24, 24), normal(16, 8, 3, 3, 3, scale=0.1)]
    return lambda x, w: lax.conv(x, w, (1, 1, 1), "SAME"), arguments


def grouped_convolution() -> Program:
    """ResNeXt's layer of 32 groups with four channels each."""

    def layer(x: Array, w: Array) -> Array:
        return lax.conv_general_dilated(x, w, (1, 1), "SAME", feature_group_count=32)

    return layer, [normal(2, 128, 28, 28), normal(128, 4, 3, 3, scale=0.1)]


def colour_head() -> Program:
    """The last layer of an image decoder, from 64 channels to 3."""
    arguments = [normal(1, 64, 128, 128), normal(3, 64, 3, 3, scale=0.1)]
    return lambda x, w: jnp.tanh(lax.conv(x, w, (1, 1), "SAME")), arguments


def dilated_audio() -> Program:
    """Four causal layers whose dilation doubles."""

    def stack(x: Array, w: Array) -> Array:
        for level in range(4):
            padding = [(2 << level, 0)]
            y = lax.conv_general_dilated(x, w[level], (1,), padding, rhs_dilation=(1 << level,))
            x = x + jnp.tanh(y[:, :32]) * jax.nn.sigmoid(y[:, 32:])
        return x

    return stack, [normal(1, 32, 8000), normal(4, 64, 32, 3, scale=0.1)]


def image_patches() -> Program:
    """Every 3 x 3 patch of a feature map."""
    patches = lax.conv_general_dilated_patches
    return lambda x: patches(x, (3, 3), (1, 1), "SAME"), [normal(2, 16, 48, 48)]


def pooling_gradient() -> Program:
    """The gradient of overlapping max pooling, with channels first."""

    def loss(x: Array) -> Any:
        pooled = lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), "SAME")
        return (pooled**2).sum()

    return jax.grad(loss), [normal(4, 16, 64, 64)]


def pixel_shuffle() -> Program:
    """Channels to pixels, and a reflected border."""

    def shuffle(x: Array) -> Array:
        x = x.reshape(2, 8, 2, 2, 96, 96).transpose(0, 1, 4, 2, 5, 3).reshape(2, 8, 192, 192)
        return jnp.pad(x, ((0, 0), (0, 0), (2, 2), (2, 2)), "reflect")

    return shuffle, [normal(2, 32, 96, 96)]


def rotary_embedding() -> Program:
    """Interleaved pairs of features, each turned by its position."""

    def turn(x: Array, angles: Array) -> Array:
        even, odd = x[..., ::2], x[..., 1::2]
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        return jnp.stack([even * cos - odd * sin, even * sin + odd * cos], -1).reshape(x.shape)

    return turn, [normal(16, 512, 64), normal(512, 32)]


def cache_writes() -> Program:
    """Each of 32 sequences writes four rows at its own position."""

    def write(cache: Array, rows: Array, at: Array) -> Array:
        return lax.dynamic_update_slice(cache, rows, (at, 0))

    return jax.vmap(write), [normal(32, 128, 64), normal(32, 4, 64), integers(120, 32)]


def random_crops() -> Program:
    """A window of each image, at its own place."""

    def crop(image: Array, at: Array) -> Array:
        return lax.dynamic_slice(image, (at[0], at[1], 0), (32, 32, 3))[:, ::-1]

    return jax.vmap(crop), [normal(256, 40, 40, 3), integers(8, 256, 2)]


def short_sorts() -> Program:
    """The ranks within 20,000 rows of eight."""
    return lambda x: jnp.argsort(jnp.argsort(x)), [normal(20000, 8)]


def column_quantiles() -> Program:
    """Three quantiles of each of 64 columns."""
    return lambda x: jnp.quantile(x, jnp.array([0.1, 0.5, 0.9]), axis=0), [normal(2000, 64)]


def expert_choice() -> Program:
    """The best two of 16 experts for 8,192 tokens."""
    return lambda x: lax.top_k(jax.nn.softmax(x), 2), [normal(8192, 16)]


def distinct_values() -> Program:
    """The distinct values of a column with their counts, and where it is large."""

    def survey(x: Array) -> Any:
        return jnp.unique(x, return_counts=True, size=1000), jnp.nonzero(x > 900, size=8000)

    return survey, [integers(1000, 50000)]


def integral_image() -> Program:
    """Running sums along both axes."""
    return lambda x: x.cumsum(0).cumsum(1), [integers(256, 768, 768)]


def short_running_products() -> Program:
    """The transmittance along 8,192 rays of 48 samples."""
    return lambda a: (a * jnp.cumprod(1 - a, -1)).sum(-1), [uniform(8192, 48) * 0.1]


def moments_by_channel() -> Program:
    """Group normalisation with channels last."""

    def normalise(x: Array) -> Array:
        groups = x.reshape(8, -1, 8, 4)
        centred = groups - groups.mean((1, 3), keepdims=True)
        return (centred * lax.rsqrt(groups.var((1, 3), keepdims=True) + 1e-5)).reshape(x.shape)

    return normalise, [normal(8, 48, 48, 32)]


def missing_values() -> Program:
    """Statistics of five columns that have gaps."""

    def describe(x: Array) -> Any:
        x = jnp.where(x > 2, jnp.nan, x)
        return jnp.nanmean(x, 0), jnp.nanstd(x, 0), jnp.nanargmax(x, 0)

    return describe, [normal(100000, 5)]


def covariance() -> Program:
    """Of twelve variables, from many samples."""
    return lambda x: jnp.cov(x, rowvar=False), [normal(100000, 12)]


def point_transform() -> Program:
    """A projection of 200,000 points."""

    def project(points: Array, matrix: Array) -> Array:
        moved = jnp.concatenate([points, jnp.ones((len(points), 1))], 1) @ matrix
        return moved[:, :2] / (moved[:, 3:] + 10)

    return project, [uniform(200000, 3), uniform(4, 4)]


def tensor_network() -> Program:
    """A contraction of four tensors."""

    def contract(left: Array, site: Array, operator: Array) -> Array:
        return jnp.einsum("awb,asc,wstv,btd->cvd", left, site, operator, site)

    return contract, [
        normal(96, 5, 96, scale=0.1),
        normal(96, 2, 96, scale=0.1),
        normal(5, 2, 2, 5),
    ]


def window_attention() -> Program:
    """Attention within 128 windows of 49 tokens."""
    return jax.nn.dot_product_attention, [normal(128, 49, 3, 32) for _ in range(3)]


def complex_product() -> Program:
    """Beamforming: a product of complex matrices, and its power."""
    a, b = (normal(256, 256) + 1j * normal(256, 256) for _ in range(2))
    return lambda a, b: jnp.abs(a @ b.conj().T) ** 2, [a * 0.1, b * 0.1]


def fft_filter() -> Program:
    """A long filter over sixteen signals."""
    convolve = jax.scipy.signal.fftconvolve
    return lambda x, k: convolve(x, k, axes=[1]), [normal(16, 10000), normal(16, 501, scale=0.05)]


def least_squares() -> Program:
    """A regression with 40 features."""
    return lambda a, b: jnp.linalg.lstsq(a, b)[0], [normal(4000, 40), normal(4000)]


def batched_inverses() -> Program:
    """The inverses and determinants of 512 matrices of 16 x 16."""

    def invert(x: Array) -> Any:
        x = x + 8 * jnp.eye(16)
        return jnp.linalg.inv(x), jnp.linalg.slogdet(x)[1]

    return invert, [normal(512, 16, 16)]


def singular_values() -> Program:
    """Of one matrix, and of many small ones."""

    def values(large: Array, small: Array) -> Any:
        return jnp.linalg.svdvals(large), jnp.linalg.svdvals(small)

    return values, [normal(200, 200), normal(2000, 4, 4)]


def gamma_samples() -> Program:
    """The mean of draws by rejection."""
    return lambda key, a: jax.random.gamma(key, a).mean(), [KEY, uniform(20000) * 4 + 0.5]


def shuffled_batches() -> Program:
    """A permutation, and a draw from each of 256 categorical distributions."""

    def draw(key: Array, logits: Array) -> Any:
        return jax.random.permutation(key, 50000), jax.random.categorical(key, logits)

    return draw, [KEY, normal(256, 1000)]


def incomplete_functions() -> Program:
    """Tail probabilities of gamma, beta and normal distributions."""

    def tails(x: Array, a: Array) -> Any:
        special = jax.scipy.special
        return special.gammainc(a, 4 * x), special.betainc(a, 2.0, x), special.ndtri(x)

    return tails, [uniform(10000), uniform(10000) * 3 + 0.5]


def branching_steps() -> Program:
    """An interpreter of 20,000 instructions on a small state."""
    branches = [jnp.sin, lambda x: x * 0.5 + 1, lambda x: jnp.roll(x, 1), jnp.sort]

    def run(x: Array, code: Array) -> Any:
        return lax.scan(lambda x, op: (lax.switch(op, branches, x), None), x, code)[0]

    return run, [normal(8), integers(4, 20000)]


def packed_bits() -> Program:
    """Hamming distances between packed signs."""

    def distances(a: Array, b: Array) -> Array:
        a, b = jnp.packbits(a > 0, -1), jnp.packbits(b > 0, -1)
        return jnp.bitwise_count(a[:, None] ^ b).sum(-1, dtype=jnp.int32)

    return distances, [normal(128, 256), normal(2048, 256)]


def half_precision_update() -> Program:
    """An optimiser's step on a million 16-bit weights."""

    def update(w: Array, g: Array, m: Array) -> Any:
        w, g, m = (x.astype(jnp.bfloat16) for x in (w, g, m))
        m = 0.5 * m + 0.5 * g
        return (w - 0.125 * jnp.sign(m)).astype(jnp.float16), jnp.abs(m).max().astype(float)

    return update, [integers(16, 1 << 20).astype(np.float16) for _ in range(3)]


def network_hessian() -> Program:
    """The Hessian of a small network's loss."""

    def loss(w: Array, x: Array) -> Array:
        return (jnp.tanh(jnp.tanh(x @ w[:128].reshape(8, 16)) @ w[128:]) ** 2).mean()

    return jax.hessian(loss), [normal(144, scale=0.3), normal(256, 8)]


PROGRAMS = [
    resize_cubic,
    resize_nearest,
    blur_2d,
    convolution_3d,
    grouped_convolution,
    colour_head,
    dilated_audio,
    image_patches,
    pooling_gradient,
    pixel_shuffle,
    rotary_embedding,
    cache_writes,
    random_crops,
    short_sorts,
    column_quantiles,
    expert_choice,
    distinct_values,
    integral_image,
    short_running_products,
    moments_by_channel,
    missing_values,
    covariance,
    point_transform,
    tensor_network,
    window_attention,
    complex_product,
    fft_filter,
    least_squares,
    batched_inverses,
    singular_values,
    gamma_samples,
    shuffled_batches,
    incomplete_functions,
    branching_steps,
    packed_bits,
    half_precision_update,
    network_hessian,
]
