"""Programs to time: statistics, search, sequences, images and finance."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from inputs import Program, integers, normal, uniform, weights
from jax import Array, lax


def viterbi() -> Program:
    """The likeliest path through 32 states over 1,000 steps."""

    def decode(moves: Array, scores: Array) -> Any:
        def forward(best: Array, score: Array) -> tuple[Array, Array]:
            options = best[:, None] + moves
            return options.max(0) + score, options.argmax(0)

        last, choices = lax.scan(forward, jnp.zeros(32), scores)
        return lax.scan(lambda at, row: (row[at], at), last.argmax(), choices, reverse=True)

    return decode, [normal(32, 32), normal(1000, 32)]


def edit_distances() -> Program:
    """Levenshtein distances of 64 pairs of 100 letters, a cell at a time."""

    def distance(a: Array, b: Array) -> Any:
        def row(above: Array, letter: Array) -> tuple[Array, None]:
            def cell(left: Array, seen: Any) -> Any:
                return (jnp.minimum(jnp.minimum(left, seen[0]) + 1, seen[1]),) * 2

            cells = lax.scan(cell, above[0] + 1, (above[1:], above[:-1] + (b != letter)))[1]
            return jnp.concatenate([above[:1] + 1, cells]), None

        return lax.scan(row, jnp.arange(101), a)[0][-1]

    return jax.vmap(distance), [integers(4, 64, 100), integers(4, 64, 100)]


def shortest_paths() -> Program:
    """Floyd and Warshall's algorithm on 200 nodes."""

    def through(k: Array, lengths: Array) -> Array:
        return jnp.minimum(lengths, lengths[:, k, None] + lengths[k])

    return lambda x: lax.fori_loop(0, 200, through, x), [uniform(200, 200)]


def sinkhorn() -> Program:
    """Twenty rounds of optimal transport in the log domain."""

    def transport(cost: Array) -> Any:
        def turn(_: Array, g: Array) -> Array:
            f = -jax.nn.logsumexp(g - cost, 1)
            return -jax.nn.logsumexp(f[:, None] - cost, 0)

        return lax.fori_loop(0, 20, turn, jnp.zeros(512))

    return transport, [uniform(512, 512) * 10]


def nearest_neighbours() -> Program:
    """The ten nearest of 10,000 points by city-block distance, for 64 queries."""

    def search(queries: Array, points: Array) -> Array:
        return lax.top_k(-jnp.abs(queries[:, None] - points).sum(-1), 10)[0]

    return search, [normal(64, 16), normal(10_000, 16)]


def boosted_trees() -> Program:
    """A hundred trees of depth six, on 2,000 rows."""

    def predict(rows: Array, features: Array, cuts: Array, leaves: Array) -> Array:
        node, tree = jnp.ones((len(rows), 100), jnp.int32), jnp.arange(100)
        for _ in range(6):
            node = 2 * node + (
                jnp.take_along_axis(rows, features[tree, node], 1) > cuts[tree, node]
            )
        return leaves[tree, node - 64].sum(1)

    return predict, [normal(2000, 30), integers(30, 100, 64), normal(100, 64), normal(100, 64)]


def box_suppression() -> Program:
    """Greedy suppression of overlapping boxes, among 1,000."""

    def suppress(corners: Array, scores: Array) -> Any:
        low = corners[jnp.argsort(-scores)]
        sides = jnp.minimum(low[:, None], low) + 0.1 - jnp.maximum(low[:, None], low)
        clashes = jnp.prod(jnp.maximum(sides, 0), -1) > 0.005

        def visit(at: Array, kept: Array) -> Array:
            return kept & ~(kept[at] & clashes[at] & (jnp.arange(1000) > at))

        return lax.fori_loop(0, 1000, visit, jnp.ones(1000, bool))

    return suppress, [uniform(1000, 2), uniform(1000)]


def median_filter() -> Program:
    """The median of each 3 x 3 patch of an image."""

    def smooth(image: Array) -> Array:
        patches = [image[y : y + 254, x : x + 254] for y in range(3) for x in range(3)]
        return jnp.median(jnp.stack(patches, -1), -1)

    return smooth, [normal(256, 256)]


def image_pyramid() -> Program:
    """Resizes, blurs and differentiates a colour image."""

    def edges(image: Array) -> Array:
        small = jax.image.resize(image, (256, 256, 3), "bilinear") @ jnp.array([0.3, 0.6, 0.1])
        smooth = jax.scipy.signal.convolve2d(small, jnp.ones((5, 5)) / 25, "same")
        return jnp.hypot(*jnp.gradient(smooth))

    return edges, [uniform(480, 640, 3)]


def group_statistics() -> Program:
    """Means, maxima and quantiles of half a million values."""

    def summarise(values: Array, groups: Array) -> Any:
        counts = jnp.bincount(groups, length=1000)
        means = jax.ops.segment_sum(values, groups, 1000) / counts
        quartiles = jnp.quantile(values, jnp.array([0.25, 0.5, 0.75]))
        return means, jax.ops.segment_max(values, groups, 1000), quartiles

    return summarise, [normal(500_000), integers(1000, 500_000)]


def drawdowns() -> Program:
    """The worst fall of each of 2,000 simulated prices over a year."""

    def worst(shocks: Array) -> Array:
        prices = jnp.exp(jnp.cumsum(0.01 * shocks, 1))
        return (1 - prices / lax.cummax(prices, 1)).max(1)

    return worst, [normal(2000, 252)]


def garch_gradient() -> Program:
    """The gradient of a volatility model's likelihood over 5,000 days."""

    def loss(theta: Array, returns: Array) -> Array:
        def day(variance: Array, r: Array) -> tuple[Array, Array]:
            following = theta[0] + theta[1] * r * r + theta[2] * variance
            return following, jnp.log(variance) + r * r / variance

        return lax.scan(day, jnp.float32(1), returns)[1].mean()

    return jax.grad(loss), [np.array([0.1, 0.1, 0.8], np.float32), normal(5000)]


def mixture_fit() -> Program:
    """Five rounds of expectation-maximisation: 20,000 points, 8 clusters, 4 dimensions."""

    def fit(x: Array) -> Any:
        def turn(_: Array, model: Any) -> Any:
            scores = jax.scipy.stats.norm.logpdf(x[:, None], *model).sum(-1)
            shares = jax.nn.softmax(scores)
            totals = shares.sum(0)[:, None]
            means = shares.T @ x / totals
            return means, jnp.sqrt(shares.T @ x**2 / totals - means**2 + 0.01)

        return lax.fori_loop(0, 5, turn, (x[:8], jnp.ones((8, 4))))

    return fit, [normal(20_000, 4)]


def selective_scan() -> Program:
    """A state-space layer over 256 tokens, with 512 channels of 16 states."""

    def layer(x: Array, steps: Array, a: Array, b: Array, c: Array) -> Any:
        def token(state: Array, seen: Any) -> tuple[Array, Array]:
            x, step, b, c = seen
            state = jnp.exp(-step[:, None] * a) * state + (step * x)[:, None] * b
            return state, state @ c

        return lax.scan(token, jnp.zeros((512, 16)), (x, steps, b, c))[1]

    return layer, [normal(256, 512), uniform(256, 512), uniform(512, 16), *normal(2, 256, 16)]


def physics_informed_gradient() -> Program:
    """The gradient of a loss on a small network's second derivatives."""

    def field(layers: list[Array], x: Array) -> Array:
        for layer in layers[:-1]:
            x = jnp.tanh(x @ layer)
        return (x @ layers[-1])[0]

    def loss(layers: list[Array], points: Array) -> Array:
        curvature = jax.vmap(jax.hessian(field, 1), (None, 0))(layers, points)
        return jnp.mean(jnp.trace(curvature, axis1=1, axis2=2) ** 2)

    layers = [weights(2, 32), weights(32, 32), weights(32, 32), weights(32, 1)]
    return jax.grad(loss), [layers, normal(1024, 2)]


def recommender_gradient() -> Program:
    """The gradient of a factorisation machine's embeddings."""

    def loss(table: Array, items: Array, clicks: Array) -> Array:
        rows = table[items]
        pairs = (rows.sum(1) ** 2 - (rows**2).sum(1)).sum(1)
        return jnp.sum(jax.nn.softplus(pairs) - clicks * pairs)

    return jax.grad(loss), [
        normal(20_000, 16, scale=0.1),
        integers(20_000, 2048, 26),
        uniform(2048),
    ]


def table_lookups() -> Program:
    """Binary searches for 200,000 values, and the distinct results."""

    def search(edges: Array, values: Array) -> Any:
        return jnp.unique(jnp.searchsorted(jnp.sort(edges), values), size=512, return_counts=True)

    return search, [normal(1000), normal(200_000)]


PROGRAMS = [
    viterbi,
    edit_distances,
    shortest_paths,
    sinkhorn,
    nearest_neighbours,
    boosted_trees,
    box_suppression,
    median_filter,
    image_pyramid,
    group_statistics,
    drawdowns,
    garch_gradient,
    mixture_fit,
    selective_scan,
    physics_informed_gradient,
    recommender_gradient,
    table_lookups,
]
