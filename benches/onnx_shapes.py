"""Times ONNX models on shapes that they have not met, beside ONNX Runtime. Each time includes
whatever the call compiles.

    python benches/onnx_shapes.py target/release/hlostream [DECODER.onnx]...

It needs onnxruntime, torch, onnxscript and transformers. A decoder takes `input_ids`,
`attention_mask`, perhaps `position_ids`, and its cache as inputs whose third dimension grows.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from onnx_files import RANDOM, Inputs, e5_small, minilm, piper, sentence, session, text

ROUNDS = 3


def next_token(declared: list[Any], past: int) -> Inputs:
    known = {
        "input_ids": np.array([[1]]),
        "attention_mask": np.ones((1, past + 1), np.int64),
        "position_ids": np.array([[past]]),
    }
    return {
        each.name: known[each.name]
        if each.name in known
        else RANDOM.standard_normal((1, each.shape[1], past, each.shape[3]), np.float32)
        for each in declared
    }


def theirs_ms(model: str, calls: list[Inputs]) -> list[float]:
    loaded = session(model)
    times = []
    for inputs in calls:
        start = time.perf_counter()
        loaded.run(None, inputs)
        times.append((time.perf_counter() - start) * 1e3)
    return times


def ours_ms(runner: str, model: str, calls: list[Inputs]) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{at}.npz") for at in range(len(calls))]
        for file, inputs in zip(files, calls, strict=True):
            np.savez(file, **inputs)
        report = subprocess.check_output([runner, "bench", model, "--json", "--each", *files])
    return [us / 1e3 for us in json.loads(report)["each_us"]]


def race(runner: str, name: str, model: str, calls: list[Inputs]) -> None:
    """Each round loads the model and makes the calls twice. The very first, which also touches the
    weights, has its own row. Each side keeps its best mean."""
    count = len(calls)
    twice = calls + calls[1:]
    rounds = [(theirs_ms(model, twice), ours_ms(runner, model, twice)) for _ in range(ROUNDS)]
    for what, some in [
        ("first", slice(1)),
        ("new", slice(1, count)),
        ("again", slice(count, None)),
    ]:
        theirs, ours = np.array(rounds)[:, :, some].mean(2).min(0)
        print(f"{name:26}{what:8}{theirs:16.2f}{ours:14.2f}{theirs / ours:9.2f}x", flush=True)


def main() -> None:
    runner, *decoders = sys.argv[1:]
    print(f"{'':34}{'ONNX Runtime ms':>16}{'hlostream ms':>14}")
    for decoder in decoders:
        declared = session(decoder).get_inputs()
        race(runner, Path(decoder).name, decoder, [next_token(declared, n) for n in range(64, 85)])
    if not decoders:
        texts = [text(length) for length in [12, *RANDOM.integers(4, 129, 100)]]
        race(runner, "MiniLM, 4 to 128 tokens", minilm(), texts)
        race(runner, "e5-small, 4 to 128 tokens", e5_small(), texts)
        sentences = [sentence(count) for count in RANDOM.permutation(np.arange(30, 51, 2))]
        race(runner, "Piper, 30 to 50 phonemes", piper(), sentences)


if __name__ == "__main__":
    main()
