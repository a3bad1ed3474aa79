"""Choosing the next token, on the device."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

# Most draws are among no more tokens than this, which spares them a sort of the vocabulary.
_FEW = 128


def _keep(scores: Array, is_kept: Array) -> Array:
    return jnp.where(is_kept, scores, -jnp.inf)


def _entropy(scores: Array) -> Array:
    return jnp.sum(jax.scipy.special.entr(jax.nn.softmax(scores)))


def _keep_typical(scores: Array, mass: float) -> Array:
    """Keeps the tokens whose surprise is nearest to the expected one, up to this probability."""
    distances = abs(jax.nn.log_softmax(scores) + _entropy(scores))
    ordered, shares = lax.sort((distances, jax.nn.softmax(scores)), num_keys=1)
    last = jnp.minimum(jnp.sum(jnp.cumsum(shares) < mass), len(scores) - 1)
    return _keep(scores, distances <= ordered[last])


def _keep_above(scores: Array, least_share: Any) -> Array:
    return _keep(scores, (jax.nn.softmax(scores) >= least_share) | (scores == scores.max()))


def _truncate(config: Any, scores: Array) -> Array:
    """The generation config's own limits on a draw, which follow `top_k` and `top_p`."""
    if config.min_p:
        scores = _keep_above(scores, config.min_p * jax.nn.softmax(scores).max())
    if config.typical_p is not None and config.typical_p < 1:
        scores = _keep_typical(scores, config.typical_p)
    if 0 < (config.epsilon_cutoff or 0) < 1:
        scores = _keep_above(scores, config.epsilon_cutoff)
    if 0 < (eta := config.eta_cutoff or 0) < 1:
        scores = _keep_above(scores, jnp.minimum(eta, eta**0.5 * jnp.exp(-_entropy(scores))))
    return scores


def _draw(config: Any, key: Array, scores: Array, top_k: Array, top_p: Array) -> Array:
    has_top_k = (top_k > 0) & (top_k < len(scores))
    whole = jax.nn.logsumexp(scores)

    def among(kept: Array) -> Array:
        return jax.random.categorical(key, _truncate(config, kept)).astype(jnp.int32)

    def among_best(best: Array, tokens: Array) -> Array:
        ranks = jnp.arange(len(best))
        best = _keep(best, (ranks < top_k) | ~has_top_k)
        shares = jnp.exp(best - jnp.where(has_top_k, jax.nn.logsumexp(best), whole))
        is_kept = (jnp.cumsum(shares) - shares < top_p) | (ranks == 0) | (top_p >= 1)
        return tokens[among(_keep(best, is_kept))]

    few = lax.top_k(scores, min(_FEW, len(scores)))
    few_suffice = jnp.where(has_top_k, top_k <= _FEW, jnp.exp(few[0] - whole).sum() >= top_p)
    ways = (
        lambda: among(scores),
        lambda: among_best(*few),
        lambda: among_best(*lax.top_k(scores, len(scores))),
    )
    token: Array = lax.switch(jnp.where(has_top_k | (top_p < 1), 2 - few_suffice, 0), ways)
    return token


def sample(
    config: Any, key: Array, logits: Array, temperature: Array, top_k: Array, top_p: Array
) -> Array:
    """The likeliest token at temperature 0, and otherwise a draw. A `top_k` of 0 is no limit."""
    token: Array = lax.cond(
        temperature > 0,
        lambda: _draw(config, key, (logits - logits.max()) / temperature, top_k, top_p),
        lambda: jnp.argmax(logits).astype(jnp.int32),
    )
    return token
