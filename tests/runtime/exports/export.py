"""Writes the programs in this folder, and JAX's answers, by the routes in docs/exporting.md."""

from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback

HERE = Path(__file__).resolve().parent
INT = jax.ShapeDtypeStruct((), np.int32)


def save(name: str, text: str) -> None:
    """Takes this machine's paths out of the locations."""
    (HERE / f"{name}.mlir").write_text(text.replace(f"{HERE}/", ""))


def exported_loop(steps: jax.Array) -> jax.Array:
    def step(i: jax.Array, total: jax.Array) -> jax.Array:
        total += jax.ffi.ffi_call("ask", INT, has_side_effect=True)(i)
        jax.ffi.ffi_call("hlostream.outfeed", (), has_side_effect=True)(total, consumer=np.int32(7))
        return total

    return jax.lax.fori_loop(0, steps, step, jnp.int32(0))


def callback_loop(steps: jax.Array) -> jax.Array:
    def step(i: jax.Array, total: jax.Array) -> jax.Array:
        total += io_callback(np.square, INT, i, ordered=True)
        jax.debug.callback(print, total, ordered=True)
        return total

    return jax.lax.fori_loop(0, steps, step, jnp.int32(0))


def factorise(a: jax.Array) -> tuple[jax.Array, ...]:
    """Magnitudes only, where a sign is the implementation's choice."""
    q, r = jnp.linalg.qr(a)
    u, singular, vh = jnp.linalg.svd(a)
    values, vectors = jnp.linalg.eigh(a @ a.T)
    lower = jnp.linalg.cholesky(a @ a.T)
    return lower, abs(q), abs(r), abs(u), singular, abs(vh), values, abs(vectors)


def reduce(a: jax.Array) -> tuple[jax.Array, ...]:
    """Two factorisations, which a test also supplies as host functions."""
    _, diagonal, off_diagonal, _ = jax.lax.linalg.tridiagonal(a)
    return jax.lax.linalg.hessenberg(a)[0], diagonal, off_diagonal


def save_with_answers(function: Callable[..., tuple[jax.Array, ...]], a: np.ndarray) -> None:
    name = function.__name__
    save(name, jax.jit(function).lower(a).as_text())
    answers = {f"out{index}": np.asarray(value) for index, value in enumerate(function(a))}
    np.savez(HERE / f"{name}.npz", a=a, **answers)


checks = [jax.export.DisabledSafetyCheck.custom_call(name) for name in ("ask", "hlostream.outfeed")]
export = jax.export.export(jax.jit(exported_loop), platforms=["cpu"], disabled_checks=checks)
save("exported_loop", export(INT).mlir_module())
save("callback_loop", jax.jit(callback_loop).lower(INT).as_text())
save_with_answers(factorise, np.array([[4, 1, 0], [2, -3, 1], [0, 1, 2]], np.float32))
save_with_answers(reduce, np.array([[1, 2], [2, 5]], np.float32))
