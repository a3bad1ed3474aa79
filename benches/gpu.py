"""Time hlostream beside XLA on one GPU: `python benches/gpu.py --runner BINARY [FOLDER...]`.

It times large products and elementwise passes, and the cases under each folder. Weights are seeded
random numbers, so nothing is downloaded. Each answer is first compared with the CPU back end's,
with the settings that are then timed. Those allow TF32, as XLA's do by default, except in programs
that loop, where a rounding could change every later token. XLA sends no outfeed. A warning, such as
of a graph that the driver refuses, is a failure.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.backend import get_backend
from jaxlib.xla_client import CompileOptions

ELEMENTS = {"f32": np.float32, "f16": np.float16, "bf16": jnp.bfloat16}
# Of the largest element of a result.
TOLERANCE = 0.02
# With quantised weights the CPU rounds the other operand too, and the GPU does not.
QUANTISED_TOLERANCE = 0.1


@dataclass
class Program:
    name: str
    text: str
    xla_text: str
    given: dict[str, Any] = field(default_factory=dict)
    # How much of `unit` a run does in one microsecond, if it takes that long.
    work: float = 0
    unit: str = ""
    quantisation: str = ""


def large_programs(side: int) -> Iterator[Program]:
    for name, element in ELEMENTS.items():
        matrix = jax.ShapeDtypeStruct((side, side), element)
        text = jax.jit(jnp.matmul).lower(matrix, matrix).as_text()
        yield Program(f"product_{name}", text, text, work=2 * side**3 / 1e6, unit="TFLOP/s")
        if name != "f16":
            text = jax.jit(lambda x, y: jnp.maximum(2 * x + y, 0)).lower(matrix, matrix).as_text()
            moved = 3 * side**2 * np.dtype(element).itemsize
            yield Program(f"elementwise_{name}", text, text, work=moved / 1e3, unit="GB/s")


def cases(root: Path) -> Iterator[Program]:
    for file in sorted(root.glob("**/program.mlir")):
        twin, inputs = file.with_name("program_xla.mlir"), file.with_name("inputs.npz")
        text, given = file.read_text(), dict(np.load(inputs)) if inputs.exists() else {}
        xla_text = twin.read_text() if twin.exists() else without_outfeed_or_donation(text)
        program = Program(file.parent.name, text, xla_text, given)
        if "new_tokens" not in given:
            yield program
            continue
        program = replace(program, work=int(given["new_tokens"]) * 1e6, unit="tokens/s")
        yield program
        for bits in ("int8", "int4"):
            yield replace(program, name=f"{program.name}_{bits}", quantisation=bits)


def without_outfeed_or_donation(text: str) -> str:
    text = re.sub(r"(?m)^\s*stablehlo\.custom_call @hlostream\.outfeed.*$", "", text)
    return re.sub(r" \{tf\.aliasing_output = \d+ : i32\}", "", text)


def arguments(program: Program) -> list[Any]:
    """The given inputs, and for the others numbers that keep a network's values moderate."""
    signature = re.findall(r"func\.func public @main\(.*", program.text)[0]
    random, values = np.random.default_rng(0), []
    parameter = r'%(arg\d+): tensor<(\w+)>(?: \{[^}]*\})?(?: loc\("([^"]*)"\))?'
    for number, kind, own_name in re.findall(parameter, signature):
        name = own_name if own_name in program.given else number
        *sizes, element = kind.split("x")
        shape = [int(size) for size in sizes]
        if name in program.given:
            values.append(program.given[name])
            continue
        numbers = random.random(shape, np.float32)
        # A vector may hold variances.
        numbers = (numbers - 0.5) / math.prod(shape[1:]) ** 0.5 if shape[1:] else numbers + 0.5
        values.append(np.asarray(numbers).astype(ELEMENTS[element]))
    return values


def output_of(*command: str | Path) -> str:
    environment = {**os.environ, "RUST_LOG": "warn"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if done.returncode or done.stderr:
        raise RuntimeError(f"exit {done.returncode}: {done.stderr.strip()}")
    return done.stdout


def answers(runner: Path, job: list[str | Path], backend: str, folder: Path) -> list[Any]:
    file, messages = folder / "out.npz", os.devnull
    output_of(runner, "run", *job, "--backend", backend, "--output", file, "--outfeed", messages)
    with np.load(file) as arrays:
        results = [arrays[key] for key in sorted(arrays.files)]
    return [(x.view(jnp.bfloat16) if x.dtype.kind == "V" else x).astype("f4") for x in results]


def xla_us(text: str, values: list[Any], seconds: float) -> float:
    backend = get_backend()
    executable = backend.compile_and_load(text, backend.local_devices()[:1], CompileOptions())
    on_device = [jax.device_put(value) for value in values]
    jax.block_until_ready(executable.execute(on_device))
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        began = time.perf_counter()
        for result in executable.execute(on_device):
            result.block_until_ready()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e6


def check(program: Program, runner: Path, job: list[str | Path], folder: Path) -> None:
    found, expected = (answers(runner, job, backend, folder) for backend in ("cuda", "cpu"))
    tolerance = QUANTISED_TOLERANCE if program.quantisation else TOLERANCE
    for got, want in zip(found, expected, strict=True):
        is_token = bool(program.quantisation) and want.ndim == 0
        if not is_token and not np.abs(got - want).max() <= tolerance * np.abs(want).max():
            raise RuntimeError("the answer differs from the CPU back end's")


def race(program: Program, runner: Path, seconds: float, folder: Path) -> str:
    text, inputs, config = folder / "program.mlir", folder / "inputs.npz", folder / "config.toml"
    text.write_text(program.text)
    config.write_text("" if "stablehlo.while" in program.text else "cuda.tf32 = true")
    job: list[str | Path] = [text, "--input", inputs, "--devices", "1", "--config", config]
    values = arguments(program)
    checked = values
    if program.quantisation:
        job += ["--quantise", program.quantisation]
        # The two back ends could choose different tokens, so they are compared before any is used.
        count = program.given["new_tokens"]
        checked = [np.ones_like(count) if value is count else value for value in values]
    np.savez(inputs, *checked)
    check(program, runner, job, folder)

    np.savez(inputs, *values)
    job += ["--backend", "cuda", "--seconds", str(seconds), "--json"]
    ours = json.loads(output_of(runner, "bench", *job))["median_us"]
    rate = f"{program.work / ours:10,.0f} {program.unit}" if program.unit else ""
    if program.quantisation:
        return f"{'':14}{ours:14,.1f}{'':10}{rate}"
    theirs = xla_us(program.xla_text, values, seconds)
    return f"{theirs:14,.1f}{ours:14,.1f}{theirs / ours:9.2f}x{rate}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER")
    parser.add_argument("--runner", required=True, type=Path, help="the hlostream binary")
    parser.add_argument("--side", type=int, default=8192, help="of the large matrices")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each side of each program")
    options = parser.parse_args()
    # Otherwise XLA takes most of the GPU's memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    device = jax.devices()[0]
    print(f"JAX {jax.__version__} on {device.device_kind}")
    print(f"{'':24}{'XLA us':>14}{'hlostream us':>14}{'speed-up':>10}")

    programs = [*large_programs(options.side), *(p for f in options.folders for p in cases(f))]
    is_sound = device.platform == "gpu"
    for program in programs:
        with tempfile.TemporaryDirectory() as folder:
            try:
                row = race(program, options.runner.resolve(), options.seconds, Path(folder))
            except RuntimeError as error:
                row, is_sound = f"failed: {error}", False
        print(f"{program.name:24}{row}", flush=True)
    if device.platform != "gpu":
        print("JAX found no GPU, so these figures compare nothing")
    return 0 if is_sound else 1


if __name__ == "__main__":
    sys.exit(main())
