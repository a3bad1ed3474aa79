"""Rules for attention, in a form that the compiler makes one kernel of."""

from typing import Any

import jax
import jax.numpy as jnp

from hlostream.export._aten.dtypes import cast, wide
from hlostream.export._aten.rules import rule


def _attend(
    query: Any, key: Any, value: Any, mask: Any, is_causal: bool, scale: Any, is_grouped: bool
) -> tuple[Any, Any]:
    """The result, and the scores before the softmax."""
    rows = query.shape[:-1]
    if is_grouped:
        # The heads that share keys become more rows of one head, so the keys are read once.
        query = query.reshape(*query.shape[:-3], key.shape[-3], -1, query.shape[-1])
    scores = jnp.einsum("...qf,...kf->...qk", query, key, preferred_element_type=wide(key.dtype))
    grouped = scores.shape
    if is_grouped:
        scores = scores.reshape(*rows, grouped[-1])
    scores = scores * cast(query.shape[-1] ** -0.5 if scale is None else scale, scores.dtype)

    is_past = jnp.tri(scores.shape[-2], scores.shape[-1], dtype=bool) if is_causal else True
    if mask is not None:
        scores = jnp.where(mask, scores, -jnp.inf) if mask.dtype == bool else scores + mask
    if is_causal:
        scores = jnp.where(is_past, scores, -jnp.inf)
    shares = jax.nn.softmax(scores).astype(value.dtype)
    if is_grouped:
        attended = (shares.reshape(grouped) @ value).reshape(*rows, value.shape[-1])
    else:
        attended = shares @ value
    if mask is None:
        return attended, scores
    # A row that may see nothing gives zeros.
    visible = mask if mask.dtype == bool else mask != -jnp.inf
    if is_causal:
        visible = visible & is_past
    return jnp.where(visible.any(-1, keepdims=True), attended, 0), scores


def _refuse_dropout(dropout: float) -> None:
    if dropout:
        raise ValueError("attention with dropout is random")


@rule("scaled_dot_product_attention.default", widens=False)
def _attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    _refuse_dropout(dropout)
    return _attend(query, key, value, mask, is_causal, scale, enable_gqa)[0]


@rule("_scaled_dot_product_flash_attention_for_cpu.default", widens=False)
def _attention_with_totals(
    query: Any,
    key: Any,
    value: Any,
    dropout: float = 0.0,
    is_causal: bool = False,
    attn_mask: Any = None,
    scale: Any = None,
) -> Any:
    """PyTorch's decomposition gives the softmax in place of the logarithm of its denominator."""
    _refuse_dropout(dropout)
    is_grouped = query.shape[-3] != key.shape[-3]
    attended, scores = _attend(query, key, value, attn_mask, is_causal, scale, is_grouped)
    totals = jax.nn.logsumexp(scores, -1)
    return attended, jnp.where(totals == -jnp.inf, 0, totals)
