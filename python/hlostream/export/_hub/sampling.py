"""Choosing the next token, on the device."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# Sampling chooses among at most this many tokens, which spares it a sort of the vocabulary.
MOST_CANDIDATES = 128

# Settings that would change what `generate` gives, with the values at which they do nothing.
_UNSUPPORTED = {
    "num_beams": 1,
    "no_repeat_ngram_size": 0,
    "min_length": 0,
    "min_new_tokens": 0,
    "bad_words_ids": None,
    "forced_eos_token_id": None,
}


def unsupported_settings(config: Any) -> list[str]:
    """The settings of a generation config that the loop does not follow."""
    return [n for n, idle in _UNSUPPORTED.items() if getattr(config, n, None) not in (None, idle)]


def _marked(ids: Any, vocabulary: int) -> Any:
    return np.isin(np.arange(vocabulary), [] if ids is None else ids)


def constrain(config: Any, logits: Array, tokens: Array, length: Array, is_first: Array) -> Array:
    """Applies a generation config to the logits that follow `tokens[:length]`."""
    vocabulary = len(logits)
    penalty = config.repetition_penalty
    if penalty not in (None, 1):
        present = jnp.where(jnp.arange(len(tokens)) < length, tokens, vocabulary)
        is_repeat = jnp.zeros(vocabulary, bool).at[present].set(True, mode="drop")
        penalised = jnp.where(logits < 0, logits * penalty, logits / penalty)
        logits = jnp.where(is_repeat, penalised, logits)
    if config.suppress_tokens:
        logits = jnp.where(_marked(config.suppress_tokens, vocabulary), -jnp.inf, logits)
    if config.begin_suppress_tokens:
        is_suppressed = is_first & _marked(config.begin_suppress_tokens, vocabulary)
        logits = jnp.where(is_suppressed, -jnp.inf, logits)
    if config.forced_bos_token_id is not None:
        is_other = jnp.arange(vocabulary) != config.forced_bos_token_id
        logits = jnp.where((length == 1) & is_other, -jnp.inf, logits)
    return logits


def sample(key: Array, logits: Array, temperature: Array, top_k: Array, top_p: Array) -> Array:
    """The likeliest token at temperature 0, and otherwise a draw. A `top_k` of 0 is the most."""

    def draw() -> Array:
        best, tokens = lax.top_k(logits, min(MOST_CANDIDATES, len(logits)))
        ranks = jnp.arange(len(best))
        scaled = jnp.where((ranks < top_k) | (top_k <= 0), (best - best[0]) / temperature, -jnp.inf)
        shares = jax.nn.softmax(scaled)
        is_kept = (jnp.cumsum(shares) - shares < top_p) | (ranks == 0)
        return tokens[jax.random.categorical(key, jnp.where(is_kept, scaled, -jnp.inf))]

    token: Array = lax.cond(temperature > 0, draw, lambda: jnp.argmax(logits).astype(jnp.int32))
    return token
