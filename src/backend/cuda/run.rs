//! One execution on one GPU.

use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::time::Duration;

use super::code::{CudaCode, Instance};
use super::download::{download, download_operands};
use super::graph::Graph;
use super::looping::{self, Batches};
use super::replay::Replays;
use super::stream::Mark;
use crate::backend::{Frame, Run};
use crate::compile::kernel::Kernel;
use crate::compile::plan::{Place, Step};
use crate::error::{Result, ensure, err};
use crate::ir::eval;
use crate::tensor::Literal;

/// About what it costs to hand a wait to another thread, and to be woken from it.
const PATIENCE: Duration = Duration::from_micros(20);

/// It is dropped only once the device is idle, which is what every launch here relies on.
pub(super) struct CudaRun {
    replays: Replays,
    batches: Batches,
    /// Whether the compute stream may hold work of this run.
    is_busy: bool,
    /// The end of that work, while something waits for it.
    mark: Option<Mark>,
    singly: bool,
    instance: Instance,
}

impl CudaRun {
    pub(super) fn new(code: Arc<CudaCode>, ordinal: usize, frame: Frame) -> Self {
        Self {
            replays: code.devices[ordinal].shelf.take(&frame),
            batches: Batches::default(),
            is_busy: false,
            mark: None,
            singly: false,
            instance: Instance { code, ordinal, frame },
        }
    }

    /// Queues as many steps from `first` as follow it in a straight line, and gives the next.
    fn queue(&mut self, first: usize) -> Result<usize> {
        let instance = &self.instance;
        let gpu = self.instance.gpu();
        let steps = if self.singly { first..first + 1 } else { instance.code.stretch(first) };
        let _bound = gpu.context.bind()?;
        // SAFETY: see the type's comment. A graph is launched only for the addresses that it holds.
        let queue = |stream: &_| unsafe { instance.queue(steps.clone(), stream) };
        let replays = !self.singly && instance.code.is_worth_a_graph(steps.clone());
        let graph = (replays && self.replays.visit(first))
            .then(|| self.replays.graph(first, || Graph::straight(&gpu.context, queue)));
        self.is_busy = true;
        match graph.flatten() {
            // SAFETY: as above.
            Some(graph) => unsafe { graph.launch(&gpu.compute)? },
            None => queue(&gpu.compute)?,
        }
        Ok(steps.end)
    }

    /// Gives the loop's test again while the loop goes on, or if the host must drive it after all.
    fn poll_loop(&mut self, cx: &mut task::Context<'_>, index: usize) -> Poll<Result<usize>> {
        let instance = &self.instance;
        let found = &self.instance.code.commands.loops[index];
        let _bound = instance.gpu().context.bind()?;
        let Some(graph) = self.replays.graph(found.test, || looping::capture(instance, index))
        else {
            return Poll::Ready(Ok(found.test));
        };
        self.is_busy = true;
        // SAFETY: see the type's comment.
        self.is_busy = ready!(unsafe { self.batches.poll(cx, instance, index, graph) })?;
        Poll::Ready(Ok(if self.is_busy || self.singly { found.test } else { found.end + 1 }))
    }

    /// Computes a step with the reference evaluator. The run must be idle.
    fn evaluate_on_host(&mut self, step: usize) -> Result<()> {
        let plan = self.instance.code.plan.clone();
        let (op, operands, results) = match &plan.steps[step] {
            Step::Kernel(Kernel::Op { op, operands, results }) => {
                (op, operands.iter().map(|slot| download(self, slot)).collect(), results)
            }
            Step::Kernel(Kernel::Looped(looped)) => {
                (&looped.op, download_operands(self, looped), &looped.results)
            }
            _ => return Err(err!(Internal, "step {step} has no commands")),
        };
        let operands: Vec<Literal> = operands?;
        let shapes: Vec<_> = results.iter().map(|slot| slot.shape.clone()).collect();
        let mut pairs = results.iter().zip(eval::apply(op, &operands, &shapes)?);
        pairs.try_for_each(|(slot, result)| self.write(slot.place, result.as_bytes()))
    }

    /// The address of bytes that the host is about to read or write.
    fn checked_address(&self, place: Place, bytes: usize) -> Result<usize> {
        let size_bytes = self.instance.frame.allocation(place.base).size_bytes();
        let fits = place.offset_bytes + bytes <= size_bytes;
        ensure!(fits && !self.is_busy, Internal, "{bytes} bytes at {place} are out of reach");
        Ok(self.instance.address(place))
    }
}

impl Run for CudaRun {
    fn poll_kernel(&mut self, cx: &mut task::Context<'_>, step: usize) -> Poll<Result<usize>> {
        if let Some(index) = self.instance.code.loop_at(step) {
            return self.poll_loop(cx, index);
        }
        if self.instance.code.commands.steps[step].is_none() {
            ready!(self.poll_idle(cx))?;
            return Poll::Ready(self.evaluate_on_host(step).map(|()| step + 1));
        }
        if !self.singly {
            return Poll::Ready(self.queue(step));
        }
        if self.mark.is_none() {
            self.queue(step)?;
        }
        self.poll_idle(cx).map_ok(|()| step + 1)
    }

    fn claims(&mut self, step: usize) -> bool {
        self.batches.has_more()
            && self.instance.code.loop_at(step).is_some()
            && self.replays.visit(step)
    }

    fn next_logged_outfeed(&mut self) -> Option<usize> {
        self.batches.next_message(&self.instance.code.commands.loops)
    }

    fn poll_idle(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<()>> {
        if self.is_busy {
            let gpu = self.instance.gpu();
            let mark = match &mut self.mark {
                Some(mark) => mark,
                None => self.mark.insert(gpu.waiter.mark(&gpu.compute, PATIENCE)?),
            };
            let outcome = ready!(mark.poll(cx));
            self.mark = None;
            outcome?;
            self.is_busy = false;
        }
        Poll::Ready(Ok(()))
    }

    fn park(&mut self) {}

    fn step_singly(&mut self) {
        self.singly = true;
        self.batches.queue_no_more();
    }

    fn frame(&self) -> &Frame {
        &self.instance.frame
    }

    fn read(&mut self, place: Place, into: &mut [u8]) -> Result<()> {
        if into.is_empty() {
            return Ok(());
        }
        if let Some(logged) = self.batches.logged(&self.instance.code.commands.loops, place) {
            into.copy_from_slice(&logged[..into.len()]);
            return Ok(());
        }
        // SAFETY: the bytes are within the frame, which no kernel is using.
        unsafe { self.instance.gpu().download(self.checked_address(place, into.len())?, into) }
    }

    fn write(&mut self, place: Place, from: &[u8]) -> Result<()> {
        // SAFETY: the bytes are within the frame, which no kernel is using.
        unsafe { self.instance.gpu().upload(from, self.checked_address(place, from.len())?) }
    }
}

impl Drop for CudaRun {
    fn drop(&mut self) {
        if self.is_busy {
            // If this fails, the device has stopped for good.
            let _ = self.instance.gpu().compute.synchronize();
        }
        self.instance.loaded().shelf.put(std::mem::take(&mut self.replays));
    }
}
