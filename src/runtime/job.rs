//! The life of a launch on the compute pool: inputs, admission, memory, the replicas, the token.
//!
//! All that a launch holds is let go of before its token resolves, so whoever it wakes finds the
//! memory and the slot free, and can donate the outputs.

use std::any::Any;
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use futures::future::try_join_all;
use smallvec::SmallVec;
use tokio::sync::oneshot;
use tracing::Instrument;

use super::admission::{Permit, Ticket};
use super::argument::Input;
use super::buffer::Contents;
use super::cache::Outcome;
use super::compiled::{Compiled, Target};
use super::executable::Live;
use super::execution::Promised;
use super::frame::{Draft, Requests};
use super::launch::Mode;
use super::receiver::within;
use super::replica::{Replica, Shared};
use super::state::{InFlight, State};
use super::{ExecuteOptions, Priority, Profile, Slot, exchange, meeting};
use crate::channel::{Functions, InfeedReader, Resolver, Token};
use crate::error::{Error, Result, ensure, err};
use crate::host::background::{self, panic_message};
use crate::outfeed::{Port, Tap};
use crate::pool::Task;

/// By device, then by argument.
pub(super) type Inputs = SmallVec<[Vec<Input>; 1]>;

/// What a call asked for.
pub(super) struct Order {
    pub id: u64,
    pub executable: u64,
    pub devices: Range<usize>,
    pub mode: Mode,
    pub inputs: Inputs,
    /// Includes the tokens of inputs that were not ready.
    pub after: Vec<Token>,
    pub functions: Arc<Functions>,
    pub tap: Option<Tap>,
    pub readers: Vec<InfeedReader>,
    pub options: ExecuteOptions,
    pub deadline: Option<Instant>,
    pub profile: Option<Profile>,
    /// A callback made it, so it is admitted whatever the load.
    pub nested: bool,
    pub _slots: Vec<Slot>,
    pub _live: Arc<Live>,
}

impl Order {
    /// How many devices' results the caller gets.
    pub(super) fn width(&self) -> usize {
        if self.mode == Mode::Sharded { self.devices.len() } else { 1 }
    }
}

/// What the pool knows of a launch.
struct Urgency {
    priority: Priority,
    token: Token,
}

impl Task for Urgency {
    fn priority(&self) -> usize {
        self.priority as usize
    }

    fn check(&self) -> Result<()> {
        self.token.check_cancellation()
    }
}

/// A launch that its client knows of, and whose token has not resolved.
pub(super) struct Pending {
    state: Arc<State>,
    id: u64,
    resolver: Arc<Resolver>,
}

impl Pending {
    pub(super) fn register(
        state: &Arc<State>,
        id: u64,
        has_outfeed: bool,
        deadline: Option<Instant>,
    ) -> Result<Self> {
        let resolver = Arc::new(Resolver::new(Some(state.references.host_lock().clone())));
        state.launches.insert(id, InFlight { token: resolver.token(), has_outfeed });
        let pending = Self { state: state.clone(), id, resolver };
        state.check_open()?;
        if let Some(deadline) = deadline {
            let token = pending.token();
            let late = || err!(DeadlineExceeded, "the execution did not end by its deadline");
            if Instant::now() >= deadline {
                token.cancel_with(late);
            }
            background::spawn(async move {
                if !within(Some(deadline), token.clone()).await {
                    token.cancel_with(late);
                }
            });
        }
        Ok(pending)
    }

    pub(super) fn token(&self) -> Token {
        self.resolver.token()
    }

    /// Runs `work` on the pool, drops it, and then resolves the token with its outcome.
    pub(super) fn spawn(
        self,
        priority: Priority,
        work: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        let span = tracing::debug_span!("execution", id = self.id);
        let pool = self.state.pool.clone();
        let urgency = Arc::new(Urgency { priority, token: self.token() });
        let task = async move {
            // Letting go of much memory takes time, in which the launch can still be cancelled.
            let outcome = catch_panic(work).await.and_then(|()| self.resolver.check());
            self.state.counters.count(&outcome);
            self.resolver.resolve(outcome);
        };
        pool.spawn(urgency, task.instrument(span));
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.state.launches.remove(&self.id);
    }
}

pub(super) fn panicked(panic: &(dyn Any + Send)) -> Error {
    err!(Internal, "the execution panicked: {}", panic_message(panic))
}

async fn catch_panic(work: impl Future<Output = Result<()>>) -> Result<()> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(panicked(&*panic)))
}

pub(super) struct Job {
    order: Order,
    /// By result, then by device.
    promises: Vec<Contents>,
    /// A place at the first device's gate, if the inputs were ready at launch.
    ticket: Option<Ticket>,
    shared: Arc<Shared>,
}

impl Job {
    /// Checks that `order` gives the program all that it needs, and promises its outputs.
    pub(super) fn new(
        pending: &Pending,
        compiled: Arc<Compiled>,
        order: Order,
    ) -> Result<(Self, Promised)> {
        Self::prepare(pending.state.clone(), pending.resolver.clone(), compiled, order)
    }

    fn prepare(
        state: Arc<State>,
        resolver: Arc<Resolver>,
        compiled: Arc<Compiled>,
        mut order: Order,
    ) -> Result<(Self, Promised)> {
        check(&state, &compiled, &order)?;
        let token = resolver.token();
        let mut outputs = Promised::new();
        for shape in &compiled.plan().results {
            let devices = order.devices.clone().take(order.width());
            outputs.extend(devices.map(|at| (shape.clone(), Contents::promised(&token, at))));
        }
        let promises = outputs.iter().map(|(_, contents)| contents.clone()).collect();
        // Taking the place here, not on the pool, is what keeps the order of launch.
        let ticket = (order.after.is_empty() && !order.nested)
            .then(|| state.gates[order.devices.start].enter(order.options.priority));
        let memory = &compiled.memory;
        let bytes = [memory.argument_bytes, memory.output_bytes, memory.temporary_bytes];
        let bytes = bytes.into_iter().fold(0, usize::saturating_add);
        let shared = Arc::new(Shared {
            id: order.id,
            claim: state.supply.claim(order.devices.clone(), bytes),
            functions: order.functions.clone(),
            profile: order.profile.take(),
            warned: false.into(),
            state,
            resolver,
            compiled,
        });
        Ok((Self { order, promises, ticket, shared }, outputs))
    }

    /// The whole life of a launch whose program is still to be specialised.
    pub(super) fn run_when_compiled(
        pending: &Pending,
        outcome: Outcome,
        order: Order,
        outputs: oneshot::Sender<Promised>,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        let state = pending.state.clone();
        let resolver = pending.resolver.clone();
        async move {
            let form = resolver.unless_cancelled(outcome.wait()).await?;
            ensure!(
                form.compiled()?.rank.is_none(),
                InvalidArgument,
                "a program with symbolic shapes must be specialised before it runs across a group"
            );
            let (job, promised) = Self::prepare(state, resolver, form.compiled()?.clone(), order)?;
            let _ = outputs.send(promised);
            job.run().await
        }
    }

    pub(super) async fn run(mut self) -> Result<()> {
        let shared = self.shared.clone();
        let _permits = self.wait_for_turn().instrument(tracing::debug_span!("queue_wait")).await?;
        let state = &shared.state;
        let compiled = &shared.compiled;
        let order = &mut self.order;

        let mut requests = Requests::new();
        let drafts = order.inputs.drain(..).zip(order.devices.clone());
        let drafts: Vec<_> =
            drafts.map(|(inputs, at)| Draft::new(compiled, at, inputs, &mut requests)).collect();
        let mut blocks = match state.supply.try_allocate(&requests) {
            Ok(blocks) => blocks,
            Err(_) => shared.park("memory", state.allocate(&requests)).await?,
        }
        .into_iter();

        let (links, meetings) = match state.backend.is_host() {
            true => (exchange::connect(compiled.plan(), drafts.len()), Vec::new()),
            false => (Vec::new(), meeting::arrange(compiled.plan(), drafts.len())),
        };
        let mut links = links.into_iter();
        let mut meetings = meetings.into_iter();
        let mut readers = std::mem::take(&mut order.readers).into_iter();
        let mut replicas = Vec::new();
        let mut results = Vec::new();
        for (index, (draft, ordinal)) in drafts.into_iter().zip(order.devices.clone()).enumerate() {
            let started = draft.fill(state, compiled, &mut blocks)?;
            let switchboard = state.switchboard.clone();
            let port =
                Port::new(switchboard, order.executable, order.id, ordinal, order.tap.clone());
            results.push(started.results);
            replicas.push(Replica {
                run: started.run,
                index: compiled.rank.unwrap_or(index),
                ordinal,
                port,
                infeed: readers.next(),
                links: links.next().unwrap_or_default(),
                meetings: meetings.next().map(Box::new),
                shared: shared.clone(),
            });
        }
        let walk = run_replicas(&shared, replicas, order.options.priority);
        walk.instrument(tracing::debug_span!("run")).await?;

        let width = order.width();
        for (index, promise) in self.promises.drain(..).enumerate() {
            promise.keep_promise(results[index % width][index / width].clone());
        }
        Ok(())
    }

    /// Waits for the inputs, and then for each device in turn to admit the launch.
    async fn wait_for_turn(&mut self) -> Result<SmallVec<[Permit; 1]>> {
        let shared = &self.shared;
        let order = &mut self.order;
        shared.resolver.check()?;
        if !order.after.is_empty() {
            shared.park("inputs", try_join_all(order.after.drain(..))).await?;
        }
        let mut permits = SmallVec::new();
        for gate in shared.state.gates[order.devices.clone()].iter().filter(|_| !order.nested) {
            permits.push(
                match self.ticket.take().unwrap_or_else(|| gate.enter(order.options.priority)) {
                    Ticket::Admitted(permit) => permit,
                    waiting => shared.park("admission", waiting.admitted()).await?,
                },
            );
        }
        Ok(permits)
    }
}

/// Runs the first replica here and the others beside it. The first failure ends them all, and this
/// returns only when all have let go of their memory.
async fn run_replicas(shared: &Shared, replicas: Vec<Replica>, priority: Priority) -> Result<()> {
    async fn run(mut replica: Replica) -> Result<()> {
        let outcome = catch_panic(replica.walk()).await;
        replica.shared.state.counters.batched_products.add(replica.run.batched_products());
        // The cause is recorded before the replica's partners see its links close.
        let outcome = outcome.map_err(|error| replica.shared.resolver.cancel(error));
        if outcome.is_err() {
            // Dropping a run that its device still works on would block this thread.
            let _ = replica.idle().await;
        }
        outcome
    }

    let mut replicas = replicas.into_iter();
    let Some(first) = replicas.next() else { return Ok(()) };
    let spawn = |replica| {
        let urgency = Arc::new(Urgency { priority, token: shared.resolver.token() });
        let (sender, receiver) = oneshot::channel();
        let task = async move { drop(sender.send(run(replica).await)) };
        shared.state.pool.spawn(urgency, task.in_current_span());
        receiver
    };
    let others: Vec<_> = replicas.map(spawn).collect();
    let mut outcome = run(first).await;
    for other in others {
        outcome =
            outcome.and(other.await.unwrap_or_else(|_| Err(err!(Internal, "a replica was lost"))));
    }
    outcome
}

fn check(state: &State, compiled: &Compiled, order: &Order) -> Result<()> {
    let devices = compiled.device_count();
    let replicas = compiled.parts.module.replicas;
    ensure!(
        devices == order.devices.len(),
        InvalidArgument,
        "a program with symbolic shapes must be specialised before it runs on {devices} devices"
    );
    ensure!(
        replicas == 1 || compiled.rank.is_some() || order.mode == Mode::Sharded,
        InvalidArgument,
        "the program has {replicas} replicas, each with its own results: launch it sharded"
    );
    let required = compiled.targets.iter().filter(|target| target.is_required);
    let unbound: Vec<_> = required
        .filter(|target| !order.functions.contains_key(&target.name))
        .map(|Target { name, origin, .. }| {
            format!("{origin}: {name} is not built in, and no host function is bound to it")
        })
        .collect();
    ensure!(unbound.is_empty(), Unsupported, "{}", unbound.join("\n"));
    if compiled.consumers.is_empty() {
        return Ok(());
    }
    let hubs = state.switchboard.hubs();
    for consumer in &compiled.consumers {
        hubs.iter().try_for_each(|hub| hub.check(consumer.id, &consumer.shapes))?;
        ensure!(
            order.tap.is_some()
                || order.options.discard_outfeed
                || !state.switchboard.taps(order.executable, consumer.id).is_empty(),
            InvalidArgument,
            "nobody subscribes to outfeed consumer {}: stream the call, subscribe, or discard it",
            consumer.id
        );
    }
    Ok(())
}
