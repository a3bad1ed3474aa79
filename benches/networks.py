"""Programs to time: neural networks, and the work around them."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from inputs import RANDOM, Program, normal, weights
from jax import Array, lax


def rms_norm(x: Array) -> Array:
    return x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)


def llama_decode() -> Program:
    """Sixteen steps of a 4-layer decoder with bf16 weights, rotary positions and grouped heads."""
    width, heads, groups, size, hidden, length = 1024, 16, 4, 64, 2816, 256
    shapes = [(width, width), (width, groups * size), (width, groups * size), (width, width)]
    shapes += [(width, hidden), (width, hidden), (hidden, width)]
    layers = [[weights(*shape, dtype=jnp.bfloat16) for shape in shapes] for _ in range(4)]

    def rotate(x: Array, position: Array) -> Array:
        angle = position * 10000.0 ** (-jnp.arange(size // 2) / (size // 2))
        cos, sin, (a, b) = jnp.cos(angle), jnp.sin(angle), jnp.split(x, 2, -1)
        return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], -1)

    def decode(layers: Any, inputs: Array) -> Array:
        def step(caches: Any, item: tuple[Array, Array]) -> tuple[Any, Array]:
            (position, x), updated = item, []
            for (wq, wk, wv, wo, gate, up, down), (keys, values) in zip(
                layers, caches, strict=True
            ):
                h = rms_norm(x)
                q = rotate((h @ wq).reshape(groups, heads // groups, size), position)
                keys = keys.at[position].set(rotate((h @ wk).reshape(groups, size), position))
                values = values.at[position].set((h @ wv).reshape(groups, size))
                scores = jnp.einsum("ghd,tgd->ght", q, keys) / size**0.5
                attention = jax.nn.softmax(jnp.where(jnp.arange(length) <= position, scores, -1e30))
                x += jnp.einsum("ght,tgd->ghd", attention, values).reshape(width) @ wo
                h = rms_norm(x)
                x += (jax.nn.silu(h @ gate) * (h @ up)) @ down
                updated.append((keys, values))
            return updated, x

        empty = jnp.zeros((length, groups, size))
        return lax.scan(step, [(empty, empty)] * len(layers), (jnp.arange(16), inputs))[1]

    return decode, [layers, normal(16, width)]


def vision_transformer() -> Program:
    """Six layers of width 384 on the 196 patches of two images, scanned over stacked weights."""
    width, heads = 384, 6
    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]

    def layer(x: Array, matrices: list[Array]) -> tuple[Array, None]:
        qkv, out, up, down = matrices
        q, k, v = jnp.moveaxis((jax.nn.standardize(x) @ qkv).reshape(2, -1, 3, heads, 64), 2, 0)
        x += jax.nn.dot_product_attention(q, k, v).reshape(x.shape) @ out
        return x + jax.nn.gelu(jax.nn.standardize(x) @ up, approximate=False) @ down, None

    def encode(patch: Array, layers: list[Array], images: Array) -> Array:
        layout = ("NHWC", "HWIO", "NHWC")
        x = lax.conv_general_dilated(images, patch, (16, 16), "VALID", dimension_numbers=layout)
        return lax.scan(layer, x.reshape(2, -1, width), layers)[0].mean(1)

    patch = normal(16, 16, 3, width, scale=0.04)
    return encode, [patch, [weights(6, *shape) for shape in shapes], normal(2, 224, 224, 3)]


def lstm_scan() -> Program:
    """An LSTM of width 128 over 200 steps of a batch of 8."""

    def run(w: Array, bias: Array, inputs: Array) -> Array:
        def step(state: tuple[Array, Array], x: Array) -> tuple[tuple[Array, Array], Array]:
            i, f, g, o = jnp.split(jnp.concatenate([state[0], x], 1) @ w + bias, 4, 1)
            cell = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            hidden = jax.nn.sigmoid(o) * jnp.tanh(cell)
            return (hidden, cell), hidden

        return lax.scan(step, (jnp.zeros((8, 128)),) * 2, inputs)[1]

    return run, [weights(256, 512), normal(512), normal(200, 8, 128)]


def heat_stencil() -> Program:
    """Fifty five-point updates of the inside of a 512 x 512 grid."""

    def step(_: Array, u: Array) -> Array:
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        return u.at[1:-1, 1:-1].set(0.2 * (around + u[1:-1, 1:-1]))

    return lambda u: lax.fori_loop(0, 50, step, u), [normal(512, 512)]


def periodic_stencil() -> Program:
    """Fifty steps of a wave on a 512 x 512 torus."""

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        old, u = state
        around = sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))
        return u, 2 * u - old + 0.1 * (around - 4 * u)

    return lambda u: lax.fori_loop(0, 50, step, (u, u))[1], [normal(512, 512)]


def message_passing() -> Program:
    """A graph layer: gather 200,000 edges' sources, and sum them by target."""

    def layer(x: Array, sources: Array, targets: Array) -> Array:
        return jax.ops.segment_sum(jnp.tanh(x[sources]), targets, len(x))

    return layer, [normal(20_000, 32), *RANDOM.integers(0, 20_000, (2, 200_000), np.int32)]


def histogram() -> Program:
    """A million table look-ups, and a million scalar scatter-adds."""

    def count(table: Array, keys: Array) -> tuple[Array, Array]:
        return table[keys].max(), jnp.zeros(4096, jnp.int32).at[keys].add(1)

    return count, [normal(4096), RANDOM.integers(0, 4096, 1_000_000, np.int32)]


def random_normal() -> Program:
    """A million normal numbers from threefry."""
    return lambda key: jax.random.normal(key, (1000, 1000)), [np.array([1, 2], np.uint32)]


def sampling() -> Program:
    """Top-k and cumulative probabilities for 32 rows of 32,000 logits."""

    def sample(logits: Array) -> tuple[Array, Array, Array]:
        totals = jnp.cumsum(jax.nn.softmax(logits), 1)
        return lax.top_k(logits, 40)[1], jnp.argmax(logits, 1), totals[:, ::1000]

    return sample, [normal(32, 32_000)]


def separable_convolutions() -> Program:
    """An inverted residual block, as in MobileNet, channels first."""

    def block(x: Array, expand: Array, depthwise: Array, project: Array) -> Array:
        y = jax.nn.relu6(lax.conv(x, expand, (1, 1), "SAME"))
        y = lax.conv_general_dilated(y, depthwise, (1, 1), "SAME", feature_group_count=144)
        return x + lax.conv(jax.nn.relu6(y), project, (1, 1), "SAME")

    filters = [(144, 24, 1, 1), (144, 1, 3, 3), (24, 144, 1, 1)]
    return block, [normal(4, 24, 56, 56), *(normal(*shape, scale=0.2) for shape in filters)]


def n_body() -> Program:
    """The forces among 1,024 bodies in three dimensions."""

    def forces(positions: Array) -> Array:
        offsets = positions[None] - positions[:, None]
        return (offsets * lax.rsqrt((offsets**2).sum(-1, keepdims=True) + 0.1) ** 3).mean(1)

    return forces, [normal(1024, 3)]


def convnet_gradient() -> Program:
    """The gradient of a two-layer convolutional network with max pooling."""

    def loss(filters: list[Array], x: Array) -> Array:
        for w in filters:
            layout = ("NHWC", "HWIO", "NHWC")
            x = jnp.tanh(lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layout))
            x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return jnp.mean(x * x)

    filters = [normal(3, 3, 3, 16, scale=0.1), normal(3, 3, 16, 32, scale=0.05)]
    return jax.grad(loss), [filters, normal(32, 32, 32, 3)]


def small_scan() -> Program:
    """3,000 steps of a recurrent cell with 32 units."""

    def run(w: Array, inputs: Array) -> Array:
        return lax.scan(lambda h, x: (jnp.tanh(w @ h + x),) * 2, inputs[0], inputs)[1]

    return run, [normal(32, 32, scale=0.1), normal(3000, 32)]


def spectrogram() -> Program:
    """The power spectra of 512 frames."""
    return lambda x: jnp.abs(jnp.fft.rfft(x)) ** 2, [normal(512, 1024, scale=0.05)]


def transposed_convolution() -> Program:
    """A decoder's layer that doubles the size of its image."""
    arguments = [normal(4, 32, 32, 64), normal(4, 4, 64, 32, scale=0.03)]
    return lambda x, w: lax.conv_transpose(x, w, (2, 2), "SAME"), arguments


def bilinear_lookup() -> Program:
    """An image sampled at scattered points."""
    arguments = [normal(400, 400), normal(2, 300, 300, scale=50) + 200]
    return lambda image, at: jax.scipy.ndimage.map_coordinates(image, list(at), 1), arguments


def image_input() -> Program:
    """Bytes with the channels last, to floats with the channels first."""
    images = RANDOM.integers(0, 256, (8, 224, 224, 3), np.uint8)
    return lambda x: (x / np.float32(127.5) - 1).transpose(0, 3, 1, 2), [images]


def integer_division() -> Program:
    """Floor division and remainder of a million integers by constants."""
    return lambda x: x // 7 % 13, [RANDOM.integers(0, 10**6, 10**6, np.int32)]


PROGRAMS = [
    llama_decode,
    vision_transformer,
    lstm_scan,
    heat_stencil,
    periodic_stencil,
    message_passing,
    histogram,
    random_normal,
    sampling,
    separable_convolutions,
    n_body,
    convnet_gradient,
    small_scan,
    spectrogram,
    transposed_convolution,
    bilinear_lookup,
    image_input,
    integer_division,
]
