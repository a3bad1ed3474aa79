//! Who hears what: the state of a receiver, and of each client that receivers listen to.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::Subscription;
use super::listener::{Inbox, Sender};
use crate::channel::{Account, Budget, list_shapes};
use crate::config::OutfeedConfig;
use crate::error::{Result, ensure};
use crate::host::ReferenceManager;
use crate::tensor::Shape;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Filter {
    All,
    Consumer { executable: u64, consumer: u32 },
}

/// One client's connection to one subscription, which ends when all its taps are gone.
#[derive(Clone)]
pub(crate) struct Tap {
    filter: Filter,
    pub(super) account: Arc<Account>,
    pub(super) sender: Sender,
    /// The receiver's inbox for each of the client's devices.
    pub(super) inboxes: Arc<[Arc<Inbox>]>,
}

/// The receivers and subscriptions that listen to one client.
#[derive(Default)]
pub(crate) struct Switchboard {
    connections: Mutex<Attachments>,
    /// Rises when the taps change, so that ports can keep what they have looked up.
    version: AtomicU64,
}

#[derive(Default)]
struct Attachments {
    hubs: Vec<Weak<Hub>>,
    taps: Vec<Tap>,
    closed: bool,
}

impl Switchboard {
    pub(super) fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Attachments) -> T) -> T {
        let mut connections = self.connections.lock();
        connections.taps.retain(|tap| !tap.sender.is_closed());
        connections.hubs.retain(|hub| hub.strong_count() > 0);
        self.version.fetch_add(1, Ordering::Release);
        change(&mut connections)
    }

    /// The live subscriptions to this consumer of this executable.
    pub(crate) fn taps(&self, executable: u64, consumer: u32) -> Vec<Tap> {
        let wanted = [Filter::All, Filter::Consumer { executable, consumer }];
        let hears = |tap: &&Tap| wanted.contains(&tap.filter) && !tap.sender.is_closed();
        self.connections.lock().taps.iter().filter(hears).cloned().collect()
    }

    pub(crate) fn hubs(&self) -> Vec<Arc<Hub>> {
        self.connections.lock().hubs.iter().filter_map(Weak::upgrade).collect()
    }

    /// Takes the client out of every subscription, once the messages on their way have arrived.
    pub(crate) fn close(&self) {
        let taps = self.change(|connections| {
            connections.closed = true;
            std::mem::take(&mut connections.taps)
        });
        drop(taps);
    }
}

/// A receiver: one budget, and a listener for each device of each client.
pub(crate) struct Hub {
    pub(crate) budget: Arc<Budget>,
    references: ReferenceManager,
    /// Empty once the hub is closed.
    lines: Mutex<Vec<Line>>,
    shapes: DashMap<u32, Vec<Shape>>,
}

struct Line {
    switchboard: Arc<Switchboard>,
    inboxes: Arc<[Arc<Inbox>]>,
}

impl Line {
    fn tap(&self, filter: Filter, account: &Arc<Account>, sender: &Sender) -> Tap {
        let inboxes = self.inboxes.clone();
        Tap { filter, account: account.clone(), sender: sender.clone(), inboxes }
    }
}

impl Hub {
    /// Callbacks will run under the lock of `references`.
    pub(crate) fn new(config: &OutfeedConfig, references: ReferenceManager) -> Arc<Self> {
        let budget = Budget::new(config.max_queue_size_bytes, config.subscription_bytes);
        Arc::new(Self { budget, references, lines: Mutex::default(), shapes: DashMap::new() })
    }

    /// Starts listening to a client, with a task on `runtime` for each of its devices.
    pub(crate) fn listen(
        self: &Arc<Self>,
        switchboard: &Arc<Switchboard>,
        devices: usize,
        runtime: &Handle,
    ) {
        let inboxes = (0..devices).map(|_| Inbox::listen(runtime)).collect();
        self.lines.lock().push(Line { switchboard: switchboard.clone(), inboxes });
        switchboard.change(|connections| connections.hubs.push(Arc::downgrade(self)));
    }

    fn open(&self) -> (Subscription, Arc<Account>, Sender) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let account = self.budget.open_account();
        (Subscription::new(account.clone(), receiver, self.references.clone()), account, sender)
    }

    pub(crate) fn subscribe(&self, filter: Filter) -> Subscription {
        let (subscription, account, sender) = self.open();
        for line in self.lines.lock().iter() {
            let tap = line.tap(filter, &account, &sender);
            line.switchboard.change(|connections| {
                connections.taps.extend((!connections.closed).then_some(tap));
            });
        }
        subscription
    }

    /// A subscription that hears only the holder of its tap, on the hub's first client. There is
    /// no tap once the hub is closed.
    pub(crate) fn subscribe_privately(&self) -> (Subscription, Option<Tap>) {
        let (subscription, account, sender) = self.open();
        let tap = self.lines.lock().first().map(|line| line.tap(Filter::All, &account, &sender));
        (subscription, tap)
    }

    /// Holds `consumer` to these shapes from now on.
    pub(crate) fn register(&self, consumer: u32, shapes: &[Shape]) -> Result<()> {
        self.shapes.entry(consumer).or_insert_with(|| shapes.to_vec());
        self.check(consumer, shapes)
    }

    pub(crate) fn check(&self, consumer: u32, shapes: &[Shape]) -> Result<()> {
        let Some(registered) = self.shapes.get(&consumer) else { return Ok(()) };
        ensure!(
            *registered == shapes,
            InvalidArgument,
            "outfeed consumer {consumer} is registered as {}, not {}",
            list_shapes(&*registered),
            list_shapes(shapes)
        );
        Ok(())
    }

    /// Stops listening. Subscriptions end after the messages that were already posted.
    pub(crate) fn close(&self) {
        let lines = std::mem::take(&mut *self.lines.lock());
        let mut taps = Vec::new();
        for line in &lines {
            line.switchboard.change(|connections| {
                connections.hubs.retain(|hub| !std::ptr::eq(hub.as_ptr(), self));
                let ours = |tap: &mut Tap| Arc::ptr_eq(&tap.inboxes, &line.inboxes);
                taps.extend(connections.taps.extract_if(.., ours));
            });
            line.inboxes.iter().for_each(|inbox| inbox.close());
        }
        // Running executions may hold these taps for a long time yet.
        taps.iter().for_each(|tap| drop(tap.sender.send(Vec::new())));
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        self.budget.stop_callbacks();
        self.close();
    }
}
