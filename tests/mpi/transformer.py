"""Runs a tensor-parallel transformer on four devices, each allowed under half of its weights.

It decodes several tokens in one launch, in one process and then across four, and must give the
tokens and logits that JAX gives on one device. Usage: transformer.py RUNNER [MPIRUN...]
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from safetensors.numpy import save_file

DEVICES = 4
LAYERS = 4
WIDTH = 256
HEADS = 8
HEAD = WIDTH // HEADS
VOCABULARY = 512
TOKENS = 6

Weights = dict[str, jax.Array]
Step = Callable[[Weights, jax.Array, jax.Array, jax.Array], tuple[jax.Array, jax.Array]]
Collective = Callable[[jax.Array], jax.Array]

# The shape of each weight, and how it is split.
LAYOUT = {"embed": ((VOCABULARY, WIDTH), P()), "head": ((WIDTH, VOCABULARY), P(None, "model"))}
for number in range(LAYERS):
    LAYOUT |= {
        f"qkv{number}": ((3, WIDTH, HEADS, HEAD), P(None, None, "model")),
        f"out{number}": ((HEADS, HEAD, WIDTH), P("model")),
        f"up{number}": ((WIDTH, 4 * WIDTH), P(None, "model")),
        f"down{number}": ((4 * WIDTH, WIDTH), P("model")),
    }
CACHE_SHAPE = (LAYERS, 2, HEADS, TOKENS, HEAD)
CACHE_SPEC = P(None, None, "model")


def normalise(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x) + 1e-6)


def make_step(total: Collective, join: Collective) -> Step:
    """One token's pass, given the ways to sum and to join what the devices have."""

    def step(
        weights: Weights, cache: jax.Array, token: jax.Array, position: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        x = weights["embed"][token]
        for layer in range(LAYERS):
            query, key, value = jnp.einsum("w,pwhd->phd", normalise(x), weights[f"qkv{layer}"])
            cache = cache.at[layer, :, :, position].set(jnp.stack([key, value]))
            scores = jnp.einsum("hd,htd->ht", query, cache[layer, 0]) / HEAD**0.5
            shares = jax.nn.softmax(jnp.where(jnp.arange(TOKENS) <= position, scores, -jnp.inf))
            mixed = jnp.einsum("ht,htd->hd", shares, cache[layer, 1])
            x += total(jnp.einsum("hd,hdw->w", mixed, weights[f"out{layer}"]))

            hidden = jax.nn.gelu(normalise(x) @ weights[f"up{layer}"])
            x += total(hidden @ weights[f"down{layer}"])
        return cache, join(normalise(x) @ weights["head"])

    return step


def decode(step: Step, weights: Weights, first: jax.Array) -> tuple[jax.Array, ...]:
    def turn(
        state: tuple[jax.Array, jax.Array], position: jax.Array
    ) -> tuple[tuple[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]:
        cache, logits = step(weights, *state, position)
        token = jnp.argmax(logits)
        return (cache, token), (token, logits)

    (cache, _), outputs = jax.lax.scan(turn, (jnp.zeros(CACHE_SHAPE), first), jnp.arange(TOKENS))
    return (*outputs, cache)


def export_parallel() -> bytes:
    mesh = AbstractMesh((DEVICES,), ("model",), axis_types=(AxisType.Auto,))
    step = jax.shard_map(
        make_step(
            lambda part: jax.lax.psum(part, "model"),
            lambda part: jax.lax.all_gather(part, "model", tiled=True),
        ),
        mesh=mesh,
        in_specs=({name: spec for name, (_, spec) in LAYOUT.items()}, CACHE_SPEC, P(), P()),
        out_specs=(CACHE_SPEC, P()),
        check_vma=False,
    )
    shapes = {
        name: jax.ShapeDtypeStruct(shape, jnp.float32, sharding=NamedSharding(mesh, spec))
        for name, (shape, spec) in LAYOUT.items()
    }
    function = jax.jit(lambda weights, first: decode(step, weights, first))
    exported = jax.export.export(function, platforms=["cpu"])(shapes, jnp.int32(0))
    return bytes(exported.serialize())


def main() -> None:
    runner, *mpirun = sys.argv[1:]
    random = np.random.default_rng(0)
    weights = {
        name: random.normal(0, WIDTH**-0.5, shape).astype(np.float32)
        for name, (shape, _) in LAYOUT.items()
    }
    first = np.array(7, np.int32)
    plain = make_step(lambda whole: whole, lambda whole: whole)
    expected = jax.jit(lambda weights, first: decode(plain, weights, first))(weights, first)

    weight_bytes = sum(weight.nbytes for weight in weights.values())
    limit_bytes = weight_bytes * 2 // 5
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "model.jaxexport").write_bytes(export_parallel())
        (folder / "limit.toml").write_text(f"memory.limit_bytes = {limit_bytes}")
        save_file({**weights, "first": first}, folder / "model.safetensors")

        run = [str(Path(runner).resolve()), "run", "model.jaxexport", "--devices", str(DEVICES)]
        run += ["--input", "model.safetensors", "--config", "limit.toml", "--output", "out.npz"]
        commands = [run, [*mpirun, "-n", str(DEVICES), *run, "--group", "mpi"]] if mpirun else [run]
        for command in commands:
            subprocess.run(command, cwd=folder, check=True, timeout=120)
            with np.load(folder / "out.npz") as found:
                for index, wanted in enumerate(expected):
                    np.testing.assert_allclose(found[f"out{index}"], wanted, rtol=1e-3, atol=1e-4)
            (folder / "out.npz").unlink()
    print(f"{weight_bytes} bytes of weights ran with {limit_bytes} on each device")


if __name__ == "__main__":
    main()
