"""Generation loops, exported by the command and compared with transformers."""

import contextlib
import json
from unittest import mock

import jax
import numpy as np
import pytest
import torch
import transformers
from hub_support import SIZES, export, generate, prompt_of, save
from jax.extend.core import jaxprs_in_params

import hlostream
from hlostream.export import _lowering
from hlostream.export._hub import positions, sampling, scores

GPT2 = {"n_embd": 8, "n_head": 1, "n_layer": 1, "initializer_range": 0.3}
NEO = {"hidden_size": 16, "num_heads": 2, "num_layers": 1, "initializer_range": 0.3}
NEO |= {"attention_types": [[["local"], 1]], "window_size": 16}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [3.0] * 4}
DECODERS = {
    "GPTNeoForCausalLM": NEO,
    "MptForCausalLM": {"d_model": 16, "n_heads": 2, "n_layers": 1, "initializer_range": 0.3},
    "MixtralForCausalLM": SIZES | {"sliding_window": 4, "num_key_value_heads": 1},
    "Phi3ForCausalLM": SIZES
    | {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 24},
}


def assert_logits_agree(source, tokens, logits):
    expected = source(torch.tensor([tokens[:-1]])).logits[0, -1].detach()
    np.testing.assert_allclose(logits, expected, 1e-3, 1e-3)


@pytest.mark.parametrize("name", DECODERS)
def test_logits_are_right_at_every_length(name, tmp_path):
    source = save(tmp_path, name, {"min_new_tokens": 9}, "5KB", **DECODERS[name])
    model = export(tmp_path, "--context", "48")
    assert (tmp_path / "export/model.safetensors.index.json").exists()
    assert (tmp_path / "export/extra.safetensors").exists() == name.startswith("Mixtral")
    for length in (1, 17, 18, 25, 40):
        tokens, logits, cache = generate(model, prompt_of(length))
        assert len(tokens) == length + 8
        assert_logits_agree(source, tokens, logits)
        if length < 30:
            carried = generate(model, [*tokens, 3, 4], cached=len(tokens) - 1, cache=cache)
            assert_logits_agree(source, *carried[:2])


def test_a_failed_check_saves_nothing(tmp_path):
    save(tmp_path, "GPTNeoForCausalLM", **NEO | {"window_size": 40})
    unmended = mock.patch.object(positions, "windows_before", lambda *_: contextlib.nullcontext())
    with unmended, pytest.raises(SystemExit, match=r"logits after \d+ tokens differs"):
        export(tmp_path, "--context", "48")
    assert not (tmp_path / "export").exists()


def test_a_model_without_keys_and_values_is_refused(tmp_path):
    save(tmp_path, "MambaForCausalLM", **SIZES)
    with pytest.raises(SystemExit, match="state is keys and values"):
        export(tmp_path)


def checks_in_loops(jaxpr, is_in_loop=False):
    for equation in jaxpr.eqns:
        if is_in_loop and "require" in equation.primitive.name:
            yield equation.params["message"]
        for inner in jaxprs_in_params(equation.params):
            yield from checks_in_loops(inner, is_in_loop or equation.primitive.name == "while")


def test_a_setting_is_refused_unless_ignored_and_ids_are_checked_once(tmp_path):
    source = save(tmp_path, "GPT2LMHeadModel", {"num_beams": 3, "stop_strings": ["a"]}, **GPT2)
    with pytest.raises(SystemExit, match="--ignore stop_strings num_beams"):
        export(tmp_path)
    with pytest.raises(SystemExit, match="beams, which is not"):
        export(tmp_path, "--ignore", "beams")
    with mock.patch.object(_lowering, "lower", wraps=_lowering.lower) as lower:
        model = export(tmp_path, "--context", "32", "--ignore", "num_beams", "stop_strings")
    assert not json.loads((tmp_path / "export/generation_config.json").read_text()).get("num_beams")

    prompt = prompt_of(5)
    options = {"max_new_tokens": 8, "num_beams": 1, "stop_strings": None}
    expected = source.generate(torch.tensor([prompt]), **options)
    assert generate(model, prompt)[0] == expected[0].tolist()
    with pytest.raises(hlostream.Error, match="id 64, which is outside the embedding"):
        generate(model, [1, 64, 2])
    with pytest.raises(hlostream.Error, match="length is 33"):
        generate(model, prompt, length=33)

    loop = lower.call_args.args[0]
    with loop.precision():
        assert not list(checks_in_loops(jax.make_jaxpr(loop.function)(**loop.arguments).jaxpr))


def test_an_encoder_decoder_follows_its_settings(tmp_path):
    settings = {
        "decoder_start_token_id": 0,
        "forced_bos_token_id": 9,
        "forced_eos_token_id": 0,
        "min_length": 20,
        "encoder_repetition_penalty": 3.0,
        "encoder_no_repeat_ngram_size": 2,
        "no_repeat_ngram_size": 2,
    }
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    source = save(tmp_path, "T5ForConditionalGeneration", settings, **sizes)
    model = export(tmp_path, "--context", "32")
    for length in (1, 9):
        ids = torch.tensor([prompt_of(length)])
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        expected = source.generate(**inputs, max_new_tokens=12)
        assert generate(model, [0], new_tokens=12, **inputs)[0] == expected[0].tolist()


@pytest.mark.parametrize(
    "settings",
    [
        {
            "sequence_bias": [[[3], 2.0], [[1, 2], -1.5], [[2, 1, 4], 0.5]],
            "repetition_penalty": 2.0,
        },
        {"bad_words_ids": [[5], [1, 2], [7]], "min_length": 6, "suppress_tokens": [6]},
        {"no_repeat_ngram_size": 1, "min_new_tokens": 2, "min_length": 9},
        {"no_repeat_ngram_size": 3, "encoder_no_repeat_ngram_size": 2},
        {"encoder_repetition_penalty": 1.5, "exponential_decay_length_penalty": (2, 1.5)},
        {"forced_bos_token_id": 2, "forced_eos_token_id": 7, "begin_suppress_tokens": [1, 3]},
        {"remove_invalid_values": True, "bad_words_ids": [[4]]},
    ],
)
def test_scores_are_those_of_transformers(settings, tmp_path):
    source = save(tmp_path, "GPT2LMHeadModel", settings, **GPT2, vocab_size=8, eos_token_id=7)
    config = source.generation_config

    @jax.jit
    def constrain(logits, tokens, length, given):
        text, prompt = scores.Text(tokens, length), scores.Text(tokens, given)
        return scores.constrain(config, logits, scores.Progress(text, given, given + 6, prompt))

    wanted = {"output_scores": True, "output_logits": True, "return_dict_in_generate": True}
    for prompt in ([1], [1, 2, 1], [3, 2, 1, 4, 2, 1]):
        run = source.generate(torch.tensor([prompt]), max_new_tokens=6, **wanted)
        tokens = np.resize(run.sequences[0].numpy(), 12).astype(np.int32)
        for count, (logits, expected) in enumerate(zip(run.logits, run.scores, strict=True)):
            found = constrain(logits[0].numpy(), tokens, len(prompt) + count, len(prompt))
            np.testing.assert_allclose(found, expected[0], 1e-5)


@pytest.mark.parametrize(
    ("top_k", "top_p", "settings"),
    [
        (5, 0.7, {}),
        (150, 1.0, {}),
        (180, 0.9, {}),
        (0, 0.3, {}),
        (0, 0.95, {}),
        (0, 1.0, {"min_p": 0.2, "typical_p": 0.8}),
        (0, 1.0, {"epsilon_cutoff": 0.003, "eta_cutoff": 0.5}),
    ],
)
def test_draws_are_among_the_tokens_that_transformers_keeps(top_k, top_p, settings):
    logits = np.random.default_rng(0).permutation(np.linspace(0, 4, 200, dtype=np.float32))
    config = transformers.GenerationConfig(
        do_sample=True, temperature=2.0, top_k=top_k, top_p=top_p, **settings
    )
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=8, **GPT2))
    warp = model._get_logits_processor(config, device="cpu")
    expected = warp(None, torch.tensor(logits[None]))[0].softmax(0).numpy()

    def draw(key):
        return sampling.sample(config, key, logits, *map(jax.numpy.asarray, (2.0, top_k, top_p)))

    keys = jax.random.split(jax.random.key(0), 10_000)
    found = np.bincount(jax.lax.map(draw, keys), minlength=200) / len(keys)
    assert (found > 0).tolist() == (expected > 0).tolist()
    np.testing.assert_allclose(found, expected, atol=0.02)
