//! What each [`Linalg`] op does to one member of its batch. The evaluator and the CPU back end both
//! run this code, so its tests check the equations that define each result.
//!
//! Operands and results are row-major. All working memory comes from a stack that the caller lends.
//! Work for a task that is cancelled ends early and leaves rubbish, so the caller must check.

mod blocks;
mod cholesky;
mod eigen;
mod eigenvectors;
mod field;
mod hessenberg;
mod lu;
mod qr;
mod reflectors;
mod schur;
mod spectral;
#[cfg(test)]
mod tests;
mod triangular;
mod tridiagonal;

use faer::dyn_stack::{MemStack, StackReq};
use num_complex::{Complex32, Complex64};

use super::Linalg;
use crate::pool::Pool;
use crate::tensor::{ElementType, Shape};
use field::Field;

/// No op has more operands than this, nor more results.
pub(crate) const MOST_VALUES: usize = 4;

/// One member of a batch. Each run of bytes is aligned for its type; those left over are empty.
#[derive(Default)]
pub(crate) struct BatchMember<'a> {
    pub operands: [&'a [u8]; MOST_VALUES],
    pub results: [&'a mut [u8]; MOST_VALUES],
    /// The threads that may share a large matrix.
    pub pool: Option<&'a Pool>,
}

impl<'a> BatchMember<'a> {
    #[inline(always)]
    fn operand<T: bytemuck::Pod>(&self, position: usize) -> &'a [T] {
        match self.operands[position] {
            [] => &[],
            bytes => bytemuck::cast_slice(bytes),
        }
    }

    /// Takes a result, to be filled.
    #[inline(always)]
    fn result<T: bytemuck::Pod>(&mut self, position: usize) -> &'a mut [T] {
        match std::mem::take(&mut self.results[position]) {
            [] => &mut [],
            bytes => bytemuck::cast_slice_mut(bytes),
        }
    }
}

/// An op, with the sizes of one member.
#[derive(Clone, Copy)]
struct Problem {
    op: Linalg,
    /// The rows and columns of the first operand that is a matrix.
    m: usize,
    n: usize,
    /// The rows and columns of the last one.
    last: [usize; 2],
}

/// The code for a problem, and the working memory that it needs.
struct Procedure {
    run: fn(&Problem, &mut BatchMember, &mut MemStack),
    workspace: StackReq,
}

/// An op, prepared for operands of given shapes.
pub(crate) struct Solver {
    problem: Problem,
    method: Procedure,
    members: usize,
}

impl Solver {
    /// The shapes must have passed inference.
    pub(crate) fn new(op: Linalg, operands: &[&Shape]) -> Self {
        let rank = operands.iter().map(|shape| shape.rank()).max().expect("there is an operand");
        let mut matrices = operands.iter().filter(|shape| shape.rank() == rank);
        let first = matrices.next().expect("one has the highest rank");
        let last = matrices.next_back().unwrap_or(first);
        let (batch, &[m, n]) = first.dims().split_last_chunk().expect("they are matrices");
        let last = *last.dims().last_chunk().expect("they are matrices");
        let problem = Problem { op, m, n, last };
        let method = match first.element_type() {
            ElementType::F32 => method::<f32>(&problem),
            ElementType::F64 => method::<f64>(&problem),
            ElementType::C64 => method::<Complex32>(&problem),
            _ => method::<Complex64>(&problem),
        };
        Self { problem, method, members: batch.iter().product() }
    }

    /// How many members the batch has.
    pub(crate) fn members(&self) -> usize {
        self.members
    }

    /// The working memory for one member. It may be given at any alignment.
    pub(crate) fn workspace_bytes(&self) -> usize {
        match self.method.workspace {
            StackReq::EMPTY => 0,
            StackReq::OVERFLOW => usize::MAX,
            needed => needed.unaligned_bytes_required(),
        }
    }

    /// Roughly the time for one member on one core.
    pub(crate) fn member_cost_ns(&self) -> usize {
        let Problem { op, m, n, last } = self.problem;
        let elements = m.saturating_mul(n).max(last[0].saturating_mul(last[1]));
        let steps = elements.saturating_mul(m.min(n));
        let (per_element, sixteenths_per_step) = match op {
            Linalg::TridiagonalSolve { .. } => (15, 0),
            Linalg::Cholesky { .. } | Linalg::TriangularSolve { .. } | Linalg::Lu => (2, 1),
            Linalg::Eigh { .. } | Linalg::Svd { .. } => (100, 16),
            Linalg::Eig { .. } | Linalg::Schur => (200, 100),
            _ => (10, 4),
        };
        (elements.saturating_mul(per_element))
            .saturating_add((steps / 16).saturating_mul(sixteenths_per_step))
            .saturating_add(20)
    }

    /// Whether a large member is cut into pieces for the pool that it is given.
    pub(crate) fn has_pieces(&self) -> bool {
        use Linalg::{Cholesky, HouseholderMultiply, HouseholderProduct, Lu, Qr, TriangularSolve};
        matches!(
            self.problem.op,
            Cholesky { .. }
                | TriangularSolve { .. }
                | Lu
                | Qr
                | HouseholderProduct
                | HouseholderMultiply { .. }
        )
    }

    /// Sets every element of the member's results, unless the task is cancelled.
    #[inline]
    pub(crate) fn run(&self, member: &mut BatchMember, workspace: &mut MemStack) {
        (self.method.run)(&self.problem, member, workspace);
    }
}

/// With an empty matrix, the results that are not empty too are orders, identities or copies.
fn empty<T: Field>(problem: &Problem, member: &mut BatchMember, _: &mut MemStack) {
    match problem.op {
        Linalg::PivotedQr => {
            member.result::<i32>(1).iter_mut().zip(1..).for_each(|(to, number)| *to = number);
        }
        Linalg::HouseholderMultiply { .. } => {
            member.result::<T>(0).copy_from_slice(member.operand(2));
        }
        Linalg::Svd { .. } => {
            for (position, size) in [(1, problem.m), (2, problem.n)] {
                for (index, entry) in member.result::<T>(position).iter_mut().enumerate() {
                    *entry = T::of_real(f64::from(index % (size + 1) == 0));
                }
            }
        }
        _ => {}
    }
}

fn method<T: Field>(problem: &Problem) -> Procedure {
    match problem.op {
        _ if problem.m == 0 || problem.n == 0 => {
            Procedure { run: empty::<T>, workspace: StackReq::EMPTY }
        }
        Linalg::Cholesky { .. } => cholesky::method::<T>(problem),
        Linalg::TriangularSolve { .. } => triangular::method::<T>(problem),
        Linalg::Lu => lu::method::<T>(problem),
        Linalg::TridiagonalSolve { .. } => tridiagonal::method::<T>(problem),
        Linalg::Qr => qr::plain_method::<T>(problem),
        Linalg::PivotedQr => qr::pivoted_method::<T>(problem),
        Linalg::HouseholderProduct => qr::product_method::<T>(problem),
        Linalg::HouseholderMultiply { .. } => qr::multiply_method::<T>(problem),
        Linalg::Hessenberg => hessenberg::general_method::<T>(problem),
        Linalg::Tridiagonal { .. } => hessenberg::hermitian_method::<T>(problem),
        Linalg::Schur => schur::method::<T>(problem),
        Linalg::Eig { .. } => eigen::method::<T>(problem),
        Linalg::Eigh { .. } => spectral::eigh_method::<T>(problem),
        Linalg::Svd { .. } => spectral::svd_method::<T>(problem),
    }
}

/// The instance of a function for a size that is known when it is compiled, so that its loops are
/// unrolled. Other sizes, and complex types, get the instance for 0, which reads the size at run time.
macro_rules! unrolled {
    ($function:ident::<$field:ty>, $size:expr) => {
        match $size {
            _ if const { !<$field>::IS_REAL } => $function::<$field, 0>,
            2 => $function::<$field, 2>,
            3 => $function::<$field, 3>,
            4 => $function::<$field, 4>,
            5 => $function::<$field, 5>,
            6 => $function::<$field, 6>,
            7 => $function::<$field, 7>,
            8 => $function::<$field, 8>,
            _ => $function::<$field, 0>,
        }
    };
}

use unrolled;

/// The size that an [`unrolled`] instance works with.
#[inline(always)]
fn fixed_or<const N: usize>(size: usize) -> usize {
    if N == 0 { size } else { N }
}

/// Room for runs of these lengths, all at once.
fn room<T>(lengths: &[usize]) -> StackReq {
    let run = |&length: &usize| StackReq::new_aligned::<T>(length, CACHE_LINE_BYTES);
    lengths.iter().map(run).fold(StackReq::EMPTY, StackReq::and)
}

const CACHE_LINE_BYTES: usize = 64;

/// Takes a run of zeros from the stack, and gives the rest of the stack too.
fn zeros<T: bytemuck::Pod>(stack: &mut MemStack, length: usize) -> (&mut [T], &mut MemStack) {
    let (run, rest) = stack.make_aligned_uninit::<T>(length, CACHE_LINE_BYTES);
    run.fill(std::mem::MaybeUninit::zeroed());
    // SAFETY: every byte has just been set to zero, which is a value of any plain type.
    (unsafe { run.assume_init_mut() }, rest)
}

/// Gives way to more urgent work, and says whether this task has been cancelled.
#[inline]
fn is_cancelled() -> bool {
    crate::pool::checkpoint().is_err()
}

/// Marks a result of a factorisation that failed.
fn fill_nan<T: Field>(result: &mut [T]) {
    result.fill(T::of_parts(f64::NAN, f64::NAN));
}
