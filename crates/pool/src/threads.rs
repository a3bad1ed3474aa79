//! Threads for work that may block. They start when needed, and end soon after.
//!
//! Unlike tokio's blocking pool, this reports a thread that cannot start as an error, and does not
//! answer a burst of short jobs with a thread for each.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use hlostream_ir::error::{Error, Result, err};
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;

use super::fork;

pub(crate) const NAME: &str = "hlostream-host";
/// How long a thread waits for another job.
const KEEP_ALIVE: Duration = Duration::from_secs(1);

type BlockingJob = Box<dyn FnOnce() + Send>;

pub(crate) struct Threads {
    /// With a limit, jobs may queue. With none, each gets a thread at once or is refused.
    limit: Option<usize>,
    stack_bytes: usize,
    /// The runtime whose context the jobs have.
    runtime: fn() -> Result<&'static Handle>,
    state: Mutex<ThreadsState>,
}

struct ThreadsState {
    jobs: VecDeque<BlockingJob>,
    /// The last to become idle is woken first, so that the others reach their end.
    idle: Vec<Thread>,
    count: usize,
    /// Threads that have been started or woken, and have not yet looked for a job.
    arriving: usize,
}

pub(crate) fn cannot_start(cause: std::io::Error) -> Error {
    err!(Io, "cannot start a thread: {cause}").caused_by(cause)
}

impl Threads {
    pub(crate) const fn new(
        limit: Option<usize>,
        stack_bytes: usize,
        runtime: fn() -> Result<&'static Handle>,
    ) -> Self {
        let state = ThreadsState { jobs: VecDeque::new(), idle: Vec::new(), count: 0, arriving: 0 };
        Self { limit, stack_bytes, runtime, state: Mutex::new(state) }
    }

    /// Has `job` run, or drops it here and fails.
    pub(crate) fn run(&'static self, job: impl FnOnce() + Send + 'static) -> Result<()> {
        fork::check()?;
        let mut state = self.state.lock();
        let may_queue = self.limit.is_some();
        if !may_queue || state.arriving == 0 {
            let called = self.call_thread(&mut state);
            if !may_queue || state.count == 0 {
                called?;
            }
        }
        state.jobs.push_back(Box::new(job));
        Ok(())
    }

    /// Wakes or starts a thread, unless all that may exist are busy.
    fn call_thread(&'static self, state: &mut ThreadsState) -> Result<()> {
        if let Some(thread) = state.idle.pop() {
            thread.unpark();
        } else if self.limit.is_none_or(|limit| state.count < limit) {
            let builder = thread::Builder::new().name(NAME.into()).stack_size(self.stack_bytes);
            builder.spawn(|| self.serve()).map_err(cannot_start)?;
            state.count += 1;
        } else {
            return Ok(());
        }
        state.arriving += 1;
        Ok(())
    }

    fn serve(&'static self) {
        // Callbacks and destructors may use tokio.
        let _context = (self.runtime)().ok().map(|handle| handle.enter());
        let mut state = self.state.lock();
        loop {
            state.arriving -= 1;
            while let Some(job) = state.jobs.pop_front() {
                // This job may block, so the next must not depend on this thread.
                if !state.jobs.is_empty() && state.arriving == 0 {
                    let _ = self.call_thread(&mut state);
                }
                MutexGuard::unlocked(&mut state, || drop(catch_unwind(AssertUnwindSafe(job))));
            }
            if !Self::wait_for_call(&mut state) {
                state.count -= 1;
                return;
            }
        }
    }

    /// Says whether this thread was woken before its time ran out.
    fn wait_for_call(state: &mut MutexGuard<ThreadsState>) -> bool {
        let own = thread::current();
        let deadline = Instant::now() + KEEP_ALIVE;
        state.idle.push(own.clone());
        while let Some(at) = state.idle.iter().position(|idle| idle.id() == own.id()) {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                state.idle.remove(at);
                return false;
            };
            MutexGuard::unlocked(state, || thread::park_timeout(left));
        }
        true
    }
}
