"""Times a tiny call from Python on hlostream and on JAX.

pip install "./python[jax]" && python benches/tiny_call.py
"""

import asyncio
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import hlostream

CALLS = 2000
ROUNDS = 25


def affine(x: Any) -> Any:
    return x * 2 + 1


def repeated(call: Callable[[], object]) -> Callable[[], None]:
    def run() -> None:
        for _ in range(CALLS):
            call()

    return run


def main() -> None:
    x = np.ones(4, np.float32)
    jitted = jax.jit(affine)
    on_jax = jax.device_put(x)
    client = hlostream.Client()
    model = client.compile(hlostream.export(affine, x)).wait()
    buffer = client.upload(x).wait()

    async def awaited() -> None:
        for _ in range(CALLS):
            await model(buffer)

    cases = {
        "hlostream, on the device": repeated(lambda: model(buffer).wait()),
        "hlostream, on the device, awaited": lambda: asyncio.run(awaited()),
        "JAX, on the device": repeated(lambda: jitted(on_jax).block_until_ready()),
        "hlostream, from and to NumPy": repeated(lambda: np.asarray(model(x).wait()[0])),
        "JAX, from and to NumPy": repeated(lambda: np.asarray(jitted(x))),
    }
    microseconds: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(ROUNDS):
        for name, run in cases.items():
            start = time.perf_counter()
            run()
            microseconds[name].append((time.perf_counter() - start) / CALLS * 1e6)
    for name, times in microseconds.items():
        print(f"{name:36}{statistics.median(times):6.2f} µs")


if __name__ == "__main__":
    main()
