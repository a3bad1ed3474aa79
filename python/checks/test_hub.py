"""Models from the hub, exported by the command and compared with PyTorch on other inputs."""

import filecmp
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download

import hlostream
from hlostream.export.__main__ import main

STORY = (
    "The town council met on Tuesday to talk about the new bridge. Anna Keller, who had come from "
    "Berlin, said that the old one would not last another winter, and that the work should begin"
)


def run_command(repo: str, folder: Path, *options: str) -> None:
    with mock.patch.object(sys, "argv", ["export", repo, str(folder), *options]):
        main()


def export(repo: str, folder: Path, *options: str) -> tuple[Any, Any]:
    """The exported model, and PyTorch's."""
    run_command(repo, folder, *options)
    assert filecmp.cmp(folder / "model.safetensors", hf_hub_download(repo, "model.safetensors"))
    assert not (folder / "extra.safetensors").exists()
    assert sys.prefix.encode() not in (folder / "model.jaxexport").read_bytes()

    (class_name,) = transformers.AutoConfig.from_pretrained(repo).architectures
    class_name = "AutoModel" if repo.startswith("sentence-transformers/") else class_name
    source = getattr(transformers, class_name).from_pretrained(repo, dtype=torch.float32)
    return hlostream.Client().compile(folder).wait(), source


def assert_agree(model: Any, source: Any, inputs: Any) -> None:
    with torch.no_grad():
        expected = source(**inputs)
    if "sentence_embedding" in model.result_names:
        total = (expected["last_hidden_state"] * inputs["attention_mask"][..., None]).sum(1)
        expected = {**expected, "sentence_embedding": torch.nn.functional.normalize(total)}
    for name, found in zip(model.result_names, model(**inputs).wait(), strict=True):
        reference = expected[name].numpy()
        np.testing.assert_allclose(found, reference, rtol=0, atol=1e-3 * abs(reference).max())


@pytest.mark.parametrize(
    "repo",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "dslim/bert-base-NER",
    ],
)
def test_encoders_take_any_batch_and_length(repo: str, tmp_path: Path) -> None:
    model, source = export(repo, tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    for texts in (["Hi"], [STORY, "Anna lives in Berlin.", "No."]):
        assert_agree(model, source, tokenizer(texts, padding=True, return_tensors="pt"))


@pytest.mark.parametrize("repo", ["facebook/dinov2-small", "facebook/detr-resnet-50"])
def test_image_models_take_any_batch(repo: str, tmp_path: Path) -> None:
    model, source = export(repo, tmp_path, "--image-size", "224", "280")
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path)
    image = np.random.default_rng(1).integers(0, 256, (224, 280, 3), np.uint8)
    inputs = processor([image], do_resize=False, do_center_crop=False, return_tensors="pt")
    assert_agree(model, source, inputs)


def start(model: Any, prompt: list[int], **arguments: Any) -> Any:
    """Launches a generation, which is greedy and has an empty cache unless `arguments` differ."""
    shapes = {parameter.name: parameter.shape for parameter in model.parameters}
    defaults = {
        "tokens": np.pad(prompt, (0, shapes["tokens"][0] - len(prompt))),
        "length": len(prompt),
        "cached": 0,
        "new_tokens": 8,
        "temperature": 0,
        "top_k": 0,
        "top_p": 1,
        "seed": 0,
        "cache": [np.zeros(shape) for name, shape in shapes.items() if name.startswith("cache[")],
    }
    return model.stream(**defaults | arguments)


def read(run: Any) -> list[int]:
    return [int(message.tensors[0]) for message in run]


def greedy(source: Any, prompt: list[int], **inputs: Any) -> list[int]:
    name = "decoder_input_ids" if inputs else "input_ids"
    # Some models wrap this method in one that makes the prompt itself.
    tokens = transformers.GenerationMixin.generate(
        source, **{name: torch.tensor([prompt])}, **inputs, max_new_tokens=8, do_sample=False
    )
    return list(tokens[0, len(prompt) :].tolist())


def check_generation(model: Any, source: Any, prompt: list[int], **inputs: Any) -> None:
    run = start(model, prompt, **inputs)
    reply = read(run)
    assert reply == greedy(source, prompt, **inputs)

    # Were the cache not used, the wrong tokens in its place would change the second reply.
    _, _, cached, _, *cache = run.wait()
    longer = prompt + reply[:-1] + prompt[-2:]
    hidden = [0] * int(np.asarray(cached)) + longer[int(np.asarray(cached)) :]
    second = read(start(model, hidden, cached=cached, cache=cache, **inputs))
    assert second == greedy(source, longer, **inputs)

    def draw(**options: Any) -> list[int]:
        return read(start(model, prompt, temperature=2, **options, **inputs))

    assert draw(seed=1) == draw(seed=1) != draw(seed=2)
    assert draw(top_k=1) == draw(top_p=0) == reply

    run = start(model, prompt, new_tokens=60, temperature=5, **inputs)
    next(iter(run))
    run.finish_early()
    count = 1 + len(read(run))
    assert count < 60
    assert np.asarray(run.wait()[1]) == len(prompt) + count


@pytest.mark.parametrize("repo", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_decoders(repo: str, tmp_path: Path) -> None:
    model, source = export(repo, tmp_path, "--context", "128")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    check_generation(model, source, tokenizer(STORY)["input_ids"])


def test_text_to_text(tmp_path: Path) -> None:
    model, source = export("google/flan-t5-small", tmp_path, "--context", "128")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    inputs = tokenizer(f"Translate to German: {STORY}", return_tensors="pt")
    check_generation(model, source, [source.generation_config.decoder_start_token_id], **inputs)


def test_speech_to_text(tmp_path: Path) -> None:
    model, source = export("openai/whisper-tiny", tmp_path, "--context", "128")
    processor = transformers.AutoProcessor.from_pretrained(tmp_path)
    chirp = np.sin(np.linspace(0, 100, 32000) ** 2)
    inputs = processor(chirp, sampling_rate=16000, return_tensors="pt")
    opening = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|> The town council met to"
    prompt = processor.tokenizer(opening, add_special_tokens=False)["input_ids"]
    check_generation(model, source, prompt, **inputs)
