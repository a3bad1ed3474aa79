//! A plan's loop nests and jumps as one piece of generated code.
//!
//! Small nests and the jumps between them form one function. Each large nest is a function of its
//! own, whose blocks the threads share.

use std::ops::Range;
use std::sync::Arc;

use hlostream_compile::kernel::Kernel;
use hlostream_compile::nest::Nest;
use hlostream_compile::plan::{Base, Place, Plan, Step};
use hlostream_compile::verify::{Extents, verify_nest};
use hlostream_ir::error::Result;
use hlostream_pool as pool;
use rustc_hash::FxHashSet;

use super::context::{KernelContext, Routine, split};
use super::epilogue::epilogue_after;
use super::generate::{
    Bases, Scheduled, function_of, function_of_rows, function_of_steps, in_parts,
};
use super::machine::{CodeTarget, EntryPoint, LinkedCode, Linker, Locals, RunParameter};
use crate::target::TARGET;

/// A kernel that takes less than this is not worth sharing among threads.
const MOST_SMALL_NS: usize = 6000;

/// How far one call of the code may go.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pace {
    /// Through jumps and from kernel to kernel.
    Freely,
    Singly,
}

pub(crate) struct Generated {
    executable: LinkedCode,
    /// One for each step.
    parts: Vec<StepCode>,
    /// The plan's arena, and after it the partial totals of long reductions.
    pub arena_bytes: usize,
}

pub(crate) enum StepCode {
    /// A step that has no code, or that is only reached from the code of another.
    Absent,
    /// From here the code goes on to further steps by itself.
    Small(EntryPoint),
    Large(Vec<Large>),
    /// It runs as the [epilogue](super::epilogue) of the step before.
    Epilogue(EntryPoint),
}

pub(crate) struct Large {
    entry: EntryPoint,
    blocks: usize,
    pub cost_ns: usize,
}

/// The verified nest that does a kernel's work, unless only a routine can.
fn nest_of(plan: &Plan, kernel: &Kernel) -> Result<Option<Arc<Nest>>> {
    let nest = match kernel {
        Kernel::Nest(kernel) => return Ok(Some(kernel.nest.clone())),
        Kernel::Copy { from, to } => Nest::of_copy(from, to),
        Kernel::Product(product) => Nest::of_product(product),
        _ => return Ok(None),
    };
    let nest = nest.legalised(&TARGET)?;
    verify_nest(&nest, Extents::of(plan), &TARGET)?;
    Ok(Some(Arc::new(nest)))
}

impl Generated {
    /// Generates the kernels that have no routine. `routine` gives that of a step.
    pub(crate) fn new<'a>(
        plan: &Plan,
        target: CodeTarget,
        pace: Pace,
        routine: impl Fn(usize) -> Option<&'a dyn Routine>,
    ) -> Result<Self> {
        let bases = Bases::of(plan);
        // Each strand of a fork has its partial totals after those of the one before.
        let first_partial = plan.arena_bytes.next_multiple_of(64);
        let mut partials = Place { base: Base::Arena, offset_bytes: first_partial };
        let mut partials_end = first_partial;
        let mut linker = Linker::new(target);
        let mut arena_bytes = plan.arena_bytes;
        let mut parts: Vec<StepCode> = plan.steps.iter().map(|_| StepCode::Absent).collect();
        let mut small: Vec<Option<Scheduled>> = plan.steps.iter().map(|_| None).collect();
        let jumped_to = FxHashSet::from_iter(plan.steps.iter().flat_map(Step::targets).copied());

        for (at, step) in plan.steps.iter().enumerate().filter(|&(at, _)| routine(at).is_none()) {
            pool::check()?;
            match step {
                Step::Fork { .. } => [partials.offset_bytes, partials_end] = [first_partial; 2],
                Step::Join => partials.offset_bytes = partials_end.next_multiple_of(64),
                _ => {}
            }
            let before =
                at.checked_sub(1).filter(|_| pace == Pace::Freely && !jumped_to.contains(&at));
            if let Some(epilogue) =
                before.and_then(|at| epilogue_after(plan, at, routine(at)?, target))
            {
                verify_nest(&epilogue.nest, Extents::of(plan), &TARGET)?;
                parts[at] = StepCode::Epilogue(function_of_rows(&mut linker, bases, &epilogue));
                continue;
            }
            let Step::Kernel(kernel) = step else { continue };
            let Some(nest) = nest_of(plan, kernel)? else { continue };
            let whole = Scheduled::new(nest, target);
            let is_small = whole.cost_ns() <= MOST_SMALL_NS;
            if is_small && pace == Pace::Freely {
                small[at] = Some(whole);
                continue;
            }
            let (nests, partial_bytes) =
                if is_small { (vec![whole], 0) } else { in_parts(whole, partials, target)? };
            if partial_bytes > 0 {
                partials_end = partials_end.max(partials.offset_bytes + partial_bytes);
                arena_bytes = arena_bytes.max(partials_end);
            }
            let add = |scheduled: &Scheduled| {
                verify_nest(&scheduled.nest, Extents::Plan { plan, arena_bytes }, &TARGET)?;
                let blocks = scheduled.block_count();
                let entry = function_of(&mut linker, bases, scheduled);
                Ok(Large { entry, blocks, cost_ns: scheduled.cost_ns() })
            };
            parts[at] = StepCode::Large(nests.iter().map(add).collect::<Result<_>>()?);
        }

        if pace == Pace::Freely {
            for (at, entry) in function_of_steps(&mut linker, bases, plan, &small)? {
                parts[at] = StepCode::Small(entry);
            }
        }
        Ok(Self { executable: linker.finish()?, parts, arena_bytes })
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.executable.size_bytes() + size_of_val(&self.parts[..])
    }

    /// `None` past the last step.
    pub(crate) fn part(&self, step: usize) -> Option<&StepCode> {
        self.parts.get(step)
    }

    pub(crate) fn locals(&self) -> Locals {
        self.executable.locals()
    }

    /// Runs small steps until `budget_ns` is spent or another kind of step comes, and gives that
    /// step.
    ///
    /// # Safety
    /// The entry and the locals must be this code's, and `bases` the table of a frame for which
    /// [`super::context::Routine::run`] would be safe, with an arena of `arena_bytes`.
    #[inline]
    pub(crate) unsafe fn run_small(
        &self,
        entry: EntryPoint,
        bases: &[usize],
        locals: &mut Locals,
        budget_ns: &mut i64,
    ) -> usize {
        locals.set(RunParameter::Budget, *budget_ns);
        // SAFETY: the verifier has kept every access within such a frame.
        let next = unsafe { self.executable.run(entry, bases, locals) };
        *budget_ns = locals.get(RunParameter::Budget);
        next
    }

    /// Runs a routine, and the step after it as its epilogue.
    ///
    /// # Safety
    /// As for [`Self::run_small`], with the routine that the epilogue was made for.
    pub(crate) unsafe fn run_with_epilogue(
        &self,
        routine: &dyn Routine,
        entry: EntryPoint,
        bases: &[usize],
        context: &KernelContext,
    ) -> Result<()> {
        let finish = |rows: Range<usize>, columns: Range<usize>| {
            let mut locals = self.locals();
            locals.set(RunParameter::Start, rows.start as i64);
            locals.set(RunParameter::End, rows.end as i64);
            locals.set(RunParameter::FirstColumn, columns.start as i64);
            locals.set(RunParameter::EndColumn, columns.end as i64);
            // SAFETY: the nest was verified, blocks are disjoint and start at a multiple of its
            // width, and `may_interleave` keeps the fusion from what the routine still uses.
            unsafe { self.executable.run(entry, bases, &mut locals) };
        };
        let in_blocks = routine.in_blocks().expect("only such a routine has an epilogue");
        // SAFETY: the frame is this plan's.
        unsafe { in_blocks.run_then(context, &finish) }
    }

    /// # Safety
    /// As for [`Self::run_small`].
    pub(crate) unsafe fn run_large(&self, large: &Large, bases: &[usize], context: &KernelContext) {
        let run = |blocks: Range<usize>| {
            let mut locals = self.locals();
            locals.set(RunParameter::Start, blocks.start as i64);
            locals.set(RunParameter::End, blocks.end as i64);
            // SAFETY: as in `run_small`; blocks that run at once write different memory.
            unsafe { self.executable.run(large.entry, bases, &mut locals) };
        };
        split(context.pool, large.blocks, large.cost_ns, run);
    }
}
