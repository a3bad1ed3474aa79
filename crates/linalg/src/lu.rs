//! LU with row swaps. Like LAPACK's, and unlike `faer`'s, it goes on past a zero pivot, so that a
//! singular matrix's determinant is 0.

use std::ops::Range;

use faer::MatMut;
use faer::dyn_stack::{MemStack, StackReq};
use faer::reborrow::{Reborrow, ReborrowMut};
use hlostream_pool::Pool;

use super::blocks::{add_product, copy, plain, solve_lower};
use super::field::{Field, add_scaled, with_vectors};
use super::problem::{
    BatchMember, Problem, Procedure, fixed_or, is_cancelled, room, unrolled, zeros,
};

/// Up to this size, plain loops are faster than calls of `faer`.
const SMALL: usize = 20;
/// How many columns of a large matrix are eliminated by plain loops.
const PANEL: usize = 8;

pub(crate) fn method<T: Field>(&Problem { m, n, .. }: &Problem) -> Procedure {
    if m.max(n) <= SMALL {
        let square_size = if m == n { n } else { 0 };
        return Procedure { run: unrolled!(small::<T>, square_size), workspace: StackReq::EMPTY };
    }
    Procedure { run: large::<T>, workspace: room::<T>(&[m.saturating_mul(PANEL.min(n))]) }
}

fn small<T: Field, const N: usize>(problem: &Problem, member: &mut BatchMember, _: &mut MemStack) {
    let m = fixed_or::<N>(problem.m);
    let n = fixed_or::<N>(problem.n);
    let a = &mut member.result::<T>(0)[..m * n];
    let pivots = &mut member.result::<i32>(1)[..m.min(n)];
    a.copy_from_slice(&member.operand(0)[..m * n]);

    for k in 0..m.min(n) {
        let best = k + largest((k..m).map(|row| a[row * n + k]));
        pivots[k] = best as i32 + 1;
        // Swapping a row with itself costs less than a branch that cannot be predicted.
        (0..n).for_each(|column| a.swap(k * n + column, best * n + column));
        let pivot = a[k * n + k];
        if pivot.is_zero() {
            continue;
        }
        let (above, below) = a.split_at_mut((k + 1) * n);
        for row in below.chunks_exact_mut(n) {
            let ratio = row[k].over(pivot);
            row[k] = ratio;
            for (entry, &term) in row[k + 1..].iter_mut().zip(&above[k * n + k + 1..]) {
                *entry -= ratio * term;
            }
        }
    }
}

/// The position of the first of the largest.
#[inline(always)]
fn largest<T: Field>(values: impl Iterator<Item = T>) -> usize {
    let mut best = 0;
    let mut best_size = -1.0;
    for (position, value) in values.enumerate() {
        if value.size() > best_size {
            best = position;
            best_size = value.size();
        }
    }
    best
}

fn large<T: Field>(
    &Problem { m, n, .. }: &Problem,
    member: &mut BatchMember,
    stack: &mut MemStack,
) {
    let a = member.result::<T>(0);
    copy(member.operand(0), a);
    let (panel, _) = zeros(stack, m * PANEL.min(n));
    let mut elimination =
        Elimination { a, m, n, pivots: member.result(1), panel, pool: member.pool };
    elimination.factorise(0..m.min(n));
    elimination.update(0..m.min(n), n);
}

struct Elimination<'a, T> {
    a: &'a mut [T],
    m: usize,
    n: usize,
    pivots: &'a mut [i32],
    /// Room for a few columns, each contiguous.
    panel: &'a mut [T],
    pool: Option<&'a Pool>,
}

impl<T: Field> Elimination<'_, T> {
    /// Factorises some columns, swapping whole rows.
    fn factorise(&mut self, columns: Range<usize>) {
        if is_cancelled() {
            return;
        }
        if columns.len() <= PANEL {
            return with_vectors!(self.factorise_panel(columns));
        }
        let middle = columns.start + (columns.len() / 2).next_multiple_of(PANEL);
        self.factorise(columns.start..middle);
        self.update(columns.start..middle, columns.end);
        self.factorise(middle..columns.end);
    }

    #[inline(always)]
    fn factorise_panel(&mut self, columns: Range<usize>) {
        let n = self.n;
        let height = self.m - columns.start;
        let rows = &mut self.a[columns.start * n..];
        let panel = &mut self.panel[..height * columns.len()];
        for (i, row) in rows.chunks_exact(n).enumerate() {
            (0..).zip(&row[columns.clone()]).for_each(|(j, &entry)| panel[j * height + i] = entry);
        }

        for k in 0..columns.len() {
            let best = k + largest(panel[k * height..][k..height].iter().copied());
            self.pivots[columns.start + k] = (columns.start + best + 1) as i32;
            if best != k {
                panel.chunks_exact_mut(height).for_each(|column| column.swap(k, best));
                let (above, below) = rows.split_at_mut(best * n);
                above[k * n..][..n].swap_with_slice(&mut below[..n]);
            }
            let (column, later) = panel[k * height..].split_at_mut(height);
            let pivot = column[k];
            if pivot.is_zero() {
                continue;
            }
            let ratios = &mut column[k + 1..];
            ratios.iter_mut().for_each(|entry| *entry = entry.over(pivot));
            for column in later.chunks_exact_mut(height) {
                let factor = -column[k];
                add_scaled(&mut column[k + 1..], factor, ratios);
            }
        }

        for (i, row) in rows.chunks_exact_mut(n).enumerate() {
            let entries = (0..).zip(&mut row[columns.clone()]);
            entries.for_each(|(j, entry)| *entry = panel[j * height + i]);
        }
    }

    /// Applies factorised columns to those that follow them, up to `end`.
    fn update(&mut self, done: Range<usize>, end: usize) {
        let a = MatMut::from_row_major_slice_mut(self.a, self.m, self.n);
        let (triangle, mut right, below, rest) =
            a.get_mut(done.start.., done.start..end).split_at_mut(done.len(), done.len());
        solve_lower(self.pool, plain(triangle.rb()), true, right.rb_mut());
        add_product(self.pool, rest, -1.0, plain(below.rb()), plain(right.rb()));
    }
}
