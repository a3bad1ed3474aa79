"""Rules for factorisations and solves.

As in LAPACK, an `info` is 0 or the position from 1 at which a factorisation failed, and pivots
count from 1.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from hlostream.export._aten.axes import is_size, take_along
from hlostream.export._aten.rules import rule
from hlostream.export._require import require


def adjoint(x: Any) -> Any:
    return x.mT.conj()


def _identity(like: Any) -> Any:
    return jnp.broadcast_to(jnp.eye(like.shape[-2], like.shape[-1], dtype=like.dtype), like.shape)


def _diagonal(x: Any) -> Any:
    return jnp.diagonal(x, 0, -2, -1)


def _same_batch(*matrices: Any) -> list[Any]:
    batch = jnp.broadcast_shapes(*(x.shape[:-2] for x in matrices))
    return [jnp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in matrices]


def _check_info(info: Any, op: str) -> None:
    if "cholesky" in op:
        fault = "is not positive-definite, from its leading minor of order {}"
    else:
        fault = "is singular: element {} of its factor's diagonal is zero"
    require(info == 0, f"{op}: the matrix {fault}", info.max(initial=0))


@rule("linalg_cholesky_ex")
def _cholesky_with_info(x: Any, upper: bool = False, check_errors: bool = False) -> Any:
    x = adjoint(x) if upper else x
    size = x.shape[-1]

    def factorise(matrix: Any) -> tuple[Any, Any]:
        factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
        return factor, jnp.all(_diagonal(factor).real > 0, -1)

    def halve(interval: Any) -> Any:
        """Narrows the orders between which the leading minors stop being positive."""
        good, bad = interval
        middle = (good + bad) // 2
        is_in_minor = jnp.arange(size)[:, None] < middle[..., None, None]
        is_good = factorise(jnp.where(is_in_minor, x, _identity(x)))[1]
        return jnp.where(is_good, middle, good), jnp.where(is_good, bad, middle)

    factor, is_positive = factorise(x)
    start = (jnp.zeros(x.shape[:-2], jnp.int32), jnp.where(is_positive, 0, size).astype(jnp.int32))
    info = lax.while_loop(lambda interval: jnp.any(interval[1] - interval[0] > 1), halve, start)[1]
    if check_errors:
        _check_info(info, "linalg.cholesky_ex")
    return adjoint(factor) if upper else factor, info


@rule("cholesky")
def _cholesky(x: Any, upper: bool = False) -> Any:
    factor, info = _cholesky_with_info(x, upper)
    _check_info(info, "cholesky")
    return factor


@rule("linalg_solve_triangular")
def _solve_triangular(
    a: Any, b: Any, upper: bool, left: bool = True, unitriangular: bool = False
) -> Any:
    return lax.linalg.triangular_solve(
        *_same_batch(a, b), left_side=left, lower=not upper, unit_diagonal=unitriangular
    )


@rule("triangular_solve")
def _triangular_solve(
    b: Any, a: Any, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Any:
    a, b = _same_batch(a, b)
    return _solve_triangular(
        a.mT if transpose else a, b, upper != transpose, True, unitriangular
    ), a


@rule("cholesky_solve")
def _cholesky_solve(b: Any, factor: Any, upper: bool = False) -> Any:
    lower = adjoint(factor) if upper else factor
    return _solve_triangular(adjoint(lower), _solve_triangular(lower, b, False), True)


@rule("cholesky_inverse")
def _cholesky_inverse(factor: Any, upper: bool = False) -> Any:
    _check_info(_first_zero(factor), "inverse from a triangular factor")
    return _cholesky_solve(_identity(factor), factor, upper)


def _first_zero(factor: Any) -> Any:
    is_zero = _diagonal(factor) == 0
    return (jnp.cumsum(is_zero, -1) == 0).sum(-1, jnp.int32) * is_zero.any(-1) + is_zero.any(-1)


@rule("linalg_lu_factor_ex")
def _lu_factor(x: Any, pivot: bool = True, check_errors: bool = False) -> Any:
    if not pivot:
        raise ValueError("LU without pivoting has no rule")
    factors, pivots, _ = lax.linalg.lu(x)
    info = _first_zero(factors)
    if check_errors:
        _check_info(info, "linalg")
    return factors, pivots + 1, info


def _row_order(factors: Any, pivots: Any) -> Any:
    rows = factors.shape[-2]
    message = "the pivots of an LU factorisation must be from 1 to {}"
    require((pivots >= 1) & (pivots <= rows), message, jnp.asarray(rows))
    return lax.linalg.lu_pivots_to_permutation(pivots - 1, rows)


@rule("lu_unpack")
def _lu_unpack(factors: Any, pivots: Any, with_data: bool = True, with_pivots: bool = True) -> Any:
    depth = jax.core.min_dim(*factors.shape[-2:])
    lower, upper = factors[..., :depth], factors[..., :depth, :]
    data = (jnp.tril(lower, -1) + _identity(lower), jnp.triu(upper)) if with_data else (None, None)
    if not with_pivots:
        return None, *data
    rows = jnp.arange(factors.shape[-2], dtype=jnp.int32)
    return rows[:, None] == _row_order(factors, pivots)[..., None, :], *data


@rule("linalg_lu")
def _lu(x: Any, pivot: bool = True) -> Any:
    return _lu_unpack(*_lu_factor(x, pivot)[:2])


@rule("linalg_lu_solve")
def _lu_solve(factors: Any, pivots: Any, b: Any, left: bool = True, **options: bool) -> Any:
    is_adjoint = options.get("adjoint", False)
    if not left:
        return adjoint(_lu_solve(factors, pivots, adjoint(b), adjoint=not is_adjoint))
    factors, order, b = _same_batch(factors, _row_order(factors, pivots)[..., None], b)
    if not is_adjoint:
        b = _solve_triangular(factors, take_along(b, order, -2), False, unitriangular=True)
        return _solve_triangular(factors, b, True)
    b = _solve_triangular(adjoint(factors), b, False)
    b = _solve_triangular(adjoint(factors), b, True, unitriangular=True)
    return take_along(b, jnp.argsort(order, -2), -2)


@rule("_linalg_solve_ex")
def _solve(a: Any, b: Any, left: bool = True, check_errors: bool = False) -> Any:
    factors, pivots, info = _lu_factor(a, check_errors=check_errors)
    if b.ndim == 1 or b.shape == a.shape[:-1]:
        return _lu_solve(factors, pivots, b[..., None], left)[..., 0], factors, pivots, info
    return _lu_solve(factors, pivots, b, left), factors, pivots, info


@rule("linalg_inv_ex")
def _inverse(x: Any, check_errors: bool = False) -> Any:
    inverse, _, _, info = _solve(x, _identity(x), check_errors=check_errors)
    return inverse, info


def _determinant_parts(x: Any) -> tuple[Any, Any, Any, Any]:
    """The sign of the permutation, the diagonal of U, and the factorisation."""
    factors, pivots, _ = _lu_factor(x)
    swaps = (pivots != jnp.arange(1, x.shape[-1] + 1)).sum(-1)
    return (1 - 2 * (swaps % 2)).astype(x.dtype), _diagonal(factors), factors, pivots


@rule("_linalg_det")
def _determinant(x: Any) -> Any:
    sign, diagonal, *factorisation = _determinant_parts(x)
    return sign * diagonal.prod(-1), *factorisation


@rule("_linalg_slogdet")
def _log_determinant(x: Any) -> Any:
    sign, diagonal, *factorisation = _determinant_parts(x)
    return sign * jnp.sign(diagonal).prod(-1), jnp.log(jnp.abs(diagonal)).sum(-1), *factorisation


@rule("linalg_qr")
def _qr(x: Any, mode: str = "reduced") -> Any:
    q, r = lax.linalg.qr(x, full_matrices=mode == "complete")
    return None if mode == "r" else q, r


@rule("geqrf")
def _reflectors(x: Any) -> Any:
    transposed, scales = jnp.linalg.qr(x, mode="raw")
    return transposed.mT, scales


@rule("linalg_householder_product")
def _householder_product(reflectors: Any, scales: Any) -> Any:
    if is_size(scales.shape[-1], 0):
        return _identity(reflectors)
    return lax.linalg.householder_product(reflectors, scales)


@rule("ormqr")
def _times_q(
    reflectors: Any, scales: Any, x: Any, left: bool = True, transpose: bool = False
) -> Any:
    used = reflectors[..., : scales.shape[-1]]
    widths = [(0, 0)] * (used.ndim - 1) + [(0, used.shape[-2] - used.shape[-1])]
    q = _householder_product(jnp.pad(used, widths), scales)
    q = adjoint(q) if transpose else q
    return q @ x if left else x @ q


@rule("linalg_matrix_exp", widens=False)
def _matrix_exp(x: Any) -> Any:
    """Taylor's series of the matrix halved until it is small, squared as often."""
    if x.dtype.itemsize < 4:
        raise ValueError("PyTorch's matrix_exp of 16-bit floats is unsound: convert to float32")
    norm = jnp.abs(x).sum(-2).max(-1)
    halvings = jnp.where(jnp.isfinite(norm), jnp.maximum(jnp.ceil(jnp.log2(norm)), 0), 0)
    halvings = halvings[..., None, None]
    small = x / jnp.exp2(halvings)
    power = _identity(x)
    for term in range(18, 0, -1):
        power = _identity(x) + small @ power / term

    def square(done: Any, power: Any) -> Any:
        return jnp.where(done < halvings, power @ power, power)

    return lax.fori_loop(jnp.int32(0), halvings.max().astype(jnp.int32), square, power)
