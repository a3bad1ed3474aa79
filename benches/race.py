"""Time programs beside XLA's CPU back end: `python benches/race.py --runner BINARY [NAME...]`.

The programs are those of `programs.py`. Each answer is first compared with JAX's. The two sides
then take turns, and each keeps its best median. It needs jax.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np
from inputs import Program
from programs import MODULES, TOLERANCE, export
from timing import command_us, in_turns, median_us


def hlostream(runner: str, action: str, folder: Path, *options: str) -> str:
    job = [str(folder / "program.mlir"), "--input", str(folder / "inputs.npz")]
    return subprocess.check_output([runner, action, *job, *options], text=True)


def is_right(runner: str, folder: Path) -> bool:
    hlostream(runner, "run", folder, "--output", str(folder / "results.npz"))
    results = np.load(folder / "results.npz")
    for key, expected in np.load(folder / "expected.npz").items():
        pair = [results[key], expected]
        if expected.dtype.kind == "V":
            pair = [array.view(jax.numpy.bfloat16).astype(np.float32) for array in pair]
        if not np.allclose(pair[0], pair[1], rtol=TOLERANCE, atol=TOLERANCE, equal_nan=True):
            return False
    return True


def race(program: Program, runner: str, folder: Path, seconds: float) -> list[float]:
    """The best median of XLA, and that of hlostream, in microseconds."""
    function, arguments = program
    compiled = jax.jit(function).lower(*arguments).compile()
    on_device = jax.device_put(arguments)
    job: list[str | Path] = [folder / "program.mlir", "--input", folder / "inputs.npz"]
    return in_turns(
        [
            lambda: median_us(lambda: jax.block_until_ready(compiled(*on_device)), seconds),
            lambda: command_us(runner, job, seconds),
        ]
    )


def main() -> None:
    makers = {make.__name__: make for module in MODULES for make in module.PROGRAMS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, every program")
    parser.add_argument("--runner", required=True, help="the hlostream binary")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each side in each round")
    options = parser.parse_args()
    if unknown := set(options.names) - set(makers):
        parser.error(f"no program is called {min(unknown)}; there are {', '.join(makers)}")

    print(f"{'':28}{'XLA, µs':>14}{'hlostream, µs':>16}{'Speed-up':>10}")
    gains = []
    for name in options.names or makers:
        program = makers[name]()
        with tempfile.TemporaryDirectory() as scratch:
            export(program, name, Path(scratch))
            if not is_right(options.runner, Path(scratch)):
                parser.exit(1, f"{name}: the answer differs from JAX's\n")
            theirs, ours = race(program, options.runner, Path(scratch), options.seconds)
        gains.append(theirs / ours)
        print(f"{name:28}{theirs:14,.1f}{ours:16,.1f}{gains[-1]:10.2f}", flush=True)
    print(f"{'Geometric mean':58}{statistics.geometric_mean(gains):10.2f}")


if __name__ == "__main__":
    main()
