"""Times small JAX scripts on XLA and with hlostream as the back end, each in a new process.

    pip install "./python[jax]" && python benches/jax_back_end.py

A time covers tracing, compiling and running, but not imports. Both sides must give the same number.
"""

from __future__ import annotations

import math
import os
import statistics
import subprocess
import sys
import time
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from inputs import normal, weights
from jax import Array
from jax.experimental.ode import odeint
from timing import in_turns


def exploring() -> Any:
    total = jnp.zeros(())
    for rows in range(100, 1100, 100):
        x = jnp.asarray(normal(rows, 8))
        scores = (x - x.mean(0)) / x.std(0)
        total += jnp.median(abs(scores)) + jnp.histogram(scores[:, 0], 10)[0].max()
        total += jnp.corrcoef(x.T).sum() + jnp.sort(x[:, 1]).cumsum()[-1]
    return total


def descend(layers: list[Array], x: Array) -> tuple[list[Array], Array]:
    def loss(layers: list[Array]) -> Array:
        hidden = x
        for layer in layers:
            hidden = jnp.tanh(hidden @ layer)
        return ((hidden - x) ** 2).mean()

    value, slopes = jax.value_and_grad(loss)(layers)
    return [layer - 0.1 * slope for layer, slope in zip(layers, slopes, strict=True)], value


def train(step: Any, count: int) -> Any:
    layers = [jnp.asarray(weights(128, 128)) for _ in range(4)]
    x = jnp.asarray(normal(64, 128))
    for _ in range(count):
        layers, value = step(layers, x)
    return value


def linear_algebra() -> Any:
    a = jnp.asarray(normal(200, 200))
    square = a @ a.T + 200 * jnp.eye(200)
    parts = jnp.linalg.cholesky(square), jnp.linalg.solve(square, a), jnp.linalg.qr(a)[1]
    spectra = jnp.linalg.eigvalsh(square), jnp.linalg.svd(a, compute_uv=False)
    return sum(jnp.linalg.norm(part) for part in (*parts, *spectra))


def pendulum() -> Any:
    def swing(state: Array, _: Array, damping: float) -> Array:
        return jnp.stack([state[1], -jnp.sin(state[0]) - damping * state[1]])

    def energy(damping: float) -> Any:
        return (odeint(swing, jnp.array([1.0, 0.0]), jnp.linspace(0, 20, 200), damping) ** 2).sum()

    return jax.grad(energy)(0.1)


def tiny_calls() -> Any:
    step = jax.jit(lambda x: x * 0.5 + 1)
    x = jnp.ones(4)
    for _ in range(50_000):
        x = step(x)
    return x.sum()


SCRIPTS = {
    "Exploring data op by op": exploring,
    "Training": lambda: train(jax.jit(descend), 1000),
    "Training without jit": lambda: train(descend, 50),
    "Linear algebra": linear_algebra,
    "The gradient of an ODE": pendulum,
    "Tiny calls": tiny_calls,
}


def seconds_in_process(name: str, switch: str, answers: list[float]) -> float:
    environment = {**os.environ, "HLOSTREAM_JAX": switch}
    printed = subprocess.check_output([sys.executable, __file__, name], env=environment)
    seconds, answer = map(float, printed.split())
    answers.append(answer)
    return seconds


def main() -> None:
    if sys.argv[1:]:
        jax.devices()
        start = time.perf_counter()
        answer = float(SCRIPTS[sys.argv[1]]())
        return print(time.perf_counter() - start, answer)

    print(f"{'':26}{'XLA, s':>8}{'hlostream, s':>14}{'Speed-up':>10}")
    gains = []
    for name in SCRIPTS:
        answers: list[float] = []
        theirs, ours = in_turns([partial(seconds_in_process, name, on, answers) for on in "01"])
        if not math.isclose(min(answers), max(answers), rel_tol=1e-3):
            sys.exit(f"{name}: the answers differ: {answers}")
        gains.append(theirs / ours)
        print(f"{name:26}{theirs:8.2f}{ours:14.2f}{gains[-1]:10.2f}", flush=True)
    print(f"{'Geometric mean':48}{statistics.geometric_mean(gains):10.2f}")


if __name__ == "__main__":
    main()
