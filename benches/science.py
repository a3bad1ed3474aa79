"""Programs to time: simulation, control, signals and numerical methods."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from inputs import Program, integers, normal, uniform
from jax import Array, lax


def wave_3d() -> Program:
    """Ten leapfrog steps of the wave equation on a padded 64-cube."""

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        before, now = state
        p = jnp.pad(now, 1)
        around = p[2:, 1:-1, 1:-1] + p[:-2, 1:-1, 1:-1] + p[1:-1, 2:, 1:-1] + p[1:-1, :-2, 1:-1]
        around += p[1:-1, 1:-1, 2:] + p[1:-1, 1:-1, :-2]
        return now, 2 * now - before + 0.1 * (around - 6 * now)

    return lambda u: lax.fori_loop(0, 10, step, (u, u))[1], [normal(64, 64, 64)]


def game_of_life() -> Program:
    """Twenty generations on a torus of bytes."""

    def step(_: Array, cells: Array) -> Array:
        shifts = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]
        near = sum(jnp.roll(cells, shift, (0, 1)) for shift in shifts)
        return jnp.asarray((near == 3) | (cells == 1) & (near == 2), jnp.uint8)

    return lambda x: lax.fori_loop(0, 20, step, x), [integers(2, 512, 512).astype(np.uint8)]


def ray_marching() -> Program:
    """The depth of eight spheres, at 128 x 128 rays."""

    def depth(direction: Array, centres: Array) -> Any:
        def step(_: Array, t: Array) -> Array:
            gaps = jnp.linalg.norm(t * direction - centres, axis=-1) - 0.3
            return jnp.minimum(t + 0.5 * gaps.min(), 5.0)

        return lax.fori_loop(0, 16, step, jnp.float32(0))

    return jax.vmap(depth, (0, None)), [normal(128 * 128, 3, scale=0.3), normal(8, 3) + 2]


def robot_arm() -> Program:
    """The Jacobians of a seven-jointed arm's tip, in 2,048 poses."""

    def tip(angles: Array) -> Array:
        frame = jnp.eye(4)
        for c, s in zip(jnp.cos(angles), jnp.sin(angles), strict=True):
            frame @= jnp.array(
                [[c, 0, s, 0.3 * c], [s, 0, -c, 0.3 * s], [0, 1, 0, 0], [0, 0, 0, 1]]
            )
        return frame[:3, 3]

    return jax.vmap(jax.jacfwd(tip)), [normal(2048, 7)]


def riccati() -> Program:
    """Two hundred backward steps of a linear-quadratic regulator with twelve states."""

    def solve(a: Array, b: Array) -> Any:
        def step(p: Array, _: None) -> tuple[Array, Array]:
            gain = jnp.linalg.solve(jnp.eye(4) + b.T @ p @ b, b.T @ p @ a)
            return jnp.eye(12) + a.T @ p @ (a - b @ gain), gain

        return lax.scan(step, jnp.eye(12), length=200)

    return solve, [normal(12, 12, scale=0.2), normal(12, 4)]


def tridiagonal_sweeps() -> Program:
    """The Thomas algorithm as two scans, on 256 systems of 512 unknowns."""

    def solve(diagonal: Array, right: Array) -> Array:
        def down(above: Any, row: Any) -> Any:
            pivot = row[0] - above[0]
            return ((1 / pivot, (row[1] - above[1]) / pivot),) * 2

        def up(below: Array, row: Any) -> Any:
            return (row[1] - row[0] * below,) * 2

        rows = lax.scan(down, (jnp.float32(0),) * 2, (diagonal, right))[1]
        return jnp.asarray(lax.scan(up, jnp.float32(0), rows, reverse=True)[1])

    return jax.vmap(solve), [uniform(256, 512) + 4, normal(256, 512)]


def quantum_circuit() -> Program:
    """A layer of one-qubit and two-qubit gates on a state of 16 qubits."""

    def layer(real: Array, angles: Array) -> Array:
        state = real.astype(jnp.complex64).reshape((2,) * 16)
        for qubit, angle in enumerate(angles):
            c, s = jnp.cos(angle), -1j * jnp.sin(angle)
            turned = jnp.tensordot(jnp.array([[c, s], [s, c]]), state, (1, qubit))
            state = jnp.moveaxis(turned, 0, qubit)
        return jnp.abs(state.reshape(-1)) ** 2

    return layer, [normal(1 << 16), normal(16)]


def particle_in_cell() -> Program:
    """Deposits 200,000 charges on a grid, and reads the field back at each."""

    def push(places: Array) -> Array:
        cell = jnp.floor(places * 63).astype(jnp.int32)
        part = places * 63 - cell
        grid = jnp.zeros((64, 64))
        for y in (0, 1):
            for x in (0, 1):
                share = jnp.abs(1 - y - part[:, 0]) * jnp.abs(1 - x - part[:, 1])
                grid = grid.at[cell[:, 0] + y, cell[:, 1] + x].add(share)
        return jnp.asarray(jnp.gradient(grid, axis=0))[cell[:, 0], cell[:, 1]]

    return push, [uniform(200_000, 2)]


def finite_elements() -> Program:
    """The gradient of the elastic energy of 20,000 tetrahedra."""

    def energy(points: Array, corners: Array) -> Array:
        edges = points[corners[:, 1:]] - points[corners[:, :1]]
        strain = edges @ edges.transpose(0, 2, 1) - jnp.eye(3)
        return jnp.sum(strain**2) + jnp.sum(jnp.linalg.det(edges) ** 2)

    return jax.grad(energy), [normal(5000, 3, scale=0.2), integers(5000, 20_000, 4)]


def biquad_filter() -> Program:
    """A recursive filter over a second of stereo sound."""

    def step(state: Any, x: Array) -> Any:
        y = 0.2 * x + state[0]
        return (0.4 * x + 0.5 * y + state[1], 0.2 * x - 0.3 * y), y

    return lambda x: lax.scan(step, (jnp.zeros(2),) * 2, x)[1], [normal(48_000, 2)]


def wavelets() -> Program:
    """Four levels of a strided filter bank over 64 signals."""

    def transform(x: Array, filters: Array) -> list[Array]:
        details = []
        for _ in range(4):
            both = lax.conv(x, filters, (2,), "SAME")
            x = both[:, :1]
            details.append(both[:, 1])
        return details

    return transform, [normal(64, 1, 8192), normal(2, 1, 8, scale=0.3)]


def gaussian_process() -> Program:
    """The gradient of a marginal likelihood on 400 points."""

    def loss(scales: Array, x: Array, y: Array) -> Array:
        gaps = jnp.sum(((x[:, None] - x) * scales) ** 2, -1)
        factor = jnp.linalg.cholesky(jnp.exp(-gaps) + jnp.eye(len(x)))
        whitened = jax.scipy.linalg.solve_triangular(factor, y, lower=True)
        return whitened @ whitened / 2 + jnp.log(jnp.diag(factor)).sum()

    return jax.grad(loss), [uniform(5), normal(400, 5), normal(400)]


def kepler_orbits() -> Program:
    """Newton's method until each of 100,000 anomalies has converged."""

    def solve(mean: Array, eccentricity: Array) -> Any:
        def error(e: Array) -> Array:
            return e - eccentricity * jnp.sin(e) - mean

        def improve(e: Array) -> Array:
            return e - error(e) / (1 - eccentricity * jnp.cos(e))

        return lax.while_loop(lambda e: jnp.abs(error(e)) > 1e-5, improve, mean)

    return jax.vmap(solve), [uniform(100_000) * 3, uniform(100_000) * 0.7]


def spiking_neurons() -> Program:
    """Five hundred steps of 256 leaky neurons."""

    def simulate(currents: Array, synapses: Array) -> Any:
        def step(voltage: Array, current: Array) -> tuple[Array, Array]:
            spikes = jax.nn.sigmoid(4 * (voltage - 1))
            return 0.8 * voltage * (1 - spikes) + current + synapses @ spikes, spikes.mean()

        return lax.scan(step, jnp.zeros(256), currents)

    return simulate, [uniform(500, 256) * 0.3, normal(256, 256, scale=0.01)]


def ising_sweeps() -> Program:
    """Checkerboard updates of 256 x 256 spins, with their own random numbers."""

    def sweep(turn: Array, spins: Array) -> Array:
        field = sum(jnp.roll(spins, by, axis) for by in (-1, 1) for axis in (0, 1))
        draws = jax.random.randint(jax.random.fold_in(jax.random.key(0), turn), spins.shape, -5, 5)
        rows, columns = jnp.indices(spins.shape)
        return jnp.where(
            ((rows + columns + turn) % 2 == 0) & (spins * field < draws), -spins, spins
        )

    return lambda x: lax.fori_loop(0, 10, sweep, x), [integers(2, 256, 256) * 2 - 1]


def small_eigenproblems() -> Program:
    """The principal stresses at 4,096 points."""
    return lambda x: jnp.linalg.eigvalsh(x + x.transpose(0, 2, 1)), [normal(4096, 3, 3)]


PROGRAMS = [
    wave_3d,
    game_of_life,
    ray_marching,
    robot_arm,
    riccati,
    tridiagonal_sweeps,
    quantum_circuit,
    particle_in_cell,
    finite_elements,
    biquad_filter,
    wavelets,
    gaussian_process,
    kepler_orbits,
    spiking_neurons,
    ising_sweeps,
    small_eigenproblems,
]
