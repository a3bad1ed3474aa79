"""What a generation config does to the logits, in the order that transformers does it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hlostream.export._errors import ExportError

# No token has this id.
_NOTHING = -1


class Text(NamedTuple):
    """Padded tokens, and how many of them count."""

    tokens: Array
    length: Any

    def last(self, count: int) -> Array:
        padded = jnp.pad(self.tokens, (count, 0), constant_values=_NOTHING)
        return lax.dynamic_slice_in_dim(padded, self.length, count)


class Progress(NamedTuple):
    """Where a generation stands as it chooses a token."""

    text: Text
    prompt_length: Array
    end: Array
    """The length at which it must stop."""
    source: Text | None
    """The encoder's tokens, or the prompt of a model that has no encoder."""


def end_tokens(config: Any) -> Any:
    return np.array([] if config.eos_token_id is None else config.eos_token_id, np.int32).ravel()


def _marked(ids: Any, logits: Array) -> Any:
    return np.isin(np.arange(len(logits)), ids)


def _ban(logits: Array, is_banned: Any) -> Array:
    return jnp.where(is_banned, -jnp.inf, logits)


def _force(logits: Array, ids: Any, is_due: Array) -> Array:
    return jnp.where(is_due, _ban(jnp.zeros_like(logits), ~_marked(ids, logits)), logits)


def _among(tokens: Array, counts: Array, logits: Array) -> Array:
    """For each token of the vocabulary, whether it is one of the `tokens` that count."""
    places = jnp.where(counts, tokens, len(logits))
    return jnp.zeros(len(logits), bool).at[places].set(True, mode="drop")


def _bias(logits: Array, text: Text, biases: Mapping[Sequence[int], float]) -> Array:
    """Adds each sequence's bias to its last token, if the text ends with its others."""
    longest = max(map(len, biases))
    rows = np.array([[_NOTHING] * (longest - len(row)) + list(row) for row in biases], np.int32)
    if rows.max() >= len(logits):
        raise ExportError(f"the generation config names the token {rows.max()}, which is not one")
    openings = rows[:, :-1]
    is_due = jnp.all((openings == _NOTHING) | (openings == text.last(longest - 1)), 1)
    amounts = jnp.where(is_due, np.array(list(biases.values()), np.float32), 0)
    return logits.at[rows[:, -1]].add(amounts)


def _penalise(logits: Array, text: Text, penalty: float) -> Array:
    is_present = _among(text.tokens, jnp.arange(text.tokens.shape[0]) < text.length, logits)
    return jnp.where(is_present, jnp.where(logits < 0, logits * penalty, logits / penalty), logits)


def _ban_repeats(logits: Array, text: Text, earlier: Text, size: int) -> Array:
    """Bans the tokens with which `text` would end in `size` tokens that `earlier` has in a row."""
    count = earlier.tokens.shape[0]
    padded = jnp.pad(earlier.tokens, (0, size))
    opening = text.last(size - 1)
    matches = jnp.arange(count) + size <= earlier.length
    for offset in range(size - 1):
        matches &= padded[offset : offset + count] == opening[offset]
    return _ban(logits, _among(padded[size - 1 : size - 1 + count], matches, logits))


def _apply_history(config: Any, logits: Array, text: Text, source: Text | None) -> Array:
    """The settings that look at the tokens so far."""
    if biases := config.sequence_bias:
        pairs = biases.items() if isinstance(biases, dict) else biases
        logits = _bias(logits, text, {tuple(ids): amount for ids, amount in pairs})
    if source is not None and config.encoder_repetition_penalty not in (None, 1):
        logits = _penalise(logits, source, 1 / config.encoder_repetition_penalty)
    if config.repetition_penalty not in (None, 1):
        logits = _penalise(logits, text, config.repetition_penalty)
    if config.no_repeat_ngram_size:
        logits = _ban_repeats(logits, text, text, config.no_repeat_ngram_size)
    if source is not None and config.encoder_no_repeat_ngram_size:
        logits = _ban_repeats(logits, text, source, config.encoder_no_repeat_ngram_size)
    endings = {(token,) for token in end_tokens(config).tolist()}
    if words := [tuple(ids) for ids in config.bad_words_ids or [] if tuple(ids) not in endings]:
        logits = _bias(logits, text, dict.fromkeys(words, -np.inf))
    return logits


def constrain(config: Any, logits: Array, progress: Progress) -> Array:
    """The scores from which the next token is chosen."""
    text, prompt_length, end, source = progress
    logits = _apply_history(config, logits, text, source)
    new_count = text.length - prompt_length
    is_end = _marked(end_tokens(config), logits)
    if config.min_new_tokens is not None:
        logits = _ban(logits, (new_count < config.min_new_tokens) & is_end)
    elif config.min_length:
        logits = _ban(logits, (text.length < config.min_length) & is_end)
    if config.forced_bos_token_id is not None:
        logits = _force(logits, config.forced_bos_token_id, text.length == 1)
    if config.forced_eos_token_id is not None:
        logits = _force(logits, config.forced_eos_token_id, text.length == end - 1)
    if config.remove_invalid_values:
        logits = jnp.nan_to_num(logits)
    if config.exponential_decay_length_penalty is not None:
        start, factor = config.exponential_decay_length_penalty
        growth = factor ** jnp.maximum(new_count - start, 0).astype(logits.dtype) - 1
        logits = jnp.where(is_end & jnp.isfinite(logits), logits + abs(logits) * growth, logits)
    if config.suppress_tokens:
        logits = _ban(logits, _marked(config.suppress_tokens, logits))
    if config.begin_suppress_tokens:
        # A forced token is not the beginning.
        first = jnp.maximum(prompt_length, 1 if config.forced_bos_token_id is None else 2)
        logits = _ban(
            logits, (text.length == first) & _marked(config.begin_suppress_tokens, logits)
        )
    return logits
