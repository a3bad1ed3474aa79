//! One poll of a future on one of the pool's threads, and how a long kernel gives way within it.
//!
//! A kernel cannot leave its thread's stack. So between its pieces the thread runs *guests* on top
//! of it: futures of a higher priority, and those that have been cancelled and only need a thread
//! to let go of their memory. Guests are thus nested no deeper than there are priorities.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use super::compute::{PoolState, Runnable};
use super::job::JobSlot;
use super::queue::PRIORITIES;
use super::scope::TaskScope;

/// Others wait this long before a kernel takes guests. Most kernels have ended by then, and a
/// thread that was helping has come free, which serves a guest better.
const GUEST_DELAY: Duration = Duration::from_millis(2);
/// How often the whole queue is searched for cancelled futures.
const SWEEP_PERIOD: Duration = Duration::from_millis(10);

pub(crate) struct Turn<'a> {
    pub pool: &'a PoolState,
    thread: usize,
    /// How many kernels lie interrupted beneath it.
    depth: usize,
    /// Since when others have been seen waiting, or have waited again after the last guests.
    waiting_since: Cell<Option<Instant>>,
    unswept: Cell<Duration>,
}

impl<'a> Turn<'a> {
    pub(crate) fn run(pool: &'a PoolState, thread: usize, depth: usize, runnable: Runnable) {
        let task = runnable.metadata().clone();
        let turn =
            Self { pool, thread, depth, waiting_since: Cell::new(None), unswept: Cell::default() };
        let scope = TaskScope { task: Some(&task), turn: Some(&turn), ..TaskScope::NONE };
        // The future is dropped by a panic, which its owner observes; the thread goes on.
        drop(catch_unwind(AssertUnwindSafe(|| scope.enter(|| runnable.run()))));
    }

    pub(crate) fn is_guest(&self) -> bool {
        self.depth > 0
    }

    /// Where this turn offers its kernels' pieces.
    pub(crate) fn slot(&self) -> Option<&'a JobSlot> {
        self.pool.jobs.get(self.depth * self.pool.threads + self.thread)
    }

    #[inline]
    pub(crate) fn others_wait(&self) -> bool {
        let waiting = self.pool.queue.has_work();
        if !waiting {
            self.waiting_since.set(None);
        }
        waiting
    }

    /// Runs guests, if others have waited long enough for a kernel of this `priority`.
    pub(crate) fn give_way(&self, priority: usize) {
        let now = Instant::now();
        let waited = now - self.waiting_since.get().unwrap_or(now);
        if self.waiting_since.get().is_some() && waited < GUEST_DELAY {
            return;
        }
        if waited >= GUEST_DELAY {
            self.unswept.set(self.unswept.get() + waited);
            if self.unswept.get() >= SWEEP_PERIOD {
                self.unswept.set(Duration::ZERO);
                self.run_cancelled();
            }
            self.run_more_urgent(priority, waited.min(2 * GUEST_DELAY));
        }
        self.waiting_since.set(Some(Instant::now()));
    }

    fn run_cancelled(&self) {
        loop {
            let cancelled = self.pool.queue.take_all(|queued| queued.metadata().check().is_err());
            if cancelled.is_empty() {
                return;
            }
            cancelled.into_iter().for_each(|runnable| self.host(runnable));
        }
    }

    /// As in the queue, each priority gets twice the time of the one below.
    fn run_more_urgent(&self, priority: usize, own_time: Duration) {
        let start = Instant::now();
        for above in (priority + 1..PRIORITIES).rev() {
            let share = own_time * (1 << (above - priority));
            let began = start.elapsed();
            while start.elapsed() - began < share
                && let Some(runnable) = self.pool.queue.take_first(above)
            {
                self.host(runnable);
            }
        }
    }

    fn host(&self, guest: Runnable) {
        self.pool.with_guest(|| Self::run(self.pool, self.thread, self.depth + 1, guest));
    }
}
