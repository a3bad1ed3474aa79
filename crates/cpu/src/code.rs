//! A plan's kernels prepared for this processor, and one execution of them.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::task::{self, Poll};

use hlostream_backend::{Code, Frame, Run, RunCosts};
use hlostream_compile::plan::{Place, Plan, Step, forks};
use hlostream_ir::error::{Result, ensure, err};
use hlostream_pool::{self as pool, Cost, Meter, Pool, Task};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::batch::{BatchTicket, Batcher, GroupKey, GroupMember};
use super::choice::routine_for;
use super::context::{KernelContext, Routine};
use super::generate::Bases;
use super::generated::{Generated, Pace, StepCode};
use super::isa::Level;
use super::machine::CodeTarget;
use super::matrix::MatrixView;
use super::pages;
use super::product::Shareable;
use super::scratch::Workspace;
use super::strands::StrandPositions;
use crate::config::CpuConfig;

/// Small kernels and jumps run back to back for about this long before the scheduler gets a say.
const STRETCH_NS: i64 = 50_000;

pub(crate) struct CpuCode {
    plan: Arc<Plan>,
    target: CodeTarget,
    pool: Pool,
    /// For each step, its routine if it has one.
    routines: Vec<Option<Prepared>>,
    /// The other kernels, and the jumps.
    generated: Generated,
    /// The same kernels one by one, made when an execution first asks for that.
    generated_singly: OnceLock<Generated>,
    /// Present if the program has products that executions can share.
    batcher: Option<Batcher<Share>>,
    /// The strands of each fork, by its step.
    forks: FxHashMap<usize, Vec<Range<usize>>>,
    /// The most that the routines ask for at once.
    routine_bytes: usize,
}

/// One execution's part in a shared product.
struct Share {
    step: usize,
    /// Its rows, the weights, and its result.
    matrices: [MatrixView; 3],
    /// Keeps the matrices valid even if the execution is dropped while its group runs.
    _frame: Arc<Frame>,
}

struct Prepared {
    routine: Box<dyn Routine>,
    cost_ns: i64,
    shareable: Option<Shareable>,
}

fn routine_at(routines: &[Option<Prepared>], step: usize) -> Option<&dyn Routine> {
    routines[step].as_ref().map(|prepared| &*prepared.routine)
}

impl CpuCode {
    pub(crate) fn new(
        plan: &Arc<Plan>,
        level: Level,
        config: &CpuConfig,
        pool: &Pool,
    ) -> Result<Self> {
        let target = CodeTarget::new(level, config.machine_code);
        let prepare = |step: &Step| {
            let Step::Kernel(kernel) = step else { return Ok(None) };
            let Some(routine) = routine_for(kernel, target, config)? else { return Ok(None) };
            let shareable = Shareable::new(kernel, level).filter(|_| config.batch_products);
            let cost_ns = kernel.cost_ns().min(STRETCH_NS as u64 + 1) as i64;
            Ok(Some(Prepared { routine, cost_ns, shareable }))
        };
        let routines = plan.steps.iter().map(prepare).collect::<Result<Vec<_>>>()?;
        let generated = Generated::new(plan, target, Pace::Freely, |at| routine_at(&routines, at))?;
        let shareable = routines.iter().flatten().filter(|each| each.shareable.is_some()).count();
        let forks =
            FxHashMap::from_iter(forks(&plan.steps).map(|strands| (strands[0].start - 1, strands)));
        let most_bytes = |steps: Range<usize>| {
            let prepared = routines[steps].iter().flatten();
            prepared.map(|each| each.routine.scratch_bytes(pool.threads())).max().unwrap_or(0)
        };
        let of_forks = forks
            .values()
            .map(|strands| strands.iter().cloned().map(most_bytes).fold(0, usize::saturating_add));
        let most_bytes = of_forks.fold(most_bytes(0..routines.len()), usize::max);
        Ok(Self {
            plan: Arc::clone(plan),
            target,
            pool: pool.clone(),
            routines,
            generated,
            generated_singly: OnceLock::new(),
            batcher: (shareable > 0).then(|| Batcher::new(shareable)),
            forks,
            routine_bytes: Workspace::size_bytes(most_bytes),
        })
    }

    fn generated_singly(&self) -> Result<&Generated> {
        if let Some(generated) = self.generated_singly.get() {
            return Ok(generated);
        }
        let routine = |at: usize| routine_at(&self.routines, at);
        let generated = Generated::new(&self.plan, self.target, Pace::Singly, routine)?;
        ensure!(
            generated.arena_bytes == self.generated.arena_bytes,
            Internal,
            "the kernels need other memory when they run one by one"
        );
        Ok(self.generated_singly.get_or_init(|| generated))
    }

    /// Runs the kernel at `step` alone, unless it is a small one among others.
    ///
    /// # Safety
    /// As for [`Routine::run`]; the arena must have the scratch space too, and `bases` be the
    /// frame's table.
    unsafe fn run_one(
        &self,
        generated: &Generated,
        step: usize,
        bases: &[usize],
        context: &KernelContext,
    ) -> Result<()> {
        // SAFETY: the routine and the nests were made for this step of the plan that the frame
        // fits.
        unsafe {
            match (&self.routines[step], generated.part(step)) {
                (Some(prepared), _) => prepared.routine.run(context),
                (_, Some(StepCode::Large(nests))) => {
                    nests.iter().for_each(|nest| generated.run_large(nest, bases, context));
                    Ok(())
                }
                _ => Err(err!(Internal, "step {step} has no code of its own")),
            }
        }
    }

    /// Runs the kernel at `first`, and whatever small steps follow; gives the step to go on with.
    ///
    /// # Safety
    /// As for [`Self::run_one`].
    unsafe fn run_from(
        &self,
        first: usize,
        bases: &[usize],
        context: &KernelContext,
    ) -> Result<usize> {
        let generated = &self.generated;
        let mut locals = None;
        let mut budget_ns = STRETCH_NS;
        let mut step = first;
        let mut is_first = true;

        while let Some(part) = generated.part(step).filter(|_| budget_ns >= 0) {
            let cost_ns = match (&self.routines[step], part) {
                (_, &StepCode::Small(entry)) => {
                    let locals = locals.get_or_insert_with(|| generated.locals());
                    // SAFETY: the entry and the locals are `generated`'s own, and `bases` is the
                    // frame's table.
                    let run =
                        || unsafe { generated.run_small(entry, bases, locals, &mut budget_ns) };
                    step = pool::charged_to(None, run);
                    is_first = false;
                    continue;
                }
                (Some(prepared), _) => prepared.cost_ns,
                (_, StepCode::Large(nests)) => {
                    let cost_ns =
                        nests.iter().map(|nest| nest.cost_ns).fold(0, usize::saturating_add);
                    cost_ns.min(STRETCH_NS as usize + 1) as i64
                }
                (_, StepCode::Absent | StepCode::Epilogue(_)) => i64::MAX,
            };
            if !is_first && cost_ns > budget_ns {
                break;
            }
            if let Some(routine) = routine_at(&self.routines, step)
                && let Some(&StepCode::Epilogue(entry)) = generated.part(step + 1)
            {
                // SAFETY: both steps are of the frame's plan, and nothing runs between them.
                let run = || unsafe { generated.run_with_epilogue(routine, entry, bases, context) };
                pool::charged_to(Some(step), run)?;
                step += 2;
            } else {
                // SAFETY: the step is one of the frame's plan, and the one before it has ended.
                let run = || unsafe { self.run_one(generated, step, bases, context) };
                pool::charged_to(Some(step), run)?;
                step += 1;
            }
            budget_ns -= cost_ns;
            is_first = false;
        }
        Ok(step)
    }

    /// Whether a step is in the one function of the small kernels and the jumps.
    fn is_small(&self, step: usize) -> bool {
        let is_large =
            matches!(self.generated.part(step), Some(StepCode::Large(_) | StepCode::Epilogue(_)));
        match &self.plan.steps[step] {
            Step::Kernel(_) => !is_large && self.routines[step].is_none(),
            other => !other.targets().is_empty(),
        }
    }

    fn shareable(&self, step: usize) -> Option<&Shareable> {
        self.routines[step].as_ref()?.shareable.as_ref()
    }
}

impl Code for CpuCode {
    fn size_bytes(&self) -> usize {
        let routines = self.routines.iter().flatten().map(|each| size_of_val(&*each.routine));
        routines.sum::<usize>() + self.generated.size_bytes() + size_of_val(&self.plan.steps[..])
    }

    fn scratch_bytes(&self) -> usize {
        let partial_bytes = self.generated.arena_bytes - self.plan.arena_bytes;
        partial_bytes.saturating_add(self.routine_bytes)
    }

    fn start(self: Arc<Self>, _ordinal: usize, frame: Frame) -> Result<Box<dyn Run>> {
        let arena_bytes = self.generated.arena_bytes;
        let fits = frame.fits(&self.plan) && frame.arena.size_bytes() >= arena_bytes;
        ensure!(fits, Internal, "an execution's memory does not fit its plan");
        let ticket = self.batcher.as_ref().map(Batcher::enter);
        Ok(Box::new(CpuRun {
            workspace: Workspace::new(&frame.arena, arena_bytes),
            bases: Bases::of(&self.plan).table(&frame).collect(),
            code: self,
            frame: Arc::new(frame),
            ticket,
            strands: StrandPositions::default(),
            has_begun: false,
            singly: false,
            meter: None,
            batched: 0,
        }))
    }
}

struct CpuRun {
    code: Arc<CpuCode>,
    frame: Arc<Frame>,
    /// The frame's addresses, as generated code takes them.
    bases: SmallVec<[usize; 8]>,
    workspace: Arc<Workspace>,
    ticket: Option<BatchTicket<Share>>,
    strands: StrandPositions,
    has_begun: bool,
    singly: bool,
    meter: Option<Box<Meter>>,
    batched: u64,
}

impl CpuRun {
    fn context(&self) -> KernelContext<'_> {
        KernelContext { frame: &self.frame, pool: &self.code.pool }
    }

    fn check(&self, place: Place, bytes: usize) -> Result<()> {
        let fits = place.offset_bytes + bytes <= self.frame.allocation(place.base).size_bytes();
        ensure!(fits, Internal, "{bytes} bytes at {place} are out of bounds");
        Ok(())
    }
}

impl Run for CpuRun {
    fn poll_kernel(&mut self, cx: &mut task::Context<'_>, step: usize) -> Poll<Result<usize>> {
        let code = &*self.code;
        let frame = &self.frame;
        let bases = &self.bases[..];
        let context = KernelContext { frame, pool: &code.pool };
        if !std::mem::replace(&mut self.has_begun, true) {
            // SAFETY: the frame is this execution's, which does nothing else meanwhile.
            unsafe { pages::touch_new(&code.pool, &code.plan, frame) };
        }
        // SAFETY: `start` checked the frame against the plan, and `self` is borrowed mutably. While
        // another thread does this execution's product, the execution does nothing else.
        pool::with_workspace(&self.workspace, || unsafe {
            if matches!(code.plan.steps[step], Step::Fork { .. } | Step::Join) {
                let is_at_once = !self.singly && code.pool.threads() > 1;
                let Some(strands) = code.forks.get(&step).filter(|_| is_at_once) else {
                    return Poll::Ready(Ok(self.strands.next_in_turn(step)));
                };
                // The strands do their own products. The verifier has kept them apart.
                self.ticket.iter_mut().for_each(BatchTicket::park);
                let run_from = |step| code.run_from(step, bases, &context);
                let mut run = || self.strands.run_at_once(&code.pool, strands, &run_from);
                return Poll::Ready(match &self.meter {
                    Some(meter) => meter.watch(run),
                    None => run(),
                });
            }
            if self.singly {
                let outcome = code.run_one(code.generated_singly()?, step, bases, &context);
                return Poll::Ready(outcome.map(|()| step + 1));
            }
            if let Some(meter) = &self.meter {
                return Poll::Ready(meter.watch(|| code.run_from(step, bases, &context)));
            }
            let Some(ticket) = self.ticket.as_mut().and_then(BatchTicket::in_company) else {
                return Poll::Ready(code.run_from(step, bases, &context));
            };
            let Some(product) = code.shareable(step) else {
                return Poll::Ready(ticket.travel(|| code.run_from(step, bases, &context)));
            };
            let multiply = |task: &Arc<dyn Task>, members: &[GroupMember<Share>]| {
                self.batched += if members.len() > 1 { members.len() as u64 } else { 0 };
                // The group that is due may be at another step than this execution.
                let due = members.first().and_then(|member| code.shareable(member.work.step));
                let due = due.ok_or_else(|| err!(Internal, "a group has no product to share"))?;
                let matrices = members.iter().map(|member| member.work.matrices);
                pool::on_behalf_of(task, || due.multiply_together(&code.pool, matrices))
            };
            let matrices = product.matrices(&context);
            let key =
                GroupKey { step, weights_address: matrices[1].grid.address.get::<u8>().addr() };
            let share = || Share { step, matrices, _frame: frame.clone() };
            ticket.poll_product(cx.waker(), key, share, multiply).map_ok(|()| step + 1)
        })
    }

    fn poll_idle(&mut self, _: &mut task::Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn park(&mut self) {
        self.ticket.iter_mut().for_each(BatchTicket::park);
    }

    fn batched_products(&self) -> u64 {
        self.batched
    }

    fn step_singly(&mut self) {
        // Made now, so that it is not timed as a step. A failure comes up again at the first one.
        _ = self.code.generated_singly();
        self.singly = true;
        self.ticket = None;
    }

    fn count_costs(&mut self) {
        self.meter = Some(Box::default());
        self.ticket = None;
    }

    fn take_costs(&mut self) -> Option<RunCosts> {
        let meter = self.meter.take()?;
        let steps = 0..self.code.plan.steps.len();
        let by_step = steps.map(|step| (!self.code.is_small(step)).then(Cost::default)).collect();
        let mut costs = RunCosts { by_step, of_small_steps: Cost::default() };
        for (step, cost) in meter.take_costs() {
            match step {
                Some(step) => costs.by_step[step] = Some(cost),
                None => costs.of_small_steps = cost,
            }
        }
        Some(costs)
    }

    fn frame(&self) -> &Frame {
        &self.frame
    }

    fn read(&mut self, place: Place, into: &mut [u8]) -> Result<()> {
        self.check(place, into.len())?;
        let start = self.context().address(place).get();
        // SAFETY: the bytes are within the allocation, which no kernel is writing.
        super::context::copy_bytes(unsafe { std::slice::from_raw_parts(start, into.len()) }, into)
    }

    fn write(&mut self, place: Place, from: &[u8]) -> Result<()> {
        self.check(place, from.len())?;
        // SAFETY: the bytes are within the allocation, which no kernel is using.
        unsafe { self.context().store(place, from) }
    }
}
