"""Times a Llama-like model at 16, 8 and 4 bits a weight, beside llama.cpp.

    python benches/llama_peer.py HuggingFaceTB/SmolLM2-360M-Instruct

It needs cargo, gguf, huggingface_hub and llama-cpp-python, which pip compiles for this processor.
hlostream's side is `cargo bench --bench models bits`. llama.cpp gets random weights of the same
sizes, as F16, Q8_0 and Q4_0. Each reads a prompt of 256 tokens, and decodes 64 more.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
from huggingface_hub import hf_hub_download
from inputs import integers, normal

PROMPT, REPLY, ROUNDS = 256, 64, 2
FILE_TYPES = {16: "F16", 8: "Q8_0", 4: "Q4_0"}


def shapes(config: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    width, hidden = config["hidden_size"], config["intermediate_size"]
    shared = width // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {"attn_norm": (width,), "ffn_norm": (width,), "ffn_down": (width, hidden)}
    for names, rows in [("attn_q attn_output", width), ("attn_k attn_v", shared)]:
        layer |= dict.fromkeys(names.split(), (rows, width))
    layer |= dict.fromkeys(["ffn_gate", "ffn_up"], (hidden, width))
    found = {"token_embd": (config["vocab_size"], width), "output_norm": (width,)}
    for number in range(config["num_hidden_layers"]):
        found |= {f"blk.{number}.{name}": shape for name, shape in layer.items()}
    return found


def write_model(path: Path, config: dict[str, Any]) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    for key, own in {
        "vocab_size": "vocab_size",
        "context_length": "max_position_embeddings",
        "embedding_length": "hidden_size",
        "feed_forward_length": "intermediate_size",
        "block_count": "num_hidden_layers",
        "attention.head_count": "num_attention_heads",
        "attention.head_count_kv": "num_key_value_heads",
    }.items():
        writer.add_uint32(f"llama.{key}", config[own])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_tokenizer_model("none")
    for name, shape in shapes(config).items():
        dtype = np.float16 if len(shape) > 1 else np.float32
        writer.add_tensor(f"{name}.weight", normal(*shape, scale=0.05, dtype=dtype))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def their_rates(source: Path, bits: int) -> list[list[float]]:
    """Tokens per second of the prompt and of decoding, for each of three replies."""
    path = source.with_stem(FILE_TYPES[bits])
    if not path.exists():
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{FILE_TYPES[bits]}")
        llama_cpp.llama_model_quantize(bytes(source), bytes(path), settings)
    cores = os.cpu_count()
    model = llama_cpp.Llama(str(path), n_threads=cores, n_threads_batch=cores, verbose=False)

    def rate(batches: Any) -> float:
        start = time.perf_counter()
        for batch in batches.tolist():
            model.eval(batch)
        return float(batches.size / (time.perf_counter() - start))

    rates = []
    for _ in range(3):
        model.reset()
        rates.append([rate(integers(30_000, 1, PROMPT)), rate(integers(30_000, REPLY, 1))])
    return rates


def our_rates(name: str, bits: int) -> list[list[float]]:
    command = ["cargo", "bench", "--quiet", "--bench", "models", "bits", "--", name, str(bits)]
    lines = subprocess.check_output(command, text=True).splitlines()
    return [[float(word) for word in line.split()] for line in lines[1:]]


def main() -> None:
    (name,) = sys.argv[1:]
    print(f"Bits{'Prompt/s':>10}{'llama.cpp':>10}{'':8}{'Decoding/s':>12}{'llama.cpp':>10}")
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "source.gguf")
        write_model(source, json.loads(Path(hf_hub_download(name, "config.json")).read_text()))
        for bits in FILE_TYPES:
            turns = [(our_rates(name, bits), their_rates(source, bits)) for _ in range(ROUNDS)]
            columns = np.max(turns, axis=(0, 2)).T
            cells = [f"{ours:10.1f}{theirs:10.1f}{ours / theirs:8.2f}" for ours, theirs in columns]
            print(f"{bits:4}{'  '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
