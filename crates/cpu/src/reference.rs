//! Ops that have no tuned kernel, run by the reference evaluator.

use std::slice::from_raw_parts_mut;

use hlostream_compile::plan::PlanSlot;
use hlostream_ir::error::Result;
use hlostream_ir::{Op, eval};

use super::context::{KernelContext, Routine, Scratch};

#[derive(Clone)]
pub(crate) struct Reference {
    pub op: Op,
    pub operands: Vec<PlanSlot>,
    pub results: Vec<PlanSlot>,
}

impl Routine for Reference {
    unsafe fn run(&self, context: &KernelContext) -> Result<()> {
        // A result may share its memory with an operand, so it is made in scratch space.
        let space = |slot: &PlanSlot| Scratch::try_new(slot.shape.size_bytes());
        let mut spaces = self.results.iter().map(space).collect::<Result<Vec<_>>>()?;
        let mut results = Vec::new();
        for (slot, space) in self.results.iter().zip(&mut spaces) {
            // SAFETY: the space has this many bytes, and outlives `results`.
            let bytes =
                unsafe { from_raw_parts_mut(space.address().get(), slot.shape.size_bytes()) };
            results.push((&slot.shape, bytes));
        }

        // SAFETY: nothing writes the frame until the evaluator has returned.
        let read = |slot| unsafe { context.bytes(slot) };
        let operands = Vec::from_iter(self.operands.iter().map(|slot| (&slot.shape, read(slot))));
        eval::apply_into(&self.op, &operands, &mut results)?;

        for (slot, (_, bytes)) in self.results.iter().zip(results) {
            // SAFETY: the plan gives this kernel its results to write.
            unsafe { context.store(slot.place, bytes)? };
        }
        Ok(())
    }

    fn scratch_bytes(&self, _threads: usize) -> usize {
        let counted = |slot: &PlanSlot| Scratch::counted_bytes(slot.shape.size_bytes());
        self.results.iter().map(counted).fold(0, usize::saturating_add)
    }
}
