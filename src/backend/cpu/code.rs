//! A plan's kernels prepared for this processor, and one execution of them.

use std::sync::Arc;
use std::task::{self, Poll};

use super::batch::{Batcher, Key, Member, Ticket};
use super::context::{Context, Routine};
use super::convolution::Convolving;
use super::copy::Copying;
use super::fusion::Fused;
use super::indexing::Gathering;
use super::isa::Level;
use super::product::{Matrix, Products, Shareable, multiply_together};
use super::reference::Reference;
use super::scan::Scanning;
use super::scatter::Scattering;
use super::scratch::Workspace;
use super::sort::Sorting;
use crate::backend::{Code, Frame, Run};
use crate::compile::kernel::Kernel;
use crate::compile::plan::{Place, Plan, Step};
use crate::config::CpuConfig;
use crate::error::{Result, ensure};
use crate::pool::{self, Pool, Task};

/// Small kernels and jumps run back to back for about this long before the scheduler gets a say.
const STRETCH_NS: u64 = 50_000;

pub(super) struct CpuCode {
    plan: Arc<Plan>,
    level: Level,
    pool: Pool,
    /// One for each step.
    steps: Vec<Prepared>,
    /// Present if the program has products that executions can share.
    batcher: Option<Batcher<Share>>,
    /// The most that any kernel asks for.
    scratch_bytes: usize,
}

/// One execution's part in a shared product.
struct Share {
    /// Its rows, the weights, and its result.
    matrices: [Matrix; 3],
    /// Keeps the matrices valid even if the execution is dropped while its group runs.
    _frame: Arc<Frame>,
}

#[derive(Default)]
struct Prepared {
    routine: Option<Box<dyn Routine>>,
    cost_ns: u64,
    shareable: Option<Box<Shareable>>,
}

impl CpuCode {
    pub(super) fn new(plan: &Arc<Plan>, level: Level, config: &CpuConfig, pool: &Pool) -> Self {
        let prepared = |step: &Step| match step {
            Step::Kernel(kernel) => Prepared {
                routine: Some(prepare(kernel, level, config)),
                cost_ns: kernel.cost_ns(),
                shareable: Shareable::new(kernel, level)
                    .filter(|_| config.batch_products)
                    .map(Box::new),
            },
            _ => Prepared { cost_ns: 5, ..Prepared::default() },
        };
        let steps: Vec<Prepared> = plan.steps.iter().map(prepared).collect();
        let shareable = steps.iter().filter(|step| step.shareable.is_some()).count();
        let batcher = (shareable > 0).then(|| Batcher::new(shareable));
        let routines = steps.iter().filter_map(|step| step.routine.as_deref());
        let most = routines.map(|routine| routine.scratch_bytes(pool.threads())).max();
        let scratch_bytes = Workspace::size_bytes(most.unwrap_or(0));
        Self { plan: Arc::clone(plan), level, pool: pool.clone(), steps, batcher, scratch_bytes }
    }

    /// Runs the kernel at `step`, and whatever small steps follow; gives the step to go on with.
    ///
    /// # Safety
    /// As for [`Routine::run`].
    unsafe fn run_from(&self, mut step: usize, context: &Context) -> Result<usize> {
        let mut spent_ns = 0;
        while let Some(Prepared { routine, cost_ns, .. }) = self.steps.get(step) {
            if spent_ns > 0 && cost_ns.saturating_add(spent_ns) > STRETCH_NS {
                break;
            }
            spent_ns += cost_ns;
            // SAFETY: the caller's promise.
            unsafe {
                step = match (routine, &self.plan.steps[step]) {
                    (Some(routine), _) => routine.run(context).map(|()| step + 1)?,
                    (_, &Step::Jump { to }) => to,
                    (_, &Step::JumpUnless { condition, to }) => {
                        if context.address(condition).get::<u8>().read() == 0 {
                            to
                        } else {
                            step + 1
                        }
                    }
                    _ => break,
                };
            }
        }
        Ok(step)
    }
}

fn prepare(kernel: &Kernel, level: Level, config: &CpuConfig) -> Box<dyn Routine> {
    fn boxed(routine: impl Routine + 'static) -> Box<dyn Routine> {
        Box::new(routine)
    }
    match kernel {
        Kernel::Fusion(fusion) => boxed(Fused::new(fusion, level)),
        Kernel::Copy { from, to } => boxed(Copying::new(from, to, level)),
        Kernel::Product(product) => boxed(Products::new(product, level)),
        Kernel::Convolution(convolution) => boxed(Convolving::new(convolution, level, config)),
        Kernel::Op { op, operands, results } => {
            if let Some(routine) = super::linalg::prepare(op, operands, results) {
                return routine;
            }
            let general =
                Reference { op: op.clone(), operands: operands.clone(), results: results.clone() };
            if operands.iter().chain(results).any(|slot| slot.shape.element_count() == 0) {
                return boxed(general);
            }
            (Gathering::new(&general).map(boxed))
                .or_else(|| Scattering::new(&general, level).map(boxed))
                .or_else(|| Sorting::new(&general, level).map(boxed))
                .or_else(|| Scanning::new(&general, level).map(boxed))
                .or_else(|| super::fft::prepare(&general))
                .unwrap_or_else(|| boxed(general))
        }
    }
}

impl Code for CpuCode {
    fn size_bytes(&self) -> usize {
        let routines =
            self.steps.iter().filter_map(|step| step.routine.as_deref()).map(size_of_val);
        routines.sum::<usize>() + size_of_val(&self.plan.steps[..])
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    fn start(self: Arc<Self>, _ordinal: usize, frame: Frame) -> Result<Box<dyn Run>> {
        ensure!(frame.fits(&self.plan), Internal, "an execution's memory does not fit its plan");
        let ticket = self.batcher.as_ref().map(Batcher::enter);
        Ok(Box::new(CpuRun {
            workspace: Workspace::new(&frame.arena, self.plan.arena_bytes),
            code: self,
            frame: Arc::new(frame),
            ticket,
            singly: false,
            batched: 0,
        }))
    }
}

struct CpuRun {
    code: Arc<CpuCode>,
    frame: Arc<Frame>,
    workspace: Arc<Workspace>,
    ticket: Option<Ticket<Share>>,
    singly: bool,
    batched: u64,
}

impl CpuRun {
    fn context(&self) -> Context<'_> {
        Context { frame: &self.frame, pool: &self.code.pool }
    }

    fn check(&self, place: Place, bytes: usize) -> Result<()> {
        let fits = place.offset_bytes + bytes <= self.frame.allocation(place.base).size_bytes();
        ensure!(fits, Internal, "{bytes} bytes at {place} are out of bounds");
        Ok(())
    }
}

impl Run for CpuRun {
    fn poll_kernel(&mut self, cx: &mut task::Context<'_>, step: usize) -> Poll<Result<usize>> {
        let (code, frame) = (&*self.code, &self.frame);
        let context = Context { frame, pool: &code.pool };
        // SAFETY: `start` checked the frame against the plan, and `self` is borrowed mutably. While
        // another thread does this execution's product, the execution does nothing else.
        pool::with_workspace(&self.workspace, || unsafe {
            if let (true, Some(routine)) = (self.singly, &code.steps[step].routine) {
                return Poll::Ready(routine.run(&context).map(|()| step + 1));
            }
            let Some(ticket) = self.ticket.as_mut().and_then(Ticket::in_company) else {
                return Poll::Ready(code.run_from(step, &context));
            };
            let Some(product) = &code.steps[step].shareable else {
                return Poll::Ready(ticket.travel(|| code.run_from(step, &context)));
            };
            let multiply = |task: &Arc<dyn Task>, members: &[Member<Share>]| {
                self.batched += if members.len() > 1 { members.len() as u64 } else { 0 };
                let matrices = members.iter().map(|member| member.work.matrices);
                pool::on_behalf_of(task, || multiply_together(code.level, &code.pool, matrices))
            };
            let matrices = product.matrices(&context);
            let key = Key { step, weights_address: matrices[1].grid.address.get::<u8>().addr() };
            let share = || Share { matrices, _frame: frame.clone() };
            ticket.poll_product(cx.waker(), key, share, multiply).map_ok(|()| step + 1)
        })
    }

    fn poll_idle(&mut self, _: &mut task::Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn park(&mut self) {
        self.ticket.iter_mut().for_each(Ticket::park);
    }

    fn batched_products(&self) -> u64 {
        self.batched
    }

    fn step_singly(&mut self) {
        self.singly = true;
        self.ticket = None;
    }

    fn frame(&self) -> &Frame {
        &self.frame
    }

    fn read(&mut self, place: Place, into: &mut [u8]) -> Result<()> {
        self.check(place, into.len())?;
        let start = self.context().address(place).get();
        // SAFETY: the bytes are within the allocation, which no kernel is writing.
        super::device::copy_bytes(unsafe { std::slice::from_raw_parts(start, into.len()) }, into)
    }

    fn write(&mut self, place: Place, from: &[u8]) -> Result<()> {
        self.check(place, from.len())?;
        // SAFETY: the bytes are within the allocation, which no kernel is using.
        unsafe { self.context().store(place, from) }
    }
}
