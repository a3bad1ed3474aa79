//! Eigenvalues and eigenvectors of any square matrix, by `faer` in double precision.
//!
//! A real matrix stays real throughout, so its eigenvalues are exactly real or exactly conjugate.
//! `faer`'s vectors overflow for a defective matrix, and can lose digits for a steeply graded one.
//! So they are checked, and found again from a Schur form if they are wrong.

use faer::dyn_stack::MemStack;
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::{MatMut, MatRef, Par};
use hlostream_ir::Linalg;
use num_complex::Complex64;

use super::blocks::transpose;
use super::eigenvectors;
use super::field::{Field, all_finite, length, unit_scale};
use super::problem::{BatchMember, Problem, Procedure, fill_nan, room, zeros};
use super::spectral::{diagonal, scale_to_unit};

pub(crate) fn method<T: Field>(&Problem { n, .. }: &Problem) -> Procedure {
    let yes = ComputeEigenvectors::Yes;
    let inner = evd::evd_scratch::<T::Wide>(n, yes, yes, Par::Seq, Default::default());
    let own = room::<T::Wide>(&[n * n; 3]).and(room::<Complex64>(&[n; 4]));
    Procedure { run: eig::<T>, workspace: own.and(inner.or(eigenvectors::workspace::<T::Wide>(n))) }
}

fn eig<T: Field>(problem: &Problem, member: &mut BatchMember, stack: &mut MemStack) {
    let &Problem { op: Linalg::Eig { left, right }, n, .. } = problem else {
        unreachable!("chosen for this op")
    };
    // Each complex result is written as its two parts.
    let results = [0, 1, 2].map(|position| member.result::<T::Part>(position));
    let (a, stack) = zeros::<T::Wide>(stack, n * n);
    transpose(member.operand::<T>(0), n, a, Field::cast);
    if !all_finite(a) {
        return results.into_iter().for_each(fill_nan);
    }
    let (weights, stack) = zeros(stack, n);
    balance(a, weights);
    let factor = scale_to_unit(a);

    let (values, stack) = zeros(stack, n);
    let (left_vectors, stack) = zeros::<T::Wide>(stack, if left { n * n } else { 0 });
    let (right_vectors, stack) = zeros::<T::Wide>(stack, if right { n * n } else { 0 });
    let is_right = decompose(a, values, [left_vectors, right_vectors], stack)
        && are_eigenvectors(a, values, left_vectors, true, stack)
        && are_eigenvectors(a, values, right_vectors, false, stack);
    if !is_right && !eigenvectors::decompose(a, values, [left_vectors, right_vectors], stack) {
        return results.into_iter().for_each(fill_nan);
    }

    let [value_parts, left_parts, right_parts] = results.map(|parts| parts.as_chunks_mut().0);
    let parts = |value: Complex64| [value.re, value.im].map(T::Part::of_real);
    value_parts.iter_mut().zip(&*values).for_each(|(to, value)| *to = parts(value / factor));
    let (vector, _) = zeros(stack, n);
    for (result, found, power) in [(left_parts, left_vectors, -1), (right_parts, right_vectors, 1)]
    {
        if found.is_empty() {
            result.fill(parts(Complex64::ZERO));
            continue;
        }
        for j in 0..n {
            unpack(found, values, j, vector);
            vector
                .iter_mut()
                .zip(&*weights)
                .for_each(|(entry, weight)| *entry *= weight.powi(power));
            normalise(vector);
            (0..n).for_each(|i| result[i * n + j] = parts(vector[i]));
        }
    }
}

/// Replaces a column-major A by `inverse(D) A D`, in which each row is about as large as its column,
/// so that small eigenvalues are not lost beside large entries. D's diagonal is `weights`.
fn balance<T: Field>(a: &mut [T], weights: &mut [f64]) {
    const MOST_PASSES: usize = 100;
    let n = weights.len();
    weights.fill(1.0);
    for _ in 0..MOST_PASSES {
        let mut changed = false;
        for (k, weight) in weights.iter_mut().enumerate() {
            let column: f64 = (0..n).map(|i| a[k * n + i].size()).sum();
            let row: f64 = (0..n).map(|j| a[j * n + k].size()).sum();
            if !(column.is_normal() && row.is_normal()) {
                continue;
            }
            let factor = libm::scalbn(1.0, (libm::ilogb(row) - libm::ilogb(column)) / 2);
            let helps = column * factor + row / factor < 0.95 * (column + row);
            if helps && (1e-150..1e150).contains(&(*weight * factor)) {
                for other in (0..n).filter(|&other| other != k) {
                    a[k * n + other] = a[k * n + other].scaled(factor);
                    a[other * n + k] = a[other * n + k].scaled(1.0 / factor);
                }
                *weight *= factor;
                changed = true;
            }
        }
        if !changed {
            return;
        }
    }
}

/// Finds the eigenvalues, and the left and right vectors that there is room for. Says whether it
/// converged.
fn decompose<T: Field>(
    a: &[T],
    values: &mut [Complex64],
    vectors: [&mut [T]; 2],
    stack: &mut MemStack,
) -> bool {
    fn square<T: Field, W: Field>(run: &mut [T], n: usize) -> Option<MatMut<'_, W>> {
        let run = (!run.is_empty()).then(|| bytemuck::cast_slice_mut(run))?;
        Some(MatMut::from_column_major_slice_mut(run, n, n))
    }
    let n = values.len();
    if !T::IS_REAL {
        let a = MatRef::from_column_major_slice(bytemuck::cast_slice(a), n, n);
        let [left, right] = vectors.map(|run| square(run, n));
        return evd::evd_cplx(
            a,
            diagonal(values),
            left,
            right,
            Par::Seq,
            stack,
            Default::default(),
        )
        .is_ok();
    }

    let a = MatRef::from_column_major_slice(bytemuck::cast_slice(a), n, n);
    let [left, right] = vectors.map(|run| square(run, n));
    let (parts, stack) = zeros::<f64>(stack, 2 * n);
    let (re, im) = parts.split_at_mut(n);
    let outcome = evd::evd_real(
        a,
        diagonal(re),
        diagonal(im),
        left,
        right,
        Par::Seq,
        stack,
        Default::default(),
    );
    (0..n).for_each(|i| values[i] = Complex64::new(re[i], im[i]));
    outcome.is_ok()
}

/// Whether the residual of each vector, if there are any, is small along one arbitrary direction.
/// That takes no matrix product.
fn are_eigenvectors<T: Field>(
    a: &[T],
    values: &[Complex64],
    found: &[T],
    are_left: bool,
    stack: &mut MemStack,
) -> bool {
    if found.is_empty() {
        return true;
    }
    let n = values.len();
    let direction = |i: usize| 1.0 + (0.618 * i as f64).fract();
    // Left vectors are right vectors of the adjoint.
    let entry = |i: usize, j: usize| if are_left { a[i * n + j].conjugate() } else { a[j * n + i] };
    let (image, stack) = zeros::<Complex64>(stack, n);
    for (j, sum) in image.iter_mut().enumerate() {
        *sum = (0..n).map(|i| entry(i, j).cast::<Complex64>() * direction(i)).sum();
    }

    let allowed = 16.0 * n as f64 * f64::EPSILON * length(a);
    let (vector, _) = zeros(stack, n);
    (0..n).all(|j| {
        unpack(found, values, j, vector);
        normalise(vector);
        let value = if are_left { values[j].conj() } else { values[j] };
        let terms = (0..n).map(|i| (image[i] - value * direction(i)) * vector[i]);
        terms.sum::<Complex64>().norm() <= allowed
    })
}

/// Reads eigenvector `j`. For a real matrix, two columns hold the parts of a conjugate pair's first.
fn unpack<T: Field>(found: &[T], values: &[Complex64], j: usize, vector: &mut [Complex64]) {
    let n = values.len();
    let is_paired = T::IS_REAL && values[j].im != 0.0;
    let is_second = values[..j].iter().filter(|value| value.im != 0.0).count() % 2 == 1;
    for (i, entry) in vector.iter_mut().enumerate() {
        let part = |column: usize| found[column * n + i].re();
        *entry = match (is_paired, is_second) {
            (false, _) => found[j * n + i].cast(),
            (true, false) => Complex64::new(part(j), part(j + 1)),
            (true, true) => Complex64::new(part(j - 1), -part(j)),
        };
    }
}

/// Scales a vector as LAPACK does: to length 1, with its largest entry real.
fn normalise(vector: &mut [Complex64]) {
    let factor = unit_scale(vector);
    vector.iter_mut().for_each(|entry| *entry *= factor);
    let larger = |best: Complex64, next: &Complex64| match next.norm_sqr() > best.norm_sqr() {
        true => *next,
        false => best,
    };
    let largest = vector.iter().fold(Complex64::ZERO, larger);
    let scale = largest.conj().unscale(largest.norm() * length(vector));
    vector.iter_mut().for_each(|entry| *entry *= scale);
}
