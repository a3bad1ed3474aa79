"""Rules for eigenvalues and singular values, and for what is computed from them."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from hlostream.export._aten.ambiguity import Ambiguous, Choice
from hlostream.export._aten.linalg import adjoint
from hlostream.export._aten.rules import rule
from hlostream.export._require import require

_SIGNS = Choice("the signs of eigenvectors or singular vectors", "abs linalg_vector_norm pow")
_ORDER = Choice(
    "the order of the eigenvalues of linalg.eig",
    "all amax amin any linalg_vector_norm max mean min prod sort sum topk",
)


def _check_finite(op: str, x: Any) -> None:
    require(jnp.isfinite(x), f"{op}: the matrix has elements that are not finite")


def _eigh(x: Any, triangle: str = "L") -> Any:
    is_lower = triangle.upper() == "L"
    _check_finite("linalg.eigh", jnp.tril(x) if is_lower else jnp.triu(x))
    vectors, values = lax.linalg.eigh(x, lower=is_lower, symmetrize_input=False)
    return values, vectors


@rule("_linalg_eigh")
def _hermitian_spectrum(x: Any, triangle: str = "L", with_vectors: bool = True) -> Any:
    values, vectors = _eigh(x, triangle)
    return values, Ambiguous(vectors, _SIGNS) if with_vectors else None


@rule("linalg_eig")
def _spectrum(x: Any) -> Any:
    _check_finite("linalg.eig", x)
    values, vectors = jnp.linalg.eig(x)
    return Ambiguous(values, _ORDER), Ambiguous(vectors, _SIGNS)


@rule("_linalg_eigvals linalg_eigvals")
def _eigenvalues(x: Any) -> Any:
    _check_finite("linalg.eigvals", x)
    return Ambiguous(jnp.linalg.eigvals(x), _ORDER)


@rule("_linalg_svd")
def _svd(x: Any, is_full: bool = False, with_vectors: bool = True, driver: Any = None) -> Any:
    _check_finite("linalg.svd", x)
    if not with_vectors:
        return None, jnp.linalg.svd(x, compute_uv=False), None
    left, values, right = jnp.linalg.svd(x, is_full)
    return Ambiguous(left, _SIGNS), values, Ambiguous(right, _SIGNS)


@rule("linalg_pinv.atol_rtol_tensor")
def _pseudo_inverse(x: Any, atol: Any = None, rtol: Any = None, hermitian: bool = False) -> Any:
    if hermitian:
        values, left = _eigh(x)
        right = adjoint(left)
    else:
        _check_finite("linalg.pinv", x)
        left, values, right = jnp.linalg.svd(x, full_matrices=False)
    atol = jnp.asarray(0 if atol is None else atol, values.dtype)
    if rtol is None:
        longest = jnp.asarray(jax.core.max_dim(*x.shape[-2:]), values.dtype)
        rtol = jnp.where(atol > 0, 0, jnp.finfo(values.dtype).eps * longest)
    least = jnp.maximum(atol, rtol.astype(values.dtype) * jnp.abs(values).max(-1))
    inverses = jnp.where(jnp.abs(values) > least[..., None], 1 / values, 0)
    return adjoint(right) * inverses[..., None, :] @ adjoint(left)


@rule("linalg_matrix_sqrth")
def _square_root(x: Any) -> Any:
    values, vectors = _eigh(x)
    rounding = jnp.finfo(values.dtype).eps * x.shape[-1] * jnp.abs(values).max(-1, keepdims=True)
    require(values >= -rounding, "linalg.matrix_sqrth: the matrix is not positive-definite")
    return vectors * jnp.sqrt(jnp.maximum(values, 0))[..., None, :] @ adjoint(vectors)


@rule("linalg_polar")
def _polar(x: Any) -> Any:
    _check_finite("linalg.polar", x)
    left, values, right = jnp.linalg.svd(x, full_matrices=False)
    return left @ right, adjoint(right) * values[..., None, :] @ right
