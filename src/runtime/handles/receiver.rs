//! The outfeed receiver, as the application sees it.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures::future::join_all;

use crate::channel::OutfeedStatistics;
use crate::error::Result;
use crate::host::fork;
use crate::outfeed::{Filter, Hub, Subscription};
use crate::runtime::running::deadline::within;
use crate::runtime::state::client_state::ClientState;
use crate::runtime::state::statistics::ShutdownReport;
use crate::tensor::Shape;

/// Hears the outfeed of one or several clients, and hands it to subscriptions.
///
/// It runs a listener task for each device, and holds a bounded number of bytes. Every client has
/// [one of its own](crate::Client::receiver). Dropping the last clone of any other never blocks:
/// its streams end after what they hold, and its callbacks are not called again.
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
    pub(super) hub: Arc<Hub>,
    pub(super) clients: Arc<[Weak<ClientState>]>,
}

impl OutfeedReceiver {
    pub(crate) fn of(state: &Arc<ClientState>) -> Self {
        Self { hub: state.hub.clone(), clients: [Arc::downgrade(state)].into() }
    }

    /// Every message that its clients produce from now on.
    pub fn subscribe(&self) -> Subscription {
        self.hub.subscribe(Filter::All)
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

pub(crate) fn discard_queued(hub: &Hub) -> ShutdownReport {
    let before = hub.budget.statistics();
    hub.budget.discard_queued();
    let after = hub.budget.statistics();
    ShutdownReport {
        cancelled_executions: 0,
        discarded_messages: after.discarded_messages - before.discarded_messages,
        discarded_bytes: after.discarded_bytes - before.discarded_bytes,
    }
}
