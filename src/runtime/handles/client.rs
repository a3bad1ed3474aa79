//! The client: devices, a compute pool, and the lifetime of everything on them.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::receiver::{OutfeedReceiver, discard_queued};
use crate::config::{Config, Platform};
use crate::error::{Result, err};
use crate::host::background::offload;
use crate::host::{self, ReferenceManager, Traceback, fork};
use crate::memory::DeviceAllocator;
use crate::runtime::running::deadline::within;
use crate::runtime::state::client_state::{ClientState, Registry};
use crate::runtime::state::statistics::{
    BufferInfo, DeviceStatistics, ExecutableInfo, ShutdownReport, Statistics,
};

/// A set of devices, on which programs are compiled and run. Clones share everything.
///
/// Devices, executables, buffers and executions keep their client alive. Dropping the last of them
/// never blocks: it cancels what is running, calls no more callbacks, and still collects garbage.
/// To finish the work instead, await [`shutdown`](Self::shutdown).
///
/// ```
/// use hlostream::{Client, Config, Program};
///
/// # #[tokio::main] async fn main() -> hlostream::Result<()> {
/// let client = Client::new(Config::default())?;
/// let add = client.compile(Program::text(
///     "func.func @main(%a: tensor<f32>, %b: tensor<f32>) -> tensor<f32> {
///        %sum = stablehlo.add %a, %b : tensor<f32>
///        return %sum : tensor<f32>
///      }",
/// )).await?;
/// let outputs = add.call().args([1.5f32, 2.0]).await?;
/// assert_eq!(outputs[0].download().await?.scalar::<f32>()?, 3.5);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client(Arc<ClientOwner>);

struct ClientOwner {
    state: Arc<ClientState>,
    receiver: OutfeedReceiver,
    /// Ends the task that watches the tokio runtime.
    _alive: oneshot::Sender<()>,
}

impl Drop for ClientOwner {
    fn drop(&mut self) {
        let state = &self.state;
        if fork::is_child() {
            // Its locks may be held by threads that only the parent has.
            return std::mem::forget(state.clone());
        }
        state.hub.budget.stop_callbacks();
        let refusal = err!(Closed, "the client was dropped");
        state.stop(refusal, &err!(Cancelled, "the client was dropped"));
        state.switchboard.close();
        state.hub.close();
    }
}

impl Client {
    pub(crate) fn owning(alive: oneshot::Sender<()>, state: Arc<ClientState>) -> Self {
        Self(Arc::new(ClientOwner { _alive: alive, receiver: OutfeedReceiver::of(&state), state }))
    }

    pub(crate) fn state(&self) -> &Arc<ClientState> {
        &self.0.state
    }

    /// The settings that it was made with.
    pub fn config(&self) -> &Config {
        &self.state().config
    }

    /// The kind of its devices.
    pub fn platform(&self) -> Platform {
        self.state().backend.platform()
    }

    /// The number of compute threads, which all its devices and programs share.
    pub fn threads(&self) -> usize {
        self.state().pool.threads()
    }

    /// Where its device memory comes from.
    pub fn allocator(&self) -> &Arc<dyn DeviceAllocator> {
        &self.state().supply.allocator
    }

    /// The manager of its host objects, which also gives its host lock.
    pub fn references(&self) -> &ReferenceManager {
        &self.state().references
    }

    /// Its own outfeed receiver, which also carries the streams of single executions.
    pub fn receiver(&self) -> &OutfeedReceiver {
        &self.0.receiver
    }

    #[track_caller]
    pub(crate) fn traceback(&self) -> Traceback {
        Traceback::capture(self.references(), self.config().backtraces)
    }

    /// Blocks on any future of this crate, for callers that are not async. It gives up the host
    /// lock meanwhile. In async code it fails at once with `InvalidArgument`.
    pub fn block_on<T: Send, F>(&self, future: F) -> Result<T>
    where
        F: IntoFuture<Output = Result<T>, IntoFuture: Send>,
    {
        host::block_on(Some(&**self.references().host_lock()), future.into_future())
    }

    /// The buffers that have a handle and are not deleted, oldest first: for finding leaks.
    pub fn live_buffers(&self) -> Vec<BufferInfo> {
        oldest_first(&self.state().buffers)
    }

    /// The executables that have a handle and are not deleted, oldest first.
    pub fn live_executables(&self) -> Vec<ExecutableInfo> {
        oldest_first(&self.state().executables)
    }

    /// A snapshot of its queues, memory, caches and executions.
    pub fn statistics(&self) -> Statistics {
        let state = self.state();
        let devices = state.gates.iter().enumerate().map(|(ordinal, gate)| {
            let running = gate.running();
            let queued = gate.in_hand().saturating_sub(running);
            DeviceStatistics { running, queued, memory: self.allocator().statistics(ordinal) }
        });
        Statistics {
            executions: state.counters.snapshot(state.in_flight(|_| true).len()),
            devices: devices.collect(),
            outfeed: state.hub.budget.statistics(),
            compile_cache: state.cache.statistics(),
            garbage: state.references.statistics(),
        }
    }

    /// Finishes all work. It refuses new launches (but for those that callbacks make), closes the
    /// infeeds, waits for every execution and every outfeed callback, and collects all garbage.
    /// Compiles that no execution needs are given up.
    /// Streams can then still be read to their end, and buffers downloaded.
    ///
    /// An execution that waits on a full stream keeps this waiting until the stream is read.
    /// A callback must not await it, since it waits for that callback. Dropping the future leaves
    /// the client closed to new work.
    pub async fn shutdown(&self) {
        self.finish(None).await;
    }

    /// Like [`shutdown`](Self::shutdown), but after `timeout` it cancels the executions that are
    /// left and discards the messages that are unread, and says how many.
    pub async fn shutdown_timeout(&self, timeout: Duration) -> ShutdownReport {
        self.finish(Instant::now().checked_add(timeout)).await
    }

    async fn finish(&self, deadline: Option<Instant>) -> ShutdownReport {
        if fork::is_child() {
            return ShutdownReport::default();
        }
        let state = self.state();
        state.close();
        let finished = within(deadline, self.drain()).await;
        let reason = err!(Cancelled, "the client's shutdown reached its deadline");
        let cancelled = state.stop(err!(Closed, "the client has shut down"), &reason);
        let cancelled_executions = cancelled.len() as u64;
        futures::future::join_all(cancelled).await;
        within(deadline, state.compiles.closed()).await;
        let report = if finished { ShutdownReport::default() } else { discard_queued(&state.hub) };
        state.switchboard.close();
        state.hub.close();
        state.hub.budget.retire_callbacks();
        let references = state.references.clone();
        let collected = offload(move || {
            references.collect_garbage();
            Ok(())
        });
        within(deadline, collected).await;
        ShutdownReport { cancelled_executions, ..report }
    }

    /// Waits for launches and callbacks in turn, since each can cause more of the other.
    async fn drain(&self) {
        let state = self.state();
        loop {
            let tokens = state.in_flight(|_| true);
            let quiet = tokens.is_empty();
            futures::future::join_all(tokens).await;
            for hub in state.switchboard.hubs() {
                hub.budget.callbacks_settled().await;
            }
            if quiet && state.in_flight(|_| true).is_empty() {
                return;
            }
        }
    }
}

fn oldest_first<T: Clone>(registry: &Registry<T>) -> Vec<T> {
    let mut all: Vec<_> = registry.iter().map(|item| (*item.key(), item.value().clone())).collect();
    all.sort_unstable_by_key(|(id, _)| *id);
    all.into_iter().map(|(_, info)| info).collect()
}

impl PartialEq for Client {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Client {}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({} x {})", self.state().gates.len(), self.platform())
    }
}
