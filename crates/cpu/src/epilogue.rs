//! A large product or convolution and the elementwise fusion after it, such as a bias and an
//! activation, as one kernel. The fusion does each block of the result while that is still in the cache.

use std::ops::Range;

use hlostream_compile::kernel::Kernel;
use hlostream_compile::nest::Nest;
use hlostream_compile::plan::{Plan, Step};
use hlostream_compile::verify::{Extents, may_interleave, verify_nest};
use hlostream_ir::error::Result;

use crate::context::{KernelContext, Routine};
use crate::generate::{Bases, Scheduled, function_of_rows};
use crate::machine::{CodeTarget, EntryPoint, LinkedCode, Linker, RunParameter};
use crate::target::TARGET;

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

/// The code of a fusion, for any block of the result before it.
pub(crate) struct EpilogueCode {
    executable: LinkedCode,
    entry: EntryPoint,
}

impl EpilogueCode {
    /// For the step after `at`, if the two are such a pair. `routine` is that of `at`.
    pub(crate) fn new(
        plan: &Plan,
        at: usize,
        routine: &dyn Routine,
        target: CodeTarget,
    ) -> Result<Option<Self>> {
        let [Step::Kernel(first), Step::Kernel(Kernel::Nest(after)), ..] = &plan.steps[at..] else {
            return Ok(None);
        };
        let Some([columns, width]) = routine.in_blocks().map(InBlocks::columns) else {
            return Ok(None);
        };
        if after.nest.point_count() < LEAST_ELEMENTS || !may_interleave(plan, first, &after.nest) {
            return Ok(None);
        }
        let by_rows = |nest| Scheduled::by_rows(nest, width, target);
        let Some(scheduled) = Nest::clone(&after.nest).in_rows(columns).and_then(by_rows) else {
            return Ok(None);
        };
        verify_nest(&scheduled.nest, Extents::of(plan), &TARGET)?;
        let mut linker = Linker::new(target);
        let entry = function_of_rows(&mut linker, Bases::of(plan), &scheduled);
        Ok(Some(Self { executable: linker.finish()?, entry }))
    }

    pub(crate) fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.executable.size_bytes()
    }

    /// Runs both steps.
    ///
    /// # Safety
    /// As for [`Routine::run`], with the routine that it was made for. `bases` must be the frame's
    /// table.
    pub(crate) unsafe fn run_with(
        &self,
        routine: &dyn Routine,
        bases: &[usize],
        context: &KernelContext,
    ) -> Result<()> {
        let finish = |rows: Range<usize>, columns: Range<usize>| {
            let mut locals = self.executable.locals();
            locals.set(RunParameter::Start, rows.start as i64);
            locals.set(RunParameter::End, rows.end as i64);
            locals.set(RunParameter::FirstColumn, columns.start as i64);
            locals.set(RunParameter::EndColumn, columns.end as i64);
            // SAFETY: the nest was verified, blocks are disjoint and start at a multiple of its width, and
            // `may_interleave` keeps the fusion from what the routine still uses.
            unsafe { self.executable.run(self.entry, bases, &mut locals) };
        };
        let in_blocks = routine.in_blocks().expect("it was made for such a routine");
        // SAFETY: the frame is this plan's.
        unsafe { in_blocks.run_then(context, &finish) }
    }
}
