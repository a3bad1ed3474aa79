//! The outfeed receiver, as the application sees it.

use std::fmt;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures::future::{Either, join_all, select};

use super::state::State;
use super::{Client, Executable, ShutdownReport};
use crate::channel::OutfeedStatistics;
use crate::config::OutfeedConfig;
use crate::error::{Result, ensure, err};
use crate::host::{background, fork};
use crate::outfeed::{Filter, Hub, Subscription};
use crate::tensor::Shape;

/// Hears the outfeed of one or several clients, and hands it to subscriptions.
///
/// It runs a listener task for each device, and holds a bounded number of bytes. Every client has
/// [one of its own](Client::receiver). Dropping the last clone of any other never blocks: its
/// streams end after what they hold, and its callbacks are not called again.
///
/// ```
/// use hlostream::{Client, Config, Program};
///
/// # #[tokio::main] async fn main() -> hlostream::Result<()> {
/// let client = Client::new(Config::default())?;
/// let echo = client.compile(Program::text(
///     r#"func.func @main(%x: tensor<i32>) {
///          stablehlo.custom_call @hlostream.outfeed(%x)
///            {has_side_effect = true, mhlo.backend_config = {consumer = 3 : i32}}
///            : (tensor<i32>) -> ()
///          return
///        }"#,
/// )).await?;
/// let mut messages = client.receiver().subscribe_to(&echo, 3)?;
/// echo.call().arg(0, 7).await?;
/// assert_eq!(messages.next().await.unwrap().scalar::<i32>()?, 7);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct OutfeedReceiver {
    hub: Arc<Hub>,
    clients: Arc<[Weak<State>]>,
}

impl OutfeedReceiver {
    /// Starts a receiver over `clients`, which it does not keep alive. Its callbacks run under the
    /// host lock of the first.
    ///
    /// Fails if there is no client, one is given twice, or one has shut down.
    pub fn start(clients: &[Client], config: &OutfeedConfig) -> Result<Self> {
        let first = clients.first();
        let first = first.ok_or_else(|| err!(InvalidArgument, "a receiver needs a client"))?;
        let hub = Hub::new(config, first.references().clone());
        for (index, client) in clients.iter().enumerate() {
            let repeated = clients[..index].contains(client);
            ensure!(!repeated, InvalidArgument, "client {index} was already given");
            let state = client.state();
            state.check_open()?;
            hub.listen(&state.switchboard, state.gates.len(), &state.runtime);
        }
        let clients = clients.iter().map(|client| Arc::downgrade(client.state())).collect();
        Ok(Self { hub, clients })
    }

    pub(super) fn of(state: &Arc<State>) -> Self {
        Self { hub: state.hub.clone(), clients: [Arc::downgrade(state)].into() }
    }

    /// Every message that its clients produce from now on.
    pub fn subscribe(&self) -> Subscription {
        self.hub.subscribe(Filter::All)
    }

    /// The messages for `consumer` from now on, from every execution of `executable` and of the
    /// handles bound from it.
    ///
    /// Fails if the program has no such consumer, or belongs to a client that this does not hear.
    pub fn subscribe_to(&self, executable: &Executable, consumer: u32) -> Result<Subscription> {
        let state = Arc::as_ptr(executable.client().state());
        let heard = self.clients.iter().any(|client| client.as_ptr() == state);
        ensure!(heard, InvalidArgument, "the receiver does not hear this executable's client");
        if !executable.is_symbolic() {
            let known = executable.consumers()?.iter().any(|known| known.id == consumer);
            ensure!(known, InvalidArgument, "the program has no outfeed consumer {consumer}");
        }
        Ok(self.hub.subscribe(Filter::Consumer { executable: executable.id(), consumer }))
    }

    /// Holds `consumer` to these shapes across programs: launching one that sends it others then
    /// fails. So does registering others, with an error that shows both.
    pub fn register(&self, consumer: u32, shapes: &[Shape]) -> Result<()> {
        self.hub.register(consumer, shapes)
    }

    /// The figures so far.
    pub fn statistics(&self) -> OutfeedStatistics {
        self.hub.budget.statistics()
    }

    /// Waits for the executions with outfeed that are in flight, and for the callbacks to have had
    /// all their messages, then stops listening. Streams can still be read to their end.
    ///
    /// It does not hold the host lock. Dropping the future leaves the receiver running.
    pub async fn shutdown(&self) {
        self.finish(None).await;
    }

    /// Like [`shutdown`](Self::shutdown), but after `timeout` it discards the messages that are
    /// unread, and says how many. It cancels no execution. Dropping the future discards nothing.
    pub async fn shutdown_timeout(&self, timeout: Duration) -> ShutdownReport {
        self.finish(Instant::now().checked_add(timeout)).await
    }

    async fn finish(&self, deadline: Option<Instant>) -> ShutdownReport {
        if fork::is_child() {
            return ShutdownReport::default();
        }
        let clients = self.clients.iter().filter_map(Weak::upgrade);
        let tokens: Vec<_> = clients.flat_map(|c| c.in_flight(|l| l.has_outfeed)).collect();
        let drain = async {
            join_all(tokens).await;
            self.hub.close();
            self.hub.budget.callbacks_settled().await;
            self.hub.budget.retire_callbacks();
        };
        if within(deadline, drain).await {
            return ShutdownReport::default();
        }
        self.hub.close();
        discard_queued(&self.hub)
    }
}

impl fmt::Debug for OutfeedReceiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OutfeedReceiver").field(&self.statistics()).finish()
    }
}

/// Whether `work` ends by the deadline.
pub(super) async fn within(deadline: Option<Instant>, work: impl Future) -> bool {
    let late = match deadline {
        Some(deadline) => Either::Left(background::sleep_until(deadline)),
        None => Either::Right(std::future::pending()),
    };
    matches!(select(pin!(work), pin!(late)).await, Either::Left(_))
}

pub(super) fn discard_queued(hub: &Hub) -> ShutdownReport {
    let before = hub.budget.statistics();
    hub.budget.discard_queued();
    let after = hub.budget.statistics();
    ShutdownReport {
        cancelled_executions: 0,
        discarded_messages: after.discarded_messages - before.discarded_messages,
        discarded_bytes: after.discarded_bytes - before.discarded_bytes,
    }
}
