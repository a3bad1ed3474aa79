"""Rules for the losses whose decompositions do not check or round as PyTorch does."""

from typing import Any

import jax.numpy as jnp

from hlostream.export._aten.axes import take, take_along
from hlostream.export._aten.checks import checked
from hlostream.export._aten.dtypes import widened
from hlostream.export._aten.rules import rule
from hlostream.export._require import require

_NONE, _MEAN, _SUM = range(3)


def _reduced(losses: Any, reduction: int) -> Any:
    return losses if reduction == _NONE else losses.mean() if reduction == _MEAN else losses.sum()


@rule("nll_loss_forward.default nll_loss2d_forward.default")
def _negative_log_likelihood(x: Any, target: Any, weight: Any, reduction: int, ignored: int) -> Any:
    if x.ndim == 1:
        x, target = x[None], target.reshape(1)
    target = target.astype(jnp.promote_types(target.dtype, jnp.int32))
    counts = target != ignored
    classes = checked("nll_loss", jnp.where(counts, target, 0), x.shape[1])
    weights = jnp.where(
        counts, jnp.ones((), x.dtype) if weight is None else take(weight, classes, 0), 0
    )
    losses = jnp.where(counts, -take_along(x, classes[:, None], 1)[:, 0] * weights, 0)
    if reduction == _NONE:
        return losses, 0
    total = weights.sum()
    return losses.sum() / total if reduction == _MEAN else losses.sum(), total


@rule("binary_cross_entropy.default")
def _binary_cross_entropy(x: Any, target: Any, weight: Any = None, reduction: int = _MEAN) -> Any:
    for name, values in (("input", x), ("target", target)):
        message = f"binary_cross_entropy: each element of the {name} must be between 0 and 1"
        require((values >= 0) & (values <= 1), message)
    # PyTorch keeps the loss finite in this way.
    log_yes, log_no = jnp.maximum(jnp.log(x), -100), jnp.maximum(jnp.log1p(-x), -100)
    losses = (target - 1) * log_no - target * log_yes
    losses = losses if weight is None else losses * weight
    return _reduced(losses, reduction)


@rule("soft_margin_loss.default", widens=False)
def _soft_margin(x: Any, target: Any, reduction: int = _MEAN) -> Any:
    """PyTorch rounds each step to the tensors' type."""
    return _reduced(widened(jnp.log1p(jnp.exp(-x * target))), reduction)
