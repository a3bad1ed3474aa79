"""Tiny untrained models in folders like the hub's, and the command that exports them."""

import sys
from unittest import mock

import numpy as np
import tokenizers
import torch
import transformers

import hlostream
from hlostream.export.__main__ import main

TOKENS = {"vocab_size": 64, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
SIZES = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "initializer_range": 0.3,
}


def save(folder, class_name, generation=None, shard_size="1GB", **settings):
    model_class = getattr(transformers, class_name)
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**TOKENS | settings)).eval()
    for name, value in (generation or {}).items():
        setattr(model.generation_config, name, value)
    model.save_pretrained(folder / "source", max_shard_size=shard_size)

    ids = {word: id for id, word in enumerate(["[PAD]", "a", "the", "to", "."])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, unk_token="a"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]")
    tokenizer.save_pretrained(folder / "source")
    return model


def export(folder, *options):
    command = ["export", str(folder / "source"), str(folder / "export"), *options]
    with mock.patch.object(sys, "argv", command):
        main()
    return hlostream.Client().compile(folder / "export").wait()


def generate(model, prompt, **arguments):
    """The results of a generation, which is greedy and has an empty cache unless told otherwise."""
    shapes = {parameter.name: parameter.shape for parameter in model.parameters}
    defaults = {
        "tokens": np.pad(prompt, (0, shapes["tokens"][0] - len(prompt)), constant_values=-1),
        "length": len(prompt),
        "cached": 0,
        "new_tokens": 8,
        "temperature": 0,
        "top_k": 0,
        "top_p": 1,
        "seed": 0,
        "cache": [np.zeros(shape) for name, shape in shapes.items() if name.startswith("cache[")],
    }
    run = model.with_options(discard_outfeed=True)(**defaults | arguments)
    tokens, length, _, logits, *cache = map(np.asarray, run.wait())
    return tokens[:length].tolist(), logits, cache


def prompt_of(length):
    return np.random.default_rng(length).integers(1, 64, length).tolist()
