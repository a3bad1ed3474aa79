"""Comparing an export with the framework that it came from."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from hlostream._arrays import Array
from hlostream._client import Client
from hlostream._program import Program
from hlostream.export._errors import ExportError, step
from hlostream.export._source import Source, to_numpy

# Rounding in another order stays well below these, even through a deep network.
_TOLERANCE = 1e-3
_NARROW_FLOAT_TOLERANCE = 5e-2


def _relative_error(found: Array, expected: Array) -> float:
    """Infinite unless the two agree on which elements are not finite."""
    wide = np.complex128 if np.iscomplexobj(expected) else np.float64
    found, expected = found.astype(wide), expected.astype(wide)
    finite = np.isfinite(expected)
    if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return math.inf
    difference = float(np.abs(found[finite] - expected[finite]).max(initial=0))
    magnitude = float(np.abs(expected[finite]).max(initial=0))
    return math.inf if math.isnan(difference) else difference / (magnitude or 1)


def largest_error(names: Sequence[str], found: Sequence[Any], expected: Sequence[Array]) -> float:
    """The error of the worst result. It warns of each that rounding does not explain."""
    largest = 0.0
    for name, output, reference in zip(names, found, expected, strict=True):
        array = np.asarray(output)
        if array.shape != reference.shape:
            raise ExportError(f"{name} has the shape {array.shape}, and not {reference.shape}")
        error = _relative_error(array, reference)
        is_narrow = "float" in array.dtype.name and array.itemsize < 4
        if error > (_NARROW_FLOAT_TOLERANCE if is_narrow else _TOLERANCE):
            message = f"the export's {name} differs from the source's by {error:.2g} of its size"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        largest = max(largest, error)
    return largest


def compare(program: Program, source: Source, device_count: int = 1) -> float:
    """Runs the program and its source on the examples, and returns the error."""
    inputs = source.inputs()
    if source.reference is None or any(isinstance(x, jax.ShapeDtypeStruct) for x in inputs):
        raise ExportError("the check needs examples with values: give those, or check=False")
    with source.precision():
        with step("running the source for the check (which check=False skips)"):
            expected = [to_numpy(result) for result in jax.tree.leaves(source.reference())]
        arrays = [to_numpy(example) for example in inputs]
    with step("running the export on hlostream"):
        model = Client(devices=device_count).compile(program).wait()
        found = model.with_options(discard_outfeed=True)(*arrays).wait()
    return largest_error(model.result_names, found, expected)
