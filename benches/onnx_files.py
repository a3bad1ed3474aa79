"""ONNX models to time, and seeded inputs for them. PyTorch's exports are kept in `target/onnx`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModel

Inputs = dict[str, Any]
RANDOM = np.random.default_rng(0)
EXPORTS = Path(__file__).parent.parent / "target" / "onnx"


def text(length: int, count: int = 1) -> Inputs:
    ids = RANDOM.integers(1000, 20000, (count, length))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def sentence(phonemes: int) -> Inputs:
    ids = np.zeros((1, 2 * phonemes + 1), np.int64)
    ids[0, 1::2] = RANDOM.integers(14, 38, phonemes)
    scales = np.array([0, 1, 0], np.float32)
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}


def picture() -> Inputs:
    return {"pixel_values": RANDOM.standard_normal((1, 3, 224, 224), np.float32)}


def exported(name: str, example: Inputs, axes: dict[int, str]) -> str:
    path = EXPORTS / f"{Path(name).name}.onnx"
    if not path.exists():
        EXPORTS.mkdir(parents=True, exist_ok=True)
        tensors = {key: torch.from_numpy(array) for key, array in example.items()}
        sizes = {key: axes for key in tensors} if axes else None
        model = AutoModel.from_pretrained(name).eval()
        torch.onnx.export(model, (), path, kwargs=tensors, dynamic_shapes=sizes, verbose=False)
    return str(path)


def minilm(file: str = "model.onnx") -> str:
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}")


def e5_small() -> str:
    return exported("intfloat/e5-small-v2", text(12, 2), {0: "texts", 1: "tokens"})


def resnet_50() -> str:
    return exported("microsoft/resnet-50", picture(), {})


def piper() -> str:
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return hf_hub_download("rhasspy/piper-voices", voice)


def session(model: str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.cpu_count()
    return onnxruntime.InferenceSession(model, options)
