//! Tridiagonal solves, by Gaussian elimination with row swaps, which fill one more diagonal.

use faer::dyn_stack::MemStack;
use hlostream_ir::Linalg;

use super::field::{Field, add_scaled};
use super::problem::{BatchMember, Problem, Procedure, fill_nan, room, zeros};

pub(crate) fn method<T: Field>(problem: &Problem) -> Procedure {
    Procedure { run: solve::<T>, workspace: room::<[T; 3]>(&[problem.m]) }
}

fn solve<T: Field>(problem: &Problem, member: &mut BatchMember, stack: &mut MemStack) {
    let &Problem { op, m, n, .. } = problem;
    let [lower, main, upper] = [0, 1, 2].map(|position| member.operand::<T>(position));
    let x = member.result::<T>(0);
    x.copy_from_slice(member.operand(3));

    // Each row's three entries from the diagonal on; `below` starts one column earlier.
    let (rows, _) = zeros::<[T; 3]>(stack, m);
    let mut above = [main[0], upper[0], T::zero()];
    for i in 1..m {
        let mut below = [lower[i], main[i], upper[i]];
        let (x_above, x_below) = x[(i - 1) * n..][..2 * n].split_at_mut(n);
        if below[0].size() > above[0].size() {
            std::mem::swap(&mut below, &mut above);
            x_above.swap_with_slice(x_below);
        }
        let ratio = if above[0].is_zero() { T::zero() } else { below[0].over(above[0]) };
        add_scaled(x_below, -ratio, x_above);
        rows[i - 1] = above;
        above = [below[1] - ratio * above[1], below[2] - ratio * above[2], T::zero()];
    }
    rows[m - 1] = above;

    if op == (Linalg::TridiagonalSolve { perturb: true }) {
        perturb_pivots(rows);
    } else if rows.iter().any(|row| row[0].is_zero()) {
        return fill_nan(x);
    }
    for (i, row) in rows.iter().enumerate().rev() {
        let (unknown, known) = x[i * n..].split_at_mut(n);
        for (&entry, known) in row[1..].iter().zip(known.chunks_exact(n)) {
            add_scaled(unknown, -entry, known);
        }
        unknown.iter_mut().for_each(|value| *value = value.over(row[0]));
    }
}

/// Raises each pivot that is lost in the rounding of the others, as inverse iteration wants.
fn perturb_pivots<T: Field>(rows: &mut [[T; 3]]) {
    let largest = rows.iter().map(|row| row[0].size()).fold(0.0, f64::max);
    let entries = rows[..rows.len() - 1].iter().map(|row| row[1].size());
    let least =
        T::EPSILON * Some(entries.fold(largest, f64::max)).filter(|&x| x > 0.0).unwrap_or(1.0);
    for [pivot, ..] in rows.iter_mut().filter(|row| row[0].size() < least) {
        *pivot = T::of_real(least.copysign(pivot.re()));
    }
}
