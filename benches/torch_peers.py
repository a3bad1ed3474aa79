"""Times products, convolutions and attention of `bf16` and of bytes, beside PyTorch.

    python benches/torch_peers.py target/release/hlostream

It needs jax and torch. The two sides' answers are compared first.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from inputs import integers, normal
from jax import Array
from timing import command_us, in_turns, median_us

SECONDS = 0.5
TOLERANCE = 0.02


def halves(*shape: int) -> Any:
    return normal(*shape, dtype=jnp.bfloat16)


def small_bytes(*shape: int) -> Any:
    return (integers(256, *shape) - 128).astype(np.int8)


def convolve(x: Array, w: Array) -> Array:
    axes = "NHWC", "OHWI", "NHWC"
    return jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=axes)


def torch_convolve(x: Any, w: Any) -> Any:
    return torch.conv2d(x.movedim(3, 1), w.movedim(3, 1), padding=1).movedim(1, 3)


def torch_attend(*operands: Any, is_causal: bool) -> Any:
    by_heads = (operand.transpose(1, 2) for operand in operands)
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(*by_heads, is_causal=is_causal).transpose(1, 2)


Case = tuple[Callable[..., Any], Callable[..., Any], list[Any]]
CASES: dict[str, Case] = {
    "bf16 product, 1,024 cubed": (jnp.matmul, torch.mm, [halves(1024, 1024), halves(1024, 1024)]),
    "bf16 product, 128 rows": (jnp.matmul, torch.mm, [halves(128, 768), halves(768, 3072)]),
    "i8 product, 1,024 cubed": (
        partial(jnp.matmul, preferred_element_type=jnp.int32),
        torch._int_mm,
        [small_bytes(1024, 1024), small_bytes(1024, 1024)],
    ),
    "bf16 convolution, 3 x 3": (
        convolve,
        torch_convolve,
        [halves(4, 28, 28, 128), halves(128, 3, 3, 128)],
    ),
    "bf16 attention, 512 tokens": (
        jax.nn.dot_product_attention,
        partial(torch_attend, is_causal=False),
        [halves(2, 512, 12, 64) for _ in range(3)],
    ),
    "bf16 attention, causal, 2,048": (
        partial(jax.nn.dot_product_attention, is_causal=True),
        partial(torch_attend, is_causal=True),
        [halves(1, 2048, 8, 128) for _ in range(3)],
    ),
}


def to_torch(array: Any) -> Any:
    if array.dtype.itemsize == 2:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def race(runner: str, name: str, folder: Path) -> list[float]:
    function, in_torch, arguments = CASES[name]
    (folder / "program.mlir").write_text(jax.jit(function).lower(*arguments).as_text())
    np.savez(folder / "inputs.npz", *arguments)
    job: list[str | Path] = [folder / "program.mlir", "--input", folder / "inputs.npz"]
    work = partial(in_torch, *map(to_torch, arguments))

    subprocess.check_output([runner, "run", *job, "--output", folder / "results.npz"])
    answer = to_torch(np.load(folder / "results.npz")["out0"]).float()
    if not (answer - work()).norm() <= TOLERANCE * answer.norm():
        sys.exit(f"{name}: the answer differs from PyTorch's")
    return in_turns([lambda: median_us(work, SECONDS), lambda: command_us(runner, job, SECONDS)])


def main() -> None:
    (runner,) = sys.argv[1:]
    print(f"{'':32}{'PyTorch, ms':>12}{'hlostream, ms':>15}{'Speed-up':>10}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in CASES:
            theirs, ours = race(runner, name, Path(scratch))
            print(
                f"{name:32}{theirs / 1e3:12.2f}{ours / 1e3:15.2f}{theirs / ours:10.2f}", flush=True
            )


if __name__ == "__main__":
    main()
