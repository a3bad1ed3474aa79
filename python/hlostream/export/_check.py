"""Comparing an export with the framework that it came from."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hlostream._arrays import Array, as_stored, is_random_key
from hlostream._client import Client
from hlostream._executable import Executable
from hlostream._native import Error
from hlostream._program import Program
from hlostream.export._errors import ExportError, step
from hlostream.export._source import Source

# Rounding in another order stays well below these, even through a deep network.
_TOLERANCE = 1e-3
_NARROW_FLOAT_TOLERANCE = 5e-2
# A result such as a residual is all rounding. It may be off by this many times what the source's
# own result moves when the inputs are nudged by their last bits.
_NOISE_FACTOR = 8
_NUDGES = 3
# The second size is the first of these that both the source and the export take.
_OTHER_SIZES: tuple[Callable[[int], int], ...] = (
    lambda size: size + 1,
    lambda size: size * 2,
    lambda size: max(size - 1, 1),
    lambda size: max(size // 2, 1),
)


def _relative_error(found: Array, expected: Array) -> float:
    """Infinite unless the two agree on which elements are not finite."""
    if expected.dtype.kind in "iu" and found.dtype.kind in "iu":
        # A float cannot tell large integers apart.
        differs = found != expected
        gaps = abs(found[differs].astype(object) - expected[differs].astype(object))
        return max(gaps, default=0) / (float(np.abs(expected.astype(float)).max(initial=0)) or 1)
    wide = np.complex128 if np.iscomplexobj(expected) else np.float64
    found, expected = found.astype(wide), expected.astype(wide)
    finite = np.isfinite(expected)
    if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return math.inf
    difference = float(np.abs(found[finite] - expected[finite]).max(initial=0))
    magnitude = float(np.abs(expected[finite]).max(initial=0))
    return math.inf if math.isnan(difference) else difference / (magnitude or 1)


def _tolerance(array: Array) -> float:
    if not jnp.issubdtype(array.dtype, jnp.inexact):
        return 0
    return _NARROW_FLOAT_TOLERANCE if array.itemsize < 4 else _TOLERANCE


def largest_error(
    names: Sequence[str],
    found: Sequence[Any],
    expected: Sequence[Array],
    nudged: Iterator[Sequence[Array]] | None = None,
) -> float:
    """The error of the worst result. One that rounding does not explain is an `ExportError`.

    `nudged` gives the source's results for inputs that differ by rounding alone.
    """
    errors: list[float] = []
    suspects: list[int] = []
    for name, output, reference in zip(names, found, expected, strict=True):
        array = np.asarray(output)
        if array.shape != reference.shape:
            raise ExportError(f"{name} has the shape {array.shape}, and not {reference.shape}")
        errors.append(_relative_error(array, reference))
        if errors[-1] > _tolerance(array):
            suspects.append(len(errors) - 1)

    while suspects and nudged and (moved := next(nudged, None)):
        noise = {at: _relative_error(moved[at], expected[at]) for at in suspects}
        suspects = [at for at in suspects if not errors[at] <= _NOISE_FACTOR * noise[at] < math.inf]
    if suspects:
        worst = max(suspects, key=errors.__getitem__)
        raise ExportError(
            f"the export's {names[worst]} differs from the source's by {errors[worst]:.2g} of its "
            "size (check=False skips this check)"
        )
    return max(errors, default=0.0)


def _expected(source: Source, run: Callable[..., Any], *arguments: Any) -> list[Array]:
    with source.precision():
        result, updates = source.split(run(*arguments))
        return [as_stored(leaf) for leaf in [*jax.tree.leaves(result), *updates.values()]]


def _nudged_results(source: Source, inputs: dict[str, Any]) -> Iterator[list[Array]]:
    random = np.random.default_rng(0)

    def nudge(leaf: Any) -> Any:
        if not hasattr(leaf, "dtype") or not jnp.issubdtype(leaf.dtype, jnp.inexact):
            return leaf
        steps = random.integers(-1, 2, leaf.shape) * float(jnp.finfo(leaf.dtype).eps)
        return np.asarray(np.asarray(leaf) * (1 + steps)).astype(leaf.dtype)

    if source.reference_for is None:
        return
    for _ in range(_NUDGES):
        try:
            yield _expected(source, source.reference_for, _map_inputs(nudge, inputs))
        except Exception:  # noqa: BLE001 (inputs that the source refuses explain nothing)
            return


def _map_inputs(change: Callable[[Any], Any], inputs: dict[str, Any]) -> dict[str, Any]:
    """`jax.tree.map` would sort the arguments by name."""
    return {name: jax.tree.map(change, tree) for name, tree in inputs.items()}


def _resized(
    inputs: dict[str, Any], model: Executable[Any], resize: Callable[[int], int]
) -> dict[str, Any]:
    """The examples, repeated or cut along the axes that vary, so their values stay valid."""
    parameters = iter(model.parameters)

    def resize_leaf(leaf: Any) -> Any:
        for axis, declared in enumerate(next(parameters).shape):
            if declared is None and (size := leaf.shape[axis]):
                array = leaf if is_random_key(leaf) else np.asarray(leaf)
                leaf = array[(slice(None),) * axis + (np.arange(resize(size)) % size,)]
        return leaf

    return _map_inputs(resize_leaf, inputs)


def _run(model: Executable[Any], inputs: dict[str, Any]) -> list[Any]:
    arrays = map(as_stored, jax.tree.leaves(list(inputs.values())))
    run = model.with_options(discard_outfeed=True)(*arrays)
    return [*run.wait(), *run.updates().values()]


def _error_at_another_size(model: Executable[Any], source: Source) -> float:
    if source.reference_for is None or not any(None in each.shape for each in model.parameters):
        return 0
    for resize in _OTHER_SIZES:
        inputs = _resized(source.inputs(), model, resize)
        try:
            expected = _expected(source, source.reference_for, inputs)
        except Exception:  # noqa: BLE001, S112 (the source need not take every size)
            continue
        shapes = ", ".join(str(np.shape(leaf)) for leaf in jax.tree.leaves(list(inputs.values())))
        try:
            found = _run(model, inputs)
            nudged = _nudged_results(source, inputs)
            return largest_error(model.result_names, found, expected, nudged)
        except (Error, ExportError) as error:
            # A size that the export refuses gives no wrong result.
            if getattr(error, "kind", None) != "invalid_argument":
                raise ExportError(f"with inputs of the shapes {shapes}: {error}") from error
    return 0


def compare(program: Program, source: Source, device_count: int = 1) -> float:
    """Runs the program and its source on the examples and at one other size, for the error."""
    inputs = source.inputs()
    is_abstract = any(isinstance(x, jax.ShapeDtypeStruct) for x in jax.tree.leaves(inputs))
    if source.reference is None or is_abstract:
        raise ExportError("the check needs examples with values: give those, or check=False")
    with step("running the source for the check (which check=False skips)"):
        expected = _expected(source, source.reference)
    with step("running the export on hlostream"):
        client = Client(devices=device_count)
        model = client.compile(program).wait()
        found = _run(model, inputs)
        names = model.result_names
        if any(name.startswith("updated.") for name in names):
            # The source starts each run from the state that it was exported in.
            model = client.compile(program).wait()
    error = largest_error(names, found, expected, _nudged_results(source, inputs))
    return max(error, _error_at_another_size(model, source))
