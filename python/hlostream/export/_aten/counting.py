"""Rules for the ops that combine the elements in each bin or segment."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from hlostream.export._aten.axes import aligned, is_size, positions
from hlostream.export._aten.dtypes import cast
from hlostream.export._aten.ordering import search
from hlostream.export._aten.rules import rule
from hlostream.export._aten.scattering import neutral
from hlostream.export._require import require


def _limits(op: str, x: Any, given: Sequence[float] | None, margin: float) -> tuple[Any, Any]:
    """The ends of the bins. If they would be equal, they move apart by `margin`."""
    if given is None and not is_size(x.size, 0):
        require(jnp.isfinite(x), f"{op}: the range of the elements is not finite")
        given = x.min(), x.max()
    low, high = (cast(limit, x.dtype) for limit in given or (0, 1))
    return jnp.where(low == high, low - margin, low), jnp.where(low == high, high + margin, high)


@rule("histc")
def _counts(x: Any, bins: int = 100, low: Any = 0, high: Any = 0) -> Any:
    low, high = _limits("histc", x, None if low == high and x.size else (low, high), 1)
    place = jnp.minimum(((x - low) * bins / (high - low)).astype(jnp.int32), bins - 1)
    place = jnp.where((x >= low) & (x <= high), place, bins)
    return jnp.zeros(bins, jnp.int32).at[place].add(1, mode="drop")


@rule("_histogramdd_bin_edges")
def _edges(points: Any, bins: Sequence[int], **options: Any) -> Any:
    given = options.get("range")
    edges = []
    for at, count in enumerate(bins):
        limits = _limits("histogram", points[..., at], given and given[2 * at : 2 * at + 2], 0.5)
        edges.append(jnp.linspace(*limits, count + 1, dtype=points.dtype))
    return edges


@rule("_histogramdd_from_bin_tensors")
def _histogram(points: Any, edges: Sequence[Any], weight: Any = None, density: bool = False) -> Any:
    places = []
    for at, edge in enumerate(edges):
        x, count = points[..., at], edge.shape[0] - 1
        place = jnp.minimum(search(edge, x, right=True), count) - 1
        places.append(jnp.where((x >= edge[0]) & (x <= edge[-1]), place, count))
    totals = jnp.zeros([edge.shape[0] - 1 for edge in edges], points.dtype)
    totals = totals.at[tuple(places)].add(1 if weight is None else weight, mode="drop")
    if not density:
        return totals
    return totals / totals.sum() / math.prod(jnp.ix_(*map(jnp.diff, edges)))


@rule("_histogramdd_from_bin_cts")
def _even_histogram(points: Any, bins: Sequence[int], **options: Any) -> Any:
    edges = _edges(points, bins, range=options.pop("range", None))
    return _histogram(points, edges, **options)


@rule("histogram")
def _histogram_of_numbers(x: Any, bins: Any = 100, **options: Any) -> Any:
    points = x[..., None]
    given = options.pop("range", None)
    edges = _edges(points, [bins], range=given) if isinstance(bins, int) else [bins]
    return _histogram(points, edges, **options), edges[0]


@rule("segment_reduce", promoted=(0,))
def _reduce_segments(
    x: Any,
    reduce: str,
    lengths: Any = None,
    offsets: Any = None,
    axis: int = 0,
    initial: Any = None,
    **_: Any,
) -> Any:
    """The axes before `axis` are a batch, which `lengths` or `offsets` has too."""
    axis %= x.ndim
    length = x.shape[axis]
    if offsets is None:
        offsets = jnp.cumulative_sum(lengths, axis=axis, include_initial=True)
        message = "segment_reduce: the lengths must add up to {}"
        require(offsets[..., -1] == length, message, jnp.asarray(length))
    lengths = jnp.diff(offsets)
    require(lengths >= 0, "segment_reduce: a segment has a negative length")

    count = lengths.shape[-1]
    rows = jnp.zeros(x.shape[: axis + 1], jnp.int32)
    segments = search(offsets, positions(rows, axis), right=True) - 1
    places = (
        *(positions(rows, at) for at in range(axis)),
        jnp.where(segments < 0, count, segments),
    )
    method = {"sum": "add", "mean": "add", "prod": "multiply"}.get(reduce, reduce)
    start = neutral(method, x.dtype) if initial is None else cast(initial, x.dtype)
    results = jnp.full((*lengths.shape, *x.shape[axis + 1 :]), start)
    results = getattr(results.at[places], method)(x, mode="drop")
    if reduce != "mean":
        return results
    divisors = lengths if initial is None else jnp.maximum(lengths, 1)
    return results / aligned(divisors.astype(x.dtype), 0, results)
