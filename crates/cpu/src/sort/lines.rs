//! The lines that a sort orders, and their sharing among threads.

use std::ops::Range;
use std::sync::OnceLock;

use hlostream_compile::plan::PlanSlot;
use hlostream_ir::error::Result;

use super::super::address::Address;
use super::super::context::{KernelContext, Scratch, chunks, split, with_word};
use super::super::reference::Reference;

/// A walk over a line looks for a cancellation after so many elements.
pub(super) const UNCHECKED_ELEMENTS: usize = 1 << 15;

/// The operands are `outer × length × inner`, and the results `outer × kept × inner`.
pub(super) struct SortLines {
    /// Each operand with its result.
    pub moved: Vec<[PlanSlot; 2]>,
    pub outer: usize,
    pub length: usize,
    pub inner: usize,
    pub kept: usize,
}

impl SortLines {
    pub(super) fn new(Reference { operands, results, .. }: &Reference, axis: usize) -> Self {
        let dims = operands[0].shape.dims();
        let pairs = operands.iter().zip(results);
        Self {
            moved: pairs.map(|(from, to)| [from.clone(), to.clone()]).collect(),
            outer: dims[..axis].iter().product(),
            length: dims[axis],
            inner: dims[axis + 1..].iter().product(),
            kept: results[0].shape.dims()[axis],
        }
    }

    pub(super) fn count(&self) -> usize {
        self.outer * self.inner
    }

    /// The position of a line's first element, in a tensor whose lines have `length` elements.
    pub(super) fn first(&self, line: usize, length: usize) -> usize {
        line / self.inner * length * self.inner + line % self.inner
    }

    /// Fills a line of each result. `source` gives the position in the operand of each element.
    ///
    /// # Safety
    /// As for [`Routine::run`]; the positions must be the operands', and no other thread may have
    /// this line.
    pub(super) unsafe fn fill(
        &self,
        context: &KernelContext,
        line: usize,
        source: impl Fn(usize) -> usize,
    ) -> Result<()> {
        let first = self.first(line, self.kept);
        for [from, to] in &self.moved {
            with_word!(from.shape.element_type().size_bytes(), T => {
                let from = context.address(from.place).get::<T>();
                let to = context.address(to.place).get::<T>();
                // SAFETY: both positions lie within their slots.
                checked(0..self.kept, |at| unsafe {
                    to.add(first + at * self.inner).write(from.add(source(at)).read());
                })?;
            });
        }
        Ok(())
    }
}

/// Calls `work` for each index, and fails soon after the execution is cancelled.
#[inline]
pub(super) fn checked(indices: Range<usize>, mut work: impl FnMut(usize)) -> Result<()> {
    for some in chunks(indices.clone(), UNCHECKED_ELEMENTS) {
        if some.start > indices.start {
            hlostream_pool::checkpoint()?;
        }
        some.for_each(&mut work);
    }
    Ok(())
}

/// Shares `count` jobs among the threads, each of which has `scratch_bytes` to work in.
pub(super) fn share_jobs(
    context: &KernelContext,
    [count, cost_ns, scratch_bytes]: [usize; 3],
    job: impl Fn(usize, Address) -> Result<()> + Sync,
) -> Result<()> {
    let failure = OnceLock::new();
    split(context.pool, count, cost_ns, |mut some| {
        let outcome = Scratch::try_new(scratch_bytes)
            .and_then(|mut scratch| some.try_for_each(|at| job(at, scratch.address())));
        if let Err(error) = outcome {
            _ = failure.set(error);
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}
