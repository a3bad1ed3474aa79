"""Count the launches in a token of DistilGPT-2: `launches.py RUNNER CASE`, on the stand-in.

Generation runs for two lengths, and the difference is shared among the extra tokens. Each kernel
and each library product counts, in a graph or not.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

MOST_LAUNCHES = 50
NEW_TOKENS = "arg78"


def generate(runner: str, case: Path, count: int) -> tuple[int, list[object]]:
    """The launches that it takes to generate so many tokens, and the tokens."""
    weights = json.loads((case / "case.json").read_text())["weights"]
    with tempfile.TemporaryDirectory() as folder:
        inputs, launches = Path(folder, "inputs.npz"), Path(folder, "launches")
        np.savez(inputs, **{**np.load(case / "inputs.npz"), NEW_TOKENS: np.int32(count)})
        command = [runner, "run", case / "program.mlir", "--backend", "cuda", "--input", inputs]
        command += ["--input", hf_hub_download(weights["repo"], weights["file"])]
        command += ["--output", Path(folder, "out.npz")]
        environment = {**os.environ, "CUDA_STAND_IN_LAUNCHES": str(launches)}
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
        return launches.stat().st_size, [json.loads(line) for line in done.stdout.splitlines()]


def main(runner: str, case: Path) -> None:
    fewer, _ = generate(runner, case, 3)
    more, messages = generate(runner, case, 6)
    expected = (case / "outfeed.jsonl").read_text().splitlines()[:6]
    assert messages == [json.loads(line) for line in expected], messages

    each = (more - fewer) / 3
    print(f"{each:g} launches for each token")
    assert 0 < each <= MOST_LAUNCHES


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
