//! A large product or convolution and the elementwise fusion after it, such as a bias and an
//! activation, as one kernel. The fusion does each block of the result while that is still in the cache.

use std::ops::Range;

use hlostream_compile::kernel::Kernel;
use hlostream_compile::nest::Nest;
use hlostream_compile::plan::{Plan, Step};
use hlostream_compile::verify::may_interleave;
use hlostream_ir::error::Result;

use crate::context::{KernelContext, Routine};
use crate::generate::Scheduled;
use crate::machine::CodeTarget;

/// A smaller result is still in the inner caches when its kernel ends.
const LEAST_ELEMENTS: usize = 16 << 10;

/// Is given the rows and the columns of each part of a result, as soon as that is complete.
pub(crate) type Epilogue<'a> = &'a (dyn Fn(Range<usize>, Range<usize>) + Sync);

/// A routine whose result is a matrix, which it finishes a block at a time.
pub(crate) trait InBlocks {
    /// The columns of the result, and a number of them at whose multiples the blocks start.
    fn columns(&self) -> [usize; 2];

    /// # Safety
    /// As for [`Routine::run`].
    unsafe fn run_then(&self, context: &KernelContext, epilogue: Epilogue) -> Result<()>;
}

/// The step after `at`, ready for [`function_of_rows`](crate::generate::function_of_rows), if it can
/// follow each block of `routine`, which is that of `at`.
pub(crate) fn epilogue_after(
    plan: &Plan,
    at: usize,
    routine: &dyn Routine,
    target: CodeTarget,
) -> Option<Scheduled> {
    let [Step::Kernel(first), Step::Kernel(Kernel::Nest(after)), ..] = &plan.steps[at..] else {
        return None;
    };
    let [columns, width] = routine.in_blocks()?.columns();
    if after.nest.point_count() < LEAST_ELEMENTS || !may_interleave(plan, first, &after.nest) {
        return None;
    }
    Scheduled::by_rows(Nest::clone(&after.nest).in_rows(columns)?, width, target)
}
