"""Time the CPU back end on 1 to 16 cores, beside XLA: `python benches/cores.py --runner BINARY`.

For each number of cores, a process that may use only so many compares the two sides' answers, and
then times them. The last column is the work over the span, which bounds the gain from more cores.
It needs Linux.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp
import numpy as np
from timing import median_us

COUNTS = 1, 2, 4, 8, 16
TOLERANCE = 1e-3


def layers(x: jax.Array, up: jax.Array, down: jax.Array) -> jax.Array:
    for _ in range(4):
        x = jax.nn.standardize(x + jax.nn.gelu(x @ up / 32) @ down / 32)
    return x


def convolution(x: jax.Array, w: jax.Array) -> jax.Array:
    axes = "NHWC", "HWIO", "NHWC"
    return jax.nn.relu(jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=axes))


def loops(*starts: jax.Array) -> jax.Array:
    ends = [jax.lax.fori_loop(0, 2000, lambda _, x: jnp.tanh(x) + 0.5, x) for x in starts]
    return jnp.stack(ends)


# Each program, and the shapes of its arguments.
PROGRAMS: dict[str, tuple[Callable[..., jax.Array], list[tuple[int, ...]]]] = {
    "one row": (layers, [(1, 1024), (1024, 4096), (4096, 1024)]),
    "32 rows": (layers, [(32, 1024), (1024, 4096), (4096, 1024)]),
    "512 rows": (layers, [(512, 384), (384, 1536), (1536, 384)]),
    "convolution": (convolution, [(4, 56, 56, 64), (3, 3, 64, 64)]),
    "sort": (jnp.sort, [(1 << 18,)]),
    "FFT": (lambda x: abs(jnp.fft.rfft(x)), [(1 << 21,)]),
    "eigh": (lambda a: jnp.linalg.eigh(a)[0], [(512, 512)]),
    "eight loops": (loops, [(512,)] * 8),
}


def one_cpu_of_each_core() -> list[int]:
    def siblings(cpu: int) -> str:
        path = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return path.read_text() if path.exists() else str(cpu)

    return list({siblings(cpu): cpu for cpu in sorted(os.sched_getaffinity(0))}.values())


def race(name: str, runner: str, cores: int, seconds: float, folder: Path) -> None:
    function, shapes = PROGRAMS[name]
    random = np.random.default_rng(0)
    arguments = [random.standard_normal(shape, np.float32) for shape in shapes]
    lowered = jax.jit(function).lower(*arguments)
    (folder / "program.mlir").write_text(lowered.as_text())
    np.savez(folder / "inputs.npz", *arguments)

    def hlostream(action: str, *options: str) -> Any:
        job = [str(folder / "program.mlir"), "--input", str(folder / "inputs.npz")]
        command = [runner, action, *job, "--backend", "cpu", "--threads", str(cores), *options]
        return subprocess.check_output(command, text=True)

    compiled = lowered.compile()
    on_device = jax.device_put(arguments)
    expected = np.asarray(compiled(*on_device))
    hlostream("run", "--output", str(folder / "results.npz"))
    error = abs(np.load(folder / "results.npz")["out0"] - expected).max()
    if not error <= TOLERANCE * abs(expected).max():
        sys.exit(f"{name}: the answer differs from JAX's by {error}")

    theirs = median_us(lambda: compiled(*on_device).block_until_ready(), seconds) / 1e3
    ours = json.loads(hlostream("bench", "--seconds", str(seconds), "--json"))["median_us"] / 1e3
    counted = json.loads(hlostream("bench", "--seconds", "0", "--profile", "--json"))
    usable = counted["work_us"] / counted["span_us"]
    row = f"{name:14}{cores:6}{theirs:12.2f}{ours:16.2f}{theirs / ours:10.2f}{usable:10.1f}"
    print(row, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runner", required=True, help="the hlostream binary")
    parser.add_argument("--seconds", type=float, default=0.1, help="for each side of each program")
    parser.add_argument("--cores", type=int, help="only this many")
    options = parser.parse_args()

    cpus = one_cpu_of_each_core()
    if options.cores:
        # XLA sizes its pool when it is first used.
        os.sched_setaffinity(0, cpus[: options.cores])
        with tempfile.TemporaryDirectory() as scratch:
            for name in PROGRAMS:
                race(name, options.runner, options.cores, options.seconds, Path(scratch))
        return

    print(f"{len(cpus)} physical cores")
    print(f"{'':14}{'Cores':>6}{'XLA, ms':>12}{'hlostream, ms':>16}{'Speed-up':>10}{'Can use':>10}")
    sys.stdout.flush()
    for cores in (count for count in COUNTS if count <= len(cpus)):
        subprocess.run([sys.executable, *sys.argv, "--cores", str(cores)], check=True)


if __name__ == "__main__":
    main()
