//! Factorisations and solves, on the frame's own memory. Threads share the members of a batch, or
//! the products within one large matrix.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::OnceLock;

use hlostream_compile::plan::{Place, PlanSlot};
use hlostream_ir::Op;
use hlostream_ir::error::Result;
use hlostream_linalg::{BatchMember, MemStack, Solver};
use hlostream_pool::Pool;

use super::context::{KernelContext, Routine, Scratch, split};

/// A member that takes longer than this is cut into pieces itself, so that it can be interrupted.
const LONG_MEMBER_NS: usize = 10_000_000;

/// The routine for an [`Op::Linalg`], whose slots may be empty.
pub(crate) fn prepare(
    op: &Op,
    operands: &[PlanSlot],
    results: &[PlanSlot],
) -> Option<Box<dyn Routine>> {
    let &Op::Linalg(op) = op else { return None };
    let solver = Solver::new(op, &Vec::from_iter(operands.iter().map(|slot| &slot.shape)));
    let has_results = results.iter().any(|slot| slot.shape.element_count() > 0);
    let batched = |slot: &PlanSlot| Batched {
        place: slot.place,
        member_bytes: slot.shape.size_bytes() / solver.members().max(1),
    };
    Some(Box::new(Solving {
        members: if has_results { solver.members() } else { 0 },
        member_cost_ns: solver.member_cost_ns(),
        workspace_bytes: solver.workspace_bytes(),
        operands: operands.iter().map(batched).collect(),
        results: results.iter().map(batched).collect(),
        solver,
    }))
}

/// An operand or a result, whose members lie one after another.
struct Batched {
    place: Place,
    member_bytes: usize,
}

struct Solving {
    solver: Solver,
    members: usize,
    member_cost_ns: usize,
    workspace_bytes: usize,
    operands: Vec<Batched>,
    results: Vec<Batched>,
}

impl Solving {
    /// Whether the threads work on one member together, rather than each on its own.
    fn is_one_at_a_time(&self) -> bool {
        self.members == 1 || self.member_cost_ns > LONG_MEMBER_NS && self.solver.has_pieces()
    }

    /// # Safety
    /// As for [`Routine::run`], and no other thread may be working on these members.
    #[inline]
    unsafe fn solve(
        &self,
        context: &KernelContext,
        members: Range<usize>,
        pool: Option<&Pool>,
    ) -> Result<()> {
        let bytes = self.workspace_bytes;
        let mut scratch = (bytes > 0).then(|| Scratch::try_new(bytes)).transpose()?;
        let workspace: &mut [MaybeUninit<u8>] = match &mut scratch {
            // SAFETY: the scratch space has this many bytes, and outlives the loop.
            Some(scratch) => unsafe { from_raw_parts_mut(scratch.address().get(), bytes) },
            None => &mut [],
        };
        for index in members {
            let start = |value: &Batched| {
                context.address(value.place).at(index as isize, value.member_bytes).get::<u8>()
            };
            let mut member = BatchMember { pool, ..BatchMember::default() };
            for (bytes, operand) in member.operands.iter_mut().zip(&self.operands) {
                if operand.member_bytes > 0 {
                    // SAFETY: the member lies within its slot, which this kernel does not write.
                    *bytes = unsafe { from_raw_parts(start(operand), operand.member_bytes) };
                }
            }
            for (bytes, result) in member.results.iter_mut().zip(&self.results) {
                if result.member_bytes > 0 {
                    // SAFETY: the member lies within its slot, which overlaps no other, and only
                    // this thread has it.
                    *bytes = unsafe { from_raw_parts_mut(start(result), result.member_bytes) };
                }
            }
            self.solver.run(&mut member, MemStack::new(workspace));
        }
        Ok(())
    }
}

impl Routine for Solving {
    unsafe fn run(&self, context: &KernelContext) -> Result<()> {
        if self.members == 0 {
            return Ok(());
        }
        if self.is_one_at_a_time() {
            // SAFETY: the frame is this kernel's, and this thread takes every member.
            return unsafe { self.solve(context, 0..self.members, Some(context.pool)) };
        }
        let failure = OnceLock::new();
        let cost_ns = self.members.saturating_mul(self.member_cost_ns);
        split(context.pool, self.members, cost_ns, |members| {
            // SAFETY: the frame is this kernel's, and the ranges are disjoint.
            if let Err(error) = unsafe { self.solve(context, members, None) } {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    fn scratch_bytes(&self, threads: usize) -> usize {
        let at_once = if self.is_one_at_a_time() { 1 } else { threads.min(self.members) };
        Scratch::counted_bytes(self.workspace_bytes).saturating_mul(at_once)
    }
}
