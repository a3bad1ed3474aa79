"""Runs the CPU artifacts that JAX keeps for its own compatibility tests, which ship in its wheel.

python tests/loading/jax_records.py target/release/hlostream
"""

import importlib
import pkgutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jax._src.internal_test_util import export_back_compat_test_data as package

Record = dict[str, Any]


def records_in(name: str, value: object) -> Iterator[tuple[str, Record]]:
    if isinstance(value, dict) and "testdata_version" in value:
        yield name, value
    elif isinstance(value, dict):
        for key, inner in value.items():
            if not str(key).startswith("_"):
                yield from records_in(f"{name}.{key}", inner)


def cpu_records() -> Iterator[tuple[str, Record]]:
    for module in pkgutil.iter_modules(package.__path__):
        contents = vars(importlib.import_module(f"{package.__name__}.{module.name}"))
        for name, record in records_in(module.name, contents):
            if record["platform"] == "cpu":
                yield name, record


def run(runner: str, record: Record) -> list[np.ndarray]:
    with tempfile.TemporaryDirectory() as scratch:
        program, inputs, output = (Path(scratch, name) for name in ("program", "in.npz", "out.npz"))
        program.write_bytes(record["mlir_module_serialized"])
        np.savez(inputs, *record["inputs"])
        command = [runner, "run", str(program), "--input", str(inputs), "--output", str(output)]
        done = subprocess.run(command, check=False, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        with np.load(output) as file:
            return [file[f"out{n}"] for n in range(len(file))]


def assert_close(found: np.ndarray, stored: np.ndarray) -> None:
    assert (found.dtype, found.shape) == (stored.dtype, stored.shape)
    if stored.dtype.kind in "biu":
        np.testing.assert_array_equal(found, stored)
    else:
        tolerance = 1e-4 if np.finfo(stored.dtype).bits == 32 else 1e-10
        np.testing.assert_allclose(found, stored, atol=tolerance * np.abs(stored).max(), rtol=0)


def assert_same_spaces(values: np.ndarray, found: np.ndarray, stored: np.ndarray) -> None:
    """The columns for each value span the same space. Within it, any unit vectors are right."""
    assert_close(np.linalg.norm(found, axis=0), np.linalg.norm(stored, axis=0))
    for value in values:
        alike = np.abs(values - value) <= 1e-4 * np.abs(values).max()
        ours, theirs = found[:, alike], stored[:, alike]
        assert_close(ours @ np.linalg.pinv(ours), theirs @ np.linalg.pinv(theirs))


def adjoint(matrices: np.ndarray) -> np.ndarray:
    return np.conj(matrices).swapaxes(-1, -2)


def check(runner: str, name: str, record: Record) -> None:
    """Compares the results, or for those that are not unique, all that is unique about them."""
    found, stored = run(runner, record), list(record["expected_outputs"])
    assert len(found) == len(stored)
    if name.startswith("cpu_eig_"):
        assert_close(found[0], stored[0])
        assert_same_spaces(stored[0], found[1], stored[1])
        assert_same_spaces(stored[0], found[2], stored[2])
    elif name.startswith("cpu_eigh_"):
        assert_close(found[1], stored[1])
        assert_same_spaces(stored[1], found[0], stored[0])
    elif name.startswith("cpu_svd_"):
        assert_close(found[1], stored[1])
        for values, ours, theirs in zip(stored[1], found[0], stored[0], strict=True):
            assert_same_spaces(values, ours, theirs)
        assert_close(*((u * s[:, None, :]) @ vh for u, s, vh in (found, stored)))
    elif name.startswith("cpu_schur_"):
        assert_close(np.abs(found[0]), np.abs(stored[0]))
        assert_close(*(adjoint(z) @ z for _, z in (found, stored)))
        assert_close(*(z @ t @ adjoint(z) for t, z in (found, stored)))
    else:
        for ours, theirs in zip(found, stored, strict=True):
            assert_close(ours, theirs)


def main() -> int:
    failed = 0
    records = list(cpu_records())
    for name, record in records:
        try:
            check(sys.argv[1], name, record)
        except AssertionError as error:
            failed += 1
            print(f"{name}: {' '.join(str(error).split())[:300]}")
    print(f"{len(records) - failed} passed, {failed} failed")
    return int(failed > 0 or not records)


if __name__ == "__main__":
    sys.exit(main())
