"""Which of a model's generation settings the loop follows. It refuses the rest by name."""

from collections.abc import Collection
from typing import Any

from transformers import GenerationConfig

from hlostream.export._errors import ExportError

_FOLLOWED = """
    bad_words_ids begin_suppress_tokens encoder_no_repeat_ngram_size encoder_repetition_penalty
    eos_token_id epsilon_cutoff eta_cutoff exponential_decay_length_penalty forced_bos_token_id
    forced_eos_token_id min_length min_new_tokens min_p no_repeat_ngram_size remove_invalid_values
    repetition_penalty sequence_bias suppress_tokens typical_p
"""
# The program's arguments take their place.
_ARGUMENTS = """
    bos_token_id decoder_start_token_id do_sample max_length max_new_tokens temperature top_k top_p
"""
# They say how to compute or what else to return, or matter only with a setting that is refused.
_WITHOUT_EFFECT = """
    _from_model_config assistant_confidence_threshold assistant_early_exit assistant_lookbehind
    cache_config compile_config continuous_batching_config disable_compile diversity_penalty
    early_stopping is_assistant length_penalty low_memory max_cache_len max_matching_ngram_size
    num_assistant_tokens num_assistant_tokens_schedule num_beam_groups output_attentions
    output_hidden_states output_logits output_scores pad_token_id prefill_chunk_size
    prompt_lookup_num_tokens renormalize_logits return_dict_in_generate speculation_type
    target_lookbehind transformers_version use_cache use_mtp
"""
_ACCEPTED = frozenset((_FOLLOWED + _ARGUMENTS + _WITHOUT_EFFECT).split())
# Whisper adds these to the settings that every model has.
_OF_SPEECH = "compression_ratio_threshold logprob_threshold no_speech_threshold return_timestamps"
_IDLE_AT_ONE = ("guidance_scale", "num_beams", "num_return_sequences")


def _is_idle(name: str, value: Any) -> bool:
    if name == "cache_implementation":
        return "quantized" not in str(value)
    return value in (None, 1) if name in _IDLE_AT_ONE else not value


def review(config: Any, ignored: Collection[str]) -> None:
    """Clears the `ignored` settings of `config`, and raises if it has others that are not followed.

    A setting that a later transformers adds is thus refused until it is listed here.
    """
    known = [*vars(GenerationConfig()), *_OF_SPEECH.split()]
    for name in ignored:
        if name not in known:
            raise ExportError(f"--ignore names {name}, which is not a generation setting")
        setattr(config, name, None)
    values = {name: getattr(config, name, None) for name in known if name not in _ACCEPTED}
    refused = [name for name, value in values.items() if not _is_idle(name, value)]
    if refused:
        listed = ", ".join(f"{name}={values[name]!r}" for name in refused)
        raise ExportError(
            f"the generation loop cannot follow {listed}: "
            f"to generate without, add --ignore {' '.join(refused)}"
        )
