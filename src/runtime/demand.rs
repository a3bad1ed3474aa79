//! Who waits for a compile, and giving it up when nobody does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::state::State;
use crate::error::{Result, ensure};
use crate::host::background;
use crate::pool::{self, Task};

/// How long a compile that has begun goes on after its last waiter has left. Without this, requests
/// whose timeouts are shorter than the compile could never succeed, however often they were retried.
const GRACE: Duration = Duration::from_secs(1);

/// The demand for one compile.
pub(super) struct Demand(Mutex<Waiters>);

struct Waiters {
    count: usize,
    last_left: Instant,
    have_given_up: bool,
}

/// Keeps a compile going.
pub(super) struct Waiter(Arc<Demand>);

impl Waiter {
    /// The first waiter for a new compile.
    pub(super) fn first() -> Self {
        let waiters = Waiters { count: 1, last_left: Instant::now(), have_given_up: false };
        Self(Arc::new(Demand(Mutex::new(waiters))))
    }

    pub(super) fn demand(&self) -> &Arc<Demand> {
        &self.0
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut waiters = self.0.0.lock();
        waiters.count -= 1;
        waiters.last_left = Instant::now();
    }
}

impl Demand {
    /// Another waiter, unless the compile has been given up.
    pub(super) fn join(self: &Arc<Self>) -> Option<Waiter> {
        let mut waiters = self.0.lock();
        (!waiters.have_given_up).then(|| {
            waiters.count += 1;
            Waiter(self.clone())
        })
    }

    /// Fails, now and from now on, if nobody has waited for `grace`.
    fn check(&self, grace: Duration) -> Result<()> {
        let mut waiters = self.0.lock();
        waiters.have_given_up |= waiters.count == 0 && waiters.last_left.elapsed() >= grace;
        ensure!(!waiters.have_given_up, Cancelled, "nobody waits for the compile");
        Ok(())
    }

    /// Has `compile` called on a thread for compiles, where [`pool::check`] fails once it is not
    /// wanted or the client has stopped. That may be so from the start.
    pub(super) fn queue(
        self: &Arc<Self>,
        state: &Arc<State>,
        compile: impl FnOnce(&State) + Send + 'static,
    ) -> Result<()> {
        let task = Arc::new(Compile { demand: self.clone(), state: state.clone() });
        let span = tracing::Span::current();
        background::queue_compile(move || {
            let _span = span.enter();
            let _counted = task.state.compiles.subscribe();
            // One that has not begun gets no grace.
            let _ = task.demand.check(Duration::ZERO);
            pool::on_behalf_of(&(task.clone() as Arc<dyn Task>), || compile(&task.state));
        })
    }
}

struct Compile {
    demand: Arc<Demand>,
    state: Arc<State>,
}

impl Task for Compile {
    fn priority(&self) -> usize {
        0
    }

    fn check(&self) -> Result<()> {
        self.state.stopped.get().map_or(Ok(()), |reason| Err(reason.clone()))?;
        self.demand.check(GRACE)
    }
}
