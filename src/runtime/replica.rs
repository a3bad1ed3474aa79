//! The state machine of an execution on one device: it walks the plan's steps, and parks whenever
//! it must wait.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::future::{Either, select};
use tracing::Instrument;

use super::compiled::{Compiled, shapes_of};
use super::exchange::Links;
use super::meeting::Meetings;
use super::state::State;
use super::supply::Claim;
use super::{Profile, finishing};
use crate::backend::{End, Run};
use crate::channel::{
    Functions, HostCall, InfeedReader, Resolver, Tensors, charge_bytes, list_shapes,
};
use crate::compile::plan::{Exchange, Slot, Step};
use crate::error::{Error, ErrorKind, Result, err};
use crate::host::background;
use crate::ir::Callee;
use crate::outfeed::Port;
use crate::tensor::Literal;

/// What the replicas of one launch share.
pub(super) struct Shared {
    pub state: Arc<State>,
    pub id: u64,
    pub resolver: Arc<Resolver>,
    pub compiled: Arc<Compiled>,
    pub functions: Arc<Functions>,
    pub profile: Option<Profile>,
    pub claim: Claim,
    /// Whether the launch has logged its one warning about a full queue.
    pub warned: AtomicBool,
}

impl Shared {
    /// Waits for something outside the launch, unless the launch is cancelled first.
    pub(super) async fn park<T>(
        &self,
        reason: &'static str,
        wait: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let _pause = self.claim.pause();
        self.resolver.unless_cancelled(wait).instrument(tracing::debug_span!("park", reason)).await
    }
}

pub(super) struct Replica {
    pub run: Box<dyn Run>,
    /// Its place among the program's devices.
    pub index: usize,
    pub ordinal: usize,
    pub port: Port,
    pub infeed: Option<InfeedReader>,
    pub links: Links,
    /// In place of the links, unless the devices are the host.
    pub meetings: Option<Box<Meetings>>,
    pub shared: Arc<Shared>,
}

impl Replica {
    pub(super) async fn walk(&mut self) -> Result<()> {
        let shared = self.shared.clone();
        let plan = shared.compiled.plan();
        let pool = &shared.state.pool;
        let slice = Duration::from_micros(shared.state.config.scheduler.time_slice_us);
        let mut recorder = shared.profile.as_ref().map(|profile| {
            self.run.step_singly();
            profile.recorder(&shared.compiled, shared.id, self.ordinal)
        });
        // Counted from when others were first seen waiting, so a lone run never reads the clock.
        let mut slice_start = None;
        // Once it is asked to finish early: the tests of the loops to leave.
        let mut exits = None;
        let mut at = 0;
        while let Some(step) = plan.steps.get(at) {
            shared.resolver.check()?;
            if !pool.others_wait() {
                slice_start = None;
            } else if slice_start.get_or_insert_with(Instant::now).elapsed() >= slice {
                yield_now().await;
                slice_start = None;
                shared.resolver.check()?;
            }
            if exits.is_none() && shared.resolver.is_finishing() {
                // Otherwise the back end may take the loops' jumps by itself.
                self.run.step_singly();
                exits = Some(finishing::loop_tests(&plan.steps));
            }
            let began = recorder.as_ref().map(|_| Instant::now());
            let next = match step {
                Step::Kernel(_) => poll_fn(|cx| self.run.poll_kernel(cx, at)).await,
                Step::JumpUnless { .. } if self.run.claims(at) => {
                    Box::pin(self.follow_loop(at)).await
                }
                Step::JumpUnless { to, .. }
                    if exits.as_ref().is_some_and(|all| all.contains(&at)) =>
                {
                    Ok(*to)
                }
                Step::Jump { to } => Ok(*to),
                other => self.meet_host(other, at).await,
            };
            if let (Some(recorder), Some(began)) = (&mut recorder, began) {
                recorder.record(at, began);
            }
            at = next.map_err(|error| match shared.resolver.check() {
                Ok(()) => error.at(&plan.origins[at]),
                Err(reason) => reason,
            })?;
        }
        self.idle().await?;
        // The last kernel may have been cut short.
        shared.resolver.check()
    }

    pub(super) async fn idle(&mut self) -> Result<()> {
        poll_fn(|cx| self.run.poll_idle(cx)).await
    }

    /// Lets the device take some turns of a loop, sends what it logged, and returns the next step.
    async fn follow_loop(&mut self, at: usize) -> Result<usize> {
        let next = poll_fn(|cx| self.run.poll_kernel(cx, at)).await?;
        let shared = self.shared.clone();
        while let Some(logged) = self.run.next_logged_outfeed() {
            shared.resolver.check()?;
            if let Step::Outfeed { consumer, tensors } = &shared.compiled.plan().steps[logged] {
                self.outfeed(*consumer, tensors).await?;
            }
        }
        self.port.flush();
        Ok(next)
    }

    /// Takes a step that reads or writes the run's memory from outside, and returns the next.
    async fn meet_host(&mut self, step: &Step, at: usize) -> Result<usize> {
        self.idle().await?;
        match step {
            Step::Outfeed { consumer, tensors } => self.outfeed(*consumer, tensors).await?,
            Step::Infeed { tensors } => self.infeed(tensors).await?,
            Step::HostCall { target, operands, results } => {
                self.call(target, operands, results).await.map_err(|error| error.at(target))?;
            }
            Step::DeviceIndex { result } => {
                self.run.write(*result, &(self.index as u32).to_ne_bytes())?;
            }
            // Boxed, so that programs without collectives do not carry its state.
            Step::Exchange(exchange) => Box::pin(self.exchange(exchange, at)).await?,
            jump => return branch(&mut *self.run, jump, at),
        }
        Ok(at + 1)
    }

    fn before_waiting(&mut self) {
        self.run.park();
        self.port.flush();
    }

    fn read(&mut self, slot: &Slot) -> Result<Literal> {
        self.shared.state.staging.literal(&slot.shape, |into| self.run.read(slot.place, into))
    }

    /// Stores what the host sent, if it has the shapes of `slots`.
    fn write(&mut self, slots: &[Slot], tensors: &[Literal], blame: ErrorKind) -> Result<()> {
        let wanted = slots.iter().map(|s| &s.shape);
        let found = tensors.iter().map(Literal::shape);
        if !wanted.clone().eq(found.clone()) {
            let wanted = list_shapes(wanted);
            let found = list_shapes(found);
            return Err(Error::new(blame, format!("expected {wanted}, found {found}")));
        }
        let mut pairs = slots.iter().zip(tensors);
        pairs.try_for_each(|(slot, tensor)| self.run.write(slot.place, tensor.as_bytes()))
    }

    async fn outfeed(&mut self, consumer: u32, slots: &[Slot]) -> Result<()> {
        let bytes = charge_bytes(slots.iter().map(|slot| &slot.shape));
        let route = self.port.look_up(consumer);
        if self.port.route(route).is_unheard() {
            self.shared.state.hub.budget.count_discarded(bytes);
            return Ok(());
        }
        if !self.port.route(route).try_reserve(bytes) {
            self.before_waiting();
            let room =
                warn_if_stalled(&self.shared, consumer, self.port.route(route).reserve(bytes));
            self.shared.park("outfeed", room).await?;
        }
        let mut tensors = Tensors::with_capacity(slots.len());
        for slot in slots {
            tensors.push(self.read(slot).inspect_err(|_| self.port.route(route).refund(bytes))?);
        }
        self.port.route(route).send(tensors, bytes);
        Ok(())
    }

    async fn infeed(&mut self, slots: &[Slot]) -> Result<()> {
        let tensors = match self.infeed.as_mut().and_then(InfeedReader::try_recv) {
            Some(tensors) => tensors,
            None => {
                self.before_waiting();
                let reader = self.infeed.as_mut().ok_or_else(|| err!(Internal, "no infeed"))?;
                self.shared.park("infeed", reader.recv()).await?
            }
        };
        self.write(slots, &tensors, ErrorKind::InvalidArgument).map_err(|error| error.at("infeed"))
    }

    async fn call(&mut self, target: &Callee, operands: &[Slot], results: &[Slot]) -> Result<()> {
        let function = self.shared.functions.get(&target.name).cloned().ok_or_else(|| {
            err!(
                Unsupported,
                "it was reached, and no host function is bound to it; libraries such as equinox \
                 report a failed check this way"
            )
        })?;
        let call = HostCall {
            device: self.ordinal,
            execution: self.shared.id,
            arguments: operands.iter().map(|slot| self.read(slot)).collect::<Result<_>>()?,
            result_shapes: shapes_of(results),
            attributes: target.attributes.clone(),
        };
        self.before_waiting();
        let shared = &self.shared;
        let reply = function.call(&shared.state.runtime, call);
        let tensors = shared.park("callback", reply).await?;
        self.write(results, &tensors, ErrorKind::Callback)
    }

    async fn exchange(&mut self, exchange: &Exchange, at: usize) -> Result<()> {
        if let Some(meetings) = &mut self.meetings {
            let memory = |slot: &Slot| {
                (self.run.frame().allocation(slot.place.base).clone(), slot.place.offset_bytes)
            };
            let [source, target] = [&exchange.source, &exchange.target].map(memory);
            self.port.flush();
            return meetings
                .attend(&self.shared, at, End { index: self.index, source, target })
                .await;
        }
        let source = self.read(&exchange.source)?;
        self.before_waiting();
        // The partners are part of this launch, so its claim on memory stands meanwhile.
        let swap = self.links.swap(exchange, at, self.index, source, &mut *self.run);
        let span = tracing::debug_span!("park", reason = "collective");
        self.shared.resolver.unless_cancelled(swap).instrument(span).await
    }
}

/// The step that follows the jump at `at`. The run must be idle.
pub(super) fn branch(run: &mut dyn Run, jump: &Step, at: usize) -> Result<usize> {
    match jump {
        Step::Jump { to } => Ok(*to),
        Step::JumpUnless { condition, to } => {
            let mut byte = [0];
            run.read(*condition, &mut byte)?;
            Ok(if byte == [0] { *to } else { at + 1 })
        }
        Step::Switch { index, targets } => {
            let mut bytes = [0; 4];
            run.read(*index, &mut bytes)?;
            // A negative index becomes a large one, which is out of range as it should be.
            let target = targets.get(u32::from_ne_bytes(bytes) as usize).or(targets.last());
            target.copied().ok_or_else(|| err!(Internal, "a switch has no targets"))
        }
        _ => Err(err!(Internal, "step {at} is not a jump")),
    }
}

async fn warn_if_stalled(shared: &Shared, consumer: u32, room: impl Future) -> Result<()> {
    let delay = Duration::from_millis(shared.state.config.outfeed.stall_warning_ms);
    if let Either::Right((_, room)) = select(pin!(room), pin!(background::sleep(delay))).await {
        if !shared.warned.swap(true, Ordering::Relaxed) {
            let id = shared.id;
            tracing::warn!(
                "execution {id} has waited {delay:?} for a reader of consumer {consumer}"
            );
        }
        room.await;
    }
    Ok(())
}

/// Goes to the back of the pool's queue.
async fn yield_now() {
    let mut yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
