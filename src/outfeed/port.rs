//! The producer's end of outfeed: one for each device of an execution.

use std::sync::Arc;

use super::{Switchboard, Tap};
use crate::channel::{Account, Message, Tensors};

pub(crate) struct Port {
    switchboard: Arc<Switchboard>,
    executable: u64,
    execution: u64,
    device: usize,
    /// The execution's own stream.
    private: Option<Tap>,
    /// The switchboard's version when `routes` were looked up.
    version: u64,
    routes: Vec<Route>,
}

/// The subscribers of one consumer id.
pub(crate) struct Route {
    consumer: u32,
    execution: u64,
    device: usize,
    taps: Vec<Tap>,
    accounts: Vec<Arc<Account>>,
}

impl Port {
    pub(crate) fn new(
        switchboard: Arc<Switchboard>,
        executable: u64,
        execution: u64,
        device: usize,
        private: Option<Tap>,
    ) -> Self {
        Self { switchboard, executable, execution, device, private, version: 0, routes: Vec::new() }
    }

    /// Brings the route of `consumer` up to date, and returns its index for [`route`](Self::route).
    pub(crate) fn look_up(&mut self, consumer: u32) -> usize {
        let version = self.switchboard.version();
        if version != self.version {
            self.flush();
            self.routes.clear();
            self.version = version;
        }
        self.routes.binary_search_by_key(&consumer, |route| route.consumer).unwrap_or_else(|at| {
            let mut taps = self.switchboard.taps(self.executable, consumer);
            taps.extend(self.private.clone());
            let mut accounts: Vec<_> = taps.iter().map(|tap| tap.account.clone()).collect();
            Account::sort(&mut accounts);
            let execution = self.execution;
            let device = self.device;
            self.routes.insert(at, Route { consumer, execution, device, taps, accounts });
            at
        })
    }

    pub(crate) fn route(&self, index: usize) -> &Route {
        &self.routes[index]
    }

    /// Hurries on what was sent, because the execution is about to wait or end.
    pub(crate) fn flush(&self) {
        let taps = self.routes.iter().flat_map(|route| &route.taps);
        taps.for_each(|tap| tap.inboxes[self.device].flush());
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.flush();
    }
}

impl Route {
    pub(crate) fn is_unheard(&self) -> bool {
        self.taps.is_empty()
    }

    pub(crate) fn try_reserve(&self, bytes: usize) -> bool {
        Account::try_reserve(&self.accounts, bytes).is_ok()
    }

    pub(crate) async fn reserve(&self, bytes: usize) {
        Account::reserve(&self.accounts, bytes).await;
    }

    /// Gives back a reservation whose message could not be made.
    pub(crate) fn refund(&self, bytes: usize) {
        self.accounts.iter().for_each(|account| account.refund(bytes));
    }

    /// Sends a message for which `bytes` were reserved.
    pub(crate) fn send(&self, tensors: Tensors, bytes: usize) {
        let Self { consumer, execution, device, .. } = *self;
        let message = Message { device: device as u32, consumer, execution, tensors };
        for (tap, message) in self.taps.iter().zip(std::iter::repeat_n(message, self.taps.len())) {
            tap.inboxes[device].post(&tap.sender, message, bytes);
        }
    }
}
