//! Hermitian eigenproblems and singular values, by `faer` in double precision.
//!
//! They iterate, so they refuse what is not finite. The matrix is scaled to about 1 first, since
//! `faer` squares its entries.

use faer::diag::DiagMut;
use faer::dyn_stack::MemStack;
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::svd::{self, ComputeSvdVectors};
use faer::{ColMut, MatMut, MatRef, Par};
use hlostream_ir::Linalg;

use super::blocks::transpose;
use super::field::{Field, all_finite, unit_scale};
use super::problem::{BatchMember, Problem, Procedure, fill_nan, room, zeros};

pub(crate) fn diagonal<T>(values: &mut [T]) -> DiagMut<'_, T> {
    ColMut::from_slice_mut(values).as_diagonal_mut()
}

/// Scales a matrix to about 1, and gives the factor.
pub(crate) fn scale_to_unit<T: Field>(a: &mut [T]) -> f64 {
    let factor = unit_scale(a);
    a.iter_mut().for_each(|entry| *entry = entry.scaled(factor));
    factor
}

fn store_values<W: Field, T: Field>(values: &[W], factor: f64, result: &mut [T]) {
    result.iter_mut().zip(values).for_each(|(to, from)| *to = T::of_real(from.re() / factor));
}

pub(crate) fn eigh_method<T: Field>(&Problem { n, .. }: &Problem) -> Procedure {
    let vectors = ComputeEigenvectors::Yes;
    let inner = self_adjoint_evd_scratch::<T::Wide>(n, vectors, Par::Seq, Default::default());
    Procedure { run: eigh::<T>, workspace: room::<T::Wide>(&[n * n, n * n, n]).and(inner) }
}

fn eigh<T: Field>(
    &Problem { op, n, .. }: &Problem,
    member: &mut BatchMember,
    stack: &mut MemStack,
) {
    let given = member.operand::<T>(0);
    let lower = op == Linalg::Eigh { lower: true };
    let (a, stack) = zeros::<T::Wide>(stack, n * n);
    for j in 0..n {
        a[j * n + j] = T::Wide::of_real(given[j * n + j].re());
        for i in j + 1..n {
            a[j * n + i] =
                if lower { given[i * n + j] } else { given[j * n + i].conjugate() }.cast();
        }
    }
    let factor = scale_to_unit(a);

    let (vectors, stack) = zeros::<T::Wide>(stack, n * n);
    let (values, stack) = zeros(stack, n);
    let found = all_finite(a)
        && self_adjoint_evd(
            MatRef::from_column_major_slice(a, n, n),
            diagonal(values),
            Some(MatMut::from_column_major_slice_mut(vectors, n, n)),
            Par::Seq,
            stack,
            Default::default(),
        )
        .is_ok();
    if !found {
        fill_nan(vectors);
        fill_nan(values);
    }
    transpose(vectors, n, member.result::<T>(0), Field::cast);
    store_values(values, factor, member.result::<T::Part>(1));
}

/// Which singular vectors are wanted, and how many on the left and on the right.
fn wanted_vectors(&Problem { op, m, n, .. }: &Problem) -> (ComputeSvdVectors, [usize; 2]) {
    match op {
        Linalg::Svd { vectors: true, full: true } => (ComputeSvdVectors::Full, [m, n]),
        Linalg::Svd { vectors: true, full: false } => (ComputeSvdVectors::Thin, [m.min(n); 2]),
        _ => (ComputeSvdVectors::No, [0; 2]),
    }
}

pub(crate) fn svd_method<T: Field>(problem: &Problem) -> Procedure {
    let &Problem { m, n, .. } = problem;
    let (mode, [left, right]) = wanted_vectors(problem);
    let inner = svd::svd_scratch::<T::Wide>(m, n, mode, mode, Par::Seq, Default::default());
    let workspace = room::<T::Wide>(&[m * n, m.min(n), m * left, n * right]).and(inner);
    Procedure { run: singular_values::<T>, workspace }
}

fn singular_values<T: Field>(problem: &Problem, member: &mut BatchMember, stack: &mut MemStack) {
    let &Problem { m, n, .. } = problem;
    let (mode, [left, right]) = wanted_vectors(problem);
    let (a, stack) = zeros::<T::Wide>(stack, m * n);
    transpose(member.operand::<T>(0), n, a, Field::cast);
    let factor = scale_to_unit(a);

    let (values, stack) = zeros(stack, m.min(n));
    let (u, stack) = zeros::<T::Wide>(stack, m * left);
    let (v, stack) = zeros::<T::Wide>(stack, n * right);
    let with_vectors = mode != ComputeSvdVectors::No;
    let found = all_finite(a)
        && svd::svd(
            MatRef::from_column_major_slice(a, m, n),
            diagonal(values),
            with_vectors.then(|| MatMut::from_column_major_slice_mut(u, m, left)),
            with_vectors.then(|| MatMut::from_column_major_slice_mut(v, n, right)),
            Par::Seq,
            stack,
            Default::default(),
        )
        .is_ok();
    if !found {
        [&mut *values, &mut *u, &mut *v].into_iter().for_each(fill_nan);
    }
    store_values(values, factor, member.result::<T::Part>(0));
    transpose(u, m, member.result::<T>(1), Field::cast);
    member.result::<T>(2).iter_mut().zip(v).for_each(|(to, from)| *to = from.conjugate().cast());
}
