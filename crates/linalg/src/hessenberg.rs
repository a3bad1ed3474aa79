//! Reduction by reflectors to Hessenberg form, which for a Hermitian matrix is tridiagonal.

use faer::dyn_stack::MemStack;
use hlostream_ir::Linalg;

use super::blocks::transpose;
use super::field::{Field, add_scaled, with_vectors};
use super::problem::{BatchMember, Problem, Procedure, is_cancelled, room, zeros};
use super::qr::by_columns;
use super::reflectors;

/// Reduces a column-major matrix of `n` rows, and leaves the reflectors' tails below the
/// subdiagonal. It takes `n` elements of the stack.
pub(crate) fn reduce<T: Field>(a: &mut [T], n: usize, scales: &mut [T], stack: &mut MemStack) {
    let (image, _) = zeros::<T>(stack, n);
    with_vectors!(for (j, slot) in scales.iter_mut().enumerate() {
        if is_cancelled() {
            return;
        }
        let (column, later) = a[j * n..].split_at_mut(n);
        let scale = reflectors::make(&mut column[j + 1..]);
        *slot = scale;
        if scale.is_zero() {
            continue;
        }
        let tail = &column[j + 2..];
        let vector = || std::iter::once(T::one()).chain(tail.iter().copied());
        image.fill(T::zero());
        for (column, entry) in later.chunks_exact(n).zip(vector()) {
            add_scaled(image, entry, column);
        }
        for (column, entry) in later.chunks_exact_mut(n).zip(vector()) {
            add_scaled(column, -scale * entry.conjugate(), image);
            reflectors::reflect(tail, scale.conjugate(), &mut column[j + 1..]);
        }
    });
}

pub(crate) fn general_method<T: Field>(&Problem { n, .. }: &Problem) -> Procedure {
    Procedure { run: general::<T>, workspace: room::<T>(&[n * n, n]) }
}

fn general<T: Field>(&Problem { n, .. }: &Problem, member: &mut BatchMember, stack: &mut MemStack) {
    let (a, stack) = by_columns(member.operand::<T>(0), n, stack);
    reduce(a, n, member.result(1), stack);
    transpose(a, n, member.result(0), |entry| entry);
}

pub(crate) fn hermitian_method<T: Field>(&Problem { n, .. }: &Problem) -> Procedure {
    Procedure { run: hermitian::<T>, workspace: room::<T>(&[n * n, n]) }
}

fn hermitian<T: Field>(problem: &Problem, member: &mut BatchMember, stack: &mut MemStack) {
    let n = problem.n;
    let lower = problem.op == Linalg::Tridiagonal { lower: true };
    // An upper triangle is a lower one read backwards.
    let ordered = |index: usize, count: usize| if lower { index } else { count - 1 - index };
    let triangle = || (0..n).flat_map(|j| (j..n).map(move |i| (i, j)));
    let given = member.operand::<T>(0);
    let (a, stack) = zeros::<T>(stack, n * n);
    for (i, j) in triangle() {
        let entry = given[ordered(i * n + j, n * n)];
        a[i * n + j] = entry.conjugate();
        a[j * n + i] = if i == j { T::of_real(entry.re()) } else { entry };
    }

    let scales = member.result::<T>(3);
    reduce(a, n, scales, stack);
    if !lower {
        scales.reverse();
    }

    let packed = member.result::<T>(0);
    packed.copy_from_slice(given);
    for (i, j) in triangle() {
        let entry = a[j * n + i];
        packed[ordered(i * n + j, n * n)] = if i == j { T::of_real(entry.re()) } else { entry };
    }
    for below in 0..2 {
        let diagonal = member.result::<T::Part>(1 + below);
        for j in 0..n - below {
            diagonal[ordered(j, n - below)] = a[j * n + j + below].cast();
        }
    }
}
