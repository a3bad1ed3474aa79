"""Export a spread of JAX programs to time: `python benches/programs.py FOLDER`.

Each becomes a folder with `program.mlir`, seeded `inputs.npz`, JAX's answers in `expected.npz`,
and the tolerances in `case.json`.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import analytics
import images
import jax
import library_calls
import networks
import numpy as np
import science
from inputs import Program

MODULES = networks, science, analytics, library_calls, images
TOLERANCE = 1e-3


def export(program: Program, about: str | None, folder: Path) -> None:
    function, arguments = program
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "program.mlir").write_text(jax.jit(function).lower(*arguments).as_text())
    for file, key, tree in (
        ("inputs.npz", "arg", arguments),
        ("expected.npz", "out", jax.jit(function)(*arguments)),
    ):
        arrays: dict[str, Any] = {f"{key}{n}": x for n, x in enumerate(jax.tree.leaves(tree))}
        np.savez(folder / file, **arrays)
    spec = {"about": about, "rtol": TOLERANCE, "atol": TOLERANCE}
    (folder / "case.json").write_text(json.dumps(spec, indent=2))


if __name__ == "__main__":
    for module in MODULES:
        for make in module.PROGRAMS:
            export(make(), make.__doc__, Path(sys.argv[1], make.__name__))
