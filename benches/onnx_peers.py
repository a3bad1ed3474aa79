"""Times ONNX models beside ONNX Runtime and OpenVINO, on shapes that all have met.

    python benches/onnx_peers.py target/release/hlostream

It needs onnxruntime, openvino, torch, onnxscript and transformers. An error is the distance of the
first result from ONNX Runtime's, over that result's length.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx_files as files
import openvino
from timing import command_us, in_turns, median_us

SECONDS = 1.0
Call = Callable[[], Any]
Peer = Callable[[str, files.Inputs], Call]


def on_onnx_runtime(model: str, inputs: files.Inputs) -> Call:
    session = files.session(model)
    return lambda: session.run(None, inputs)[0]


def on_openvino(precision: str, model: str, inputs: files.Inputs) -> Call:
    graph = openvino.Core().read_model(model)
    graph.reshape({name: array.shape for name, array in inputs.items()})
    hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision}
    compiled = openvino.compile_model(graph, "CPU", hints)
    return lambda: compiled(inputs, share_inputs=True, share_outputs=True)[0]


# Each peer, and the precision that hlostream has beside it.
PEERS: dict[str, tuple[Peer, str]] = {
    "ONNX Runtime": (on_onnx_runtime, "f32"),
    "OpenVINO, f32": (partial(on_openvino, "f32"), "f32"),
    "OpenVINO, bf16": (partial(on_openvino, "bf16"), "bf16"),
}


def race(runner: str, model: str, inputs: files.Inputs, peer: str, folder: Path) -> str:
    load, precision = PEERS[peer]
    np.savez(folder / "inputs.npz", **inputs)
    job: list[str | Path] = [model, "--input", folder / "inputs.npz", "--precision", precision]
    subprocess.check_output([runner, "run", *job, "--output", folder / "results.npz"])
    answers = load(model, inputs)(), next(iter(np.load(folder / "results.npz").values()))
    truth = on_onnx_runtime(model, inputs)()
    errors = [np.linalg.norm(answer - truth) / np.linalg.norm(truth) for answer in answers]

    # The peer is loaded for each turn, so that its threads do not spin during the other.
    theirs, ours = in_turns(
        [lambda: median_us(load(model, inputs), SECONDS), lambda: command_us(runner, job, SECONDS)]
    )
    times = f"{theirs / 1e3:10.2f}{ours / 1e3:15.2f}{theirs / ours:10.2f}"
    return f"{times}{errors[0]:11.1e}{errors[1]:9.1e}"


def main() -> None:
    (runner,) = sys.argv[1:]
    every_peer = list(PEERS)
    one_peer = every_peer[:1]
    cases = [
        ("MiniLM, 1 x 12 tokens", files.minilm(), files.text(12), every_peer),
        ("MiniLM, 8 x 128 tokens", files.minilm(), files.text(128, 8), every_peer),
        ("The same, quantised", files.minilm("model_quantized.onnx"), files.text(128, 8), one_peer),
        ("ResNet-50, one image", files.resnet_50(), files.picture(), every_peer),
        ("Piper, one sentence", files.piper(), files.sentence(40), one_peer),
    ]
    print(
        f"{'':40}{'Peer, ms':>10}{'hlostream, ms':>15}{'Speed-up':>10}{'Its error':>11}{'Ours':>9}"
    )
    with tempfile.TemporaryDirectory() as scratch:
        for name, model, inputs, peers in cases:
            for peer in peers:
                row = race(runner, model, inputs, peer, Path(scratch))
                print(f"{name:24}{peer:16}{row}", flush=True)


if __name__ == "__main__":
    main()
