"""Times a step that takes and returns 122 small arrays, on hlostream and on JAX.

pip install "./python[jax]" && python benches/many_arrays.py
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import hlostream

LAYERS = 61
STEPS = 200
ROUNDS = 25


def step(state: Any) -> Any:
    return jax.tree.map(lambda x: x * 0.5 + 1, state)


def chained(call: Callable[[Any], Any], start: Any, finish: Callable[[Any], object]) -> Any:
    """Each step takes the result of the one before."""

    def run() -> None:
        state = start
        for _ in range(STEPS):
            state = call(state)
        finish(state)

    return run


def main() -> None:
    layer = {"w": np.ones((4, 4), np.float32), "b": np.ones(4, np.float32)}
    state = {f"layer{number}": dict(layer) for number in range(LAYERS)}
    jitted = jax.jit(step)
    model = hlostream.Client().compile(hlostream.export(step, state)).wait()
    structured = model.structured()

    cases = {
        "hlostream, a tree": chained(
            lambda tree: structured(tree).wait(), structured(state).wait(), id
        ),
        "hlostream, a flat list": chained(
            lambda flat: model(*flat).wait(), model(state).wait(), id
        ),
        "JAX, a tree": chained(jitted, jitted(state), jax.block_until_ready),
    }
    microseconds: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(ROUNDS):
        for name, run in cases.items():
            start = time.perf_counter()
            run()
            microseconds[name].append((time.perf_counter() - start) / STEPS * 1e6)
    for name, times in microseconds.items():
        print(f"{name:24}{statistics.median(times):7.1f} µs")


if __name__ == "__main__":
    main()
