//! Triangular solves. Each variant becomes `L X = B` with a lower triangle: `X A = B` is
//! `A' X' = B'`, and an upper triangle is a lower one read backwards.

use faer::dyn_stack::{MemStack, StackReq};
use faer::{Conj, MatMut, MatRef};
use hlostream_ir::{Linalg, Transposition};

use super::blocks::{copy, solve_lower};
use super::field::Field;
use super::problem::{BatchMember, Problem, Procedure, fixed_or, unrolled};

/// Up to this size, and this many multiplications, plain loops are faster than a call of `faer`.
const SMALL: usize = 32;
const SMALL_STEPS: usize = 1024;

/// How to read the operands as `L X = B`.
struct Reading {
    left: bool,
    transposed: bool,
    backwards: bool,
    conjugated: bool,
    unit_diagonal: bool,
    /// How many right-hand sides there are.
    systems: usize,
}

impl Reading {
    #[inline(always)]
    fn of(problem: &Problem) -> Self {
        let Linalg::TriangularSolve { left, lower, unit_diagonal, transposition } = problem.op
        else {
            unreachable!("chosen for a triangular solve")
        };
        let transposed = (transposition != Transposition::None) == left;
        Self {
            left,
            transposed,
            backwards: lower == transposed,
            conjugated: transposition == Transposition::Adjoint,
            unit_diagonal,
            systems: problem.last[usize::from(left)],
        }
    }
}

pub(crate) fn method<T: Field>(problem: &Problem) -> Procedure {
    let n = problem.n;
    let is_small = n <= SMALL && Reading::of(problem).systems.saturating_mul(n * n) <= SMALL_STEPS;
    let run = if is_small { unrolled!(small::<T>, n) } else { large::<T> };
    Procedure { run, workspace: StackReq::EMPTY }
}

fn small<T: Field, const N: usize>(problem: &Problem, member: &mut BatchMember, _: &mut MemStack) {
    let n = fixed_or::<N>(problem.n);
    let reading = Reading::of(problem);
    let a = &member.operand::<T>(0)[..n * n];
    let b = member.operand::<T>(1);
    let solutions = &mut member.result::<T>(0)[..b.len()];
    let ordered = |i: usize| if reading.backwards { n - 1 - i } else { i };
    let entry = |i: usize, j: usize| {
        let position = if reading.transposed { j * n + i } else { i * n + j };
        let entry = a[if reading.backwards { n * n - 1 - position } else { position }];
        if reading.conjugated { entry.conjugate() } else { entry }
    };
    let (step, system_step) = if reading.left { (reading.systems, 1) } else { (1, n) };

    let x = &mut [T::zero(); SMALL][..n];
    for system in 0..reading.systems {
        let position = |i: usize| system * system_step + ordered(i) * step;
        (0..n).for_each(|i| x[i] = b[position(i)]);
        for j in 0..n {
            let known = if reading.unit_diagonal { x[j] } else { x[j].over(entry(j, j)) };
            solutions[position(j)] = known;
            (j + 1..n).for_each(|i| x[i] -= entry(i, j) * known);
        }
    }
}

fn large<T: Field>(problem: &Problem, member: &mut BatchMember, _: &mut MemStack) {
    let reading = Reading::of(problem);
    let solutions = member.result::<T>(0);
    copy(member.operand(1), solutions);
    let mut a = MatRef::from_row_major_slice(member.operand::<T>(0), problem.n, problem.n);
    let mut x = MatMut::from_row_major_slice_mut(solutions, problem.last[0], problem.last[1]);
    if reading.transposed {
        a = a.transpose();
    }
    if !reading.left {
        x = x.transpose_mut();
    }
    if reading.backwards {
        a = a.reverse_rows_and_cols();
        x = x.reverse_rows_mut();
    }
    let conj = if reading.conjugated { Conj::Yes } else { Conj::No };
    solve_lower(member.pool, (a, conj), reading.unit_diagonal, x);
}
