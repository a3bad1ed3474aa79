//! The Cholesky factor. It reads one triangle, and only the real parts of the diagonal.
//!
//! An upper factor is found as the lower factor of the transpose, and so needs no conjugation.

use faer::dyn_stack::{MemStack, StackReq};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Conj, MatMut, MatRef, Par};
use hlostream_ir::Linalg;
use hlostream_pool::Pool;
use num_traits::Zero;

use super::blocks::{add_product, adjoint, copy, plain, solve_lower, transpose};
use super::field::Field;
use super::problem::{BatchMember, Problem, Procedure, fill_nan, fixed_or, is_cancelled, unrolled};

/// Up to this size, plain loops are faster than a call of `faer`.
const SMALL: usize = 16;
/// Larger matrices are halved, so that threads can share the work.
const BLOCK: usize = 192;

pub(crate) fn method<T: Field>(&Problem { n, .. }: &Problem) -> Procedure {
    if n <= SMALL {
        return Procedure { run: unrolled!(small::<T>, n), workspace: StackReq::EMPTY };
    }
    let workspace = cholesky_in_place_scratch::<T>(n.min(BLOCK), Par::Seq, Default::default());
    Procedure { run: large::<T>, workspace }
}

fn is_lower(problem: &Problem) -> bool {
    matches!(problem.op, Linalg::Cholesky { lower: true })
}

fn small<T: Field, const N: usize>(problem: &Problem, member: &mut BatchMember, _: &mut MemStack) {
    let n = fixed_or::<N>(problem.n);
    let a = &member.operand::<T>(0)[..n * n];
    let factor = &mut member.result::<T>(0)[..n * n];
    let lower = is_lower(problem);
    factor.fill(T::zero());

    for j in 0..n {
        let mut diagonal = T::Part::zero();
        for i in j..n {
            let mut rest = if lower { a[i * n + j] } else { a[j * n + i] };
            for k in 0..j {
                rest -= factor[i * n + k] * factor[j * n + k].conjugate();
            }
            if i > j {
                factor[i * n + j] = rest.over(diagonal.cast());
            } else if rest.re() > 0.0 {
                diagonal = T::Part::of_real(rest.re().sqrt());
                factor[j * n + j] = diagonal.cast();
            } else {
                return fill_nan(factor);
            }
        }
    }

    if !lower {
        (0..n).for_each(|row| mirror_row(factor, n, row));
    }
}

/// Swaps the part of a row that is left of the diagonal with its mirror image.
#[inline(always)]
fn mirror_row<T>(matrix: &mut [T], n: usize, row: usize) {
    (0..row).for_each(|column| matrix.swap(row * n + column, column * n + row));
}

fn large<T: Field>(problem: &Problem, member: &mut BatchMember, stack: &mut MemStack) {
    let n = problem.n;
    let factor = member.result::<T>(0);
    // `faer` is fastest on columns, so the result is taken as column-major until the end.
    match is_lower(problem) {
        true => transpose(member.operand::<T>(0), n, factor, |entry| entry),
        false => copy(member.operand(0), factor),
    }
    if !factorise(member.pool, MatMut::from_column_major_slice_mut(factor, n, n), stack) {
        return fill_nan(factor);
    }
    for j in (0..n).take_while(|_| !is_cancelled()) {
        factor[j * n..][..j].fill(T::zero());
        factor[j * n + j] = T::of_real(factor[j * n + j].re());
        if is_lower(problem) {
            mirror_row(factor, n, j);
        }
    }
}

/// Gives `false` if the matrix is not positive definite. It leaves rubbish above the diagonal.
fn factorise<T: Field>(pool: Option<&Pool>, a: MatMut<T>, stack: &mut MemStack) -> bool {
    let n = a.nrows();
    if is_cancelled() {
        return true;
    }
    if n <= BLOCK {
        return cholesky_in_place(a, Default::default(), Par::Seq, stack, Default::default())
            .is_ok();
    }
    let (mut first, _, mut below, mut second) = a.split_at_mut(n / 2, n / 2);
    if !factorise(pool, first.rb_mut(), stack) {
        return false;
    }
    solve_lower(pool, (first.rb(), Conj::Yes), false, below.rb_mut().transpose_mut());
    subtract_square(pool, second.rb_mut(), below.rb());
    factorise(pool, second, stack)
}

/// `target -= rows * adjoint(rows)`, in the lower triangle at least.
fn subtract_square<T: Field>(pool: Option<&Pool>, target: MatMut<T>, rows: MatRef<T>) {
    let n = target.nrows();
    if n <= BLOCK / 2 {
        return add_product(pool, target, -1.0, plain(rows), adjoint(rows));
    }
    let (first, _, below, second) = target.split_at_mut(n / 2, n / 2);
    let (top, bottom) = rows.split_at_row(n / 2);
    subtract_square(pool, first, top);
    add_product(pool, below, -1.0, plain(bottom), adjoint(top));
    subtract_square(pool, second, bottom);
}
