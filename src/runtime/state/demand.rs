//! Who waits for a compile, and giving it up when nobody does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::error::{Result, ensure};

/// The demand for one compile.
pub(crate) struct Demand(Mutex<Waiters>);

struct Waiters {
    count: usize,
    last_left: Instant,
    have_given_up: bool,
}

/// Keeps a compile going.
pub(crate) struct CompileWaiter(Arc<Demand>);

impl CompileWaiter {
    /// The first waiter for a new compile.
    pub(crate) fn first() -> Self {
        let waiters = Waiters { count: 1, last_left: Instant::now(), have_given_up: false };
        Self(Arc::new(Demand(Mutex::new(waiters))))
    }

    pub(crate) fn demand(&self) -> &Arc<Demand> {
        &self.0
    }
}

impl Drop for CompileWaiter {
    fn drop(&mut self) {
        let mut waiters = self.0.0.lock();
        waiters.count -= 1;
        waiters.last_left = Instant::now();
    }
}

impl Demand {
    /// Another waiter, unless the compile has been given up.
    pub(crate) fn join(self: &Arc<Self>) -> Option<CompileWaiter> {
        let mut waiters = self.0.lock();
        (!waiters.have_given_up).then(|| {
            waiters.count += 1;
            CompileWaiter(self.clone())
        })
    }

    /// Fails, now and from now on, if nobody has waited for `grace`.
    pub(crate) fn check(&self, grace: Duration) -> Result<()> {
        let mut waiters = self.0.lock();
        waiters.have_given_up |= waiters.count == 0 && waiters.last_left.elapsed() >= grace;
        ensure!(!waiters.have_given_up, Cancelled, "nobody waits for the compile");
        Ok(())
    }
}
