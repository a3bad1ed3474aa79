//! The compute pool: an executor for executions, whose idle threads help with large kernels.
//!
//! Waking a sleeping thread costs tens of microseconds, far more than the gap between two kernels,
//! so a thread that runs out of work keeps looking for a short while before it sleeps.
//!
//! Between two pieces of a kernel, a cancelled task stops, helpers leave for futures that wait, and
//! the kernel's own thread gives way to more urgent ones.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use hlostream_ir::error::{Result, err};
use hlostream_ir::interrupt::{self, Interrupts};

use super::job::{ClaimedPieces, JobSlot};
use super::queue::{PRIORITIES, RunQueue};
use super::scope::{self, Task, TaskScope};
use super::turn::Turn;

/// Outlasts the serial steps between two parallel kernels, and a round trip to the application.
const SEARCH_TIME: Duration = Duration::from_micros(250);

pub(crate) type Runnable = async_task::Runnable<Arc<dyn Task>>;

/// A handle to the pool. The threads end once the last handle is dropped, which never blocks.
#[derive(Clone)]
pub struct Pool(Arc<PoolOwner>);

struct PoolOwner(Arc<PoolState>);

pub(crate) struct PoolState {
    pub queue: RunQueue<Runnable>,
    pub threads: usize,
    /// One for each thread, and then as many again for each depth of guests.
    pub jobs: Box<[JobSlot]>,
    /// While there are none, only the first slots need to be searched.
    guests: AtomicUsize,
}

impl Pool {
    pub fn new(threads: usize) -> Result<Self> {
        interrupt::install(Interrupts { check: scope::check, checkpoint: scope::checkpoint });
        let pool = Self(Arc::new(PoolOwner(Arc::new(PoolState {
            queue: RunQueue::new(),
            threads,
            jobs: (0..threads * PRIORITIES).map(|_| JobSlot::default()).collect(),
            guests: AtomicUsize::new(0),
        }))));
        for index in 0..threads {
            let shared = Arc::clone(pool.shared());
            std::thread::Builder::new()
                .name(format!("hlostream-{index}"))
                .spawn(move || shared.work(index))
                .map_err(|cause| {
                    err!(Io, "cannot start compute thread {index}: {cause}").caused_by(cause)
                })?;
        }
        Ok(pool)
    }

    fn shared(&self) -> &Arc<PoolState> {
        &self.0.0
    }

    pub fn threads(&self) -> usize {
        self.shared().threads
    }

    /// Runs `future` on the pool, on behalf of `task`. Each time it is woken it joins the back of
    /// its priority's queue; that of a higher priority is served more often.
    pub fn spawn(&self, task: Arc<dyn Task>, future: impl Future<Output = ()> + Send + 'static) {
        let pool = self.clone();
        let priority = task.priority();
        let schedule = move |runnable| pool.shared().queue.push(priority, runnable);
        let builder = async_task::Builder::new().metadata(task);
        let (runnable, handle) = builder.spawn(|_| future, schedule);
        handle.detach();
        runnable.schedule();
    }

    /// Whether a future, or a kernel that gave way to the caller, is waiting for a thread.
    pub fn others_wait(&self) -> bool {
        self.shared().queue.has_work()
            || TaskScope::with_current(|scope| scope.turn.is_some_and(Turn::is_guest))
    }

    /// Calls `work` once for each index below `count`, here and on whichever threads are idle.
    ///
    /// There is a [`checkpoint`] before each call. So if the task is cancelled, this returns with
    /// some calls left out, and makes none when it is called again.
    pub fn for_each(&self, count: usize, work: &(dyn Fn(usize) + Sync)) {
        TaskScope::with_current(|scope| {
            let shared = &**self.shared();
            // Work that calls `for_each` again runs serially, since this thread's slot is taken.
            let turn = scope.turn.filter(|turn| !scope.in_piece && std::ptr::eq(turn.pool, shared));
            match turn.and_then(Turn::slot) {
                Some(slot) if count > 1 && shared.threads > 1 => {
                    shared.share(scope, slot, count, work)
                }
                _ => (0..count).take_while(|_| scope.checkpoint().is_ok()).for_each(work),
            }
        });
    }
}

impl Drop for PoolOwner {
    fn drop(&mut self) {
        self.0.queue.close();
    }
}

impl PoolState {
    fn work(self: Arc<Self>, thread: usize) {
        self.queue.serve(|runnable| Turn::run(&self, thread, 0, runnable), || self.search());
    }

    fn share(
        &self,
        scope: &TaskScope,
        slot: &JobSlot,
        count: usize,
        work: &(dyn Fn(usize) + Sync),
    ) {
        let TaskScope { task, workspace, .. } = *scope;
        let help = |pieces: ClaimedPieces| {
            let scope = TaskScope { task, workspace, turn: None, in_piece: true };
            scope.enter(|| {
                while !self.queue.has_work()
                    && scope.check().is_ok()
                    && let Some(piece) = pieces.next()
                {
                    work(piece);
                }
            });
        };
        let own = |pieces: ClaimedPieces| {
            // A sleeper missed here costs parallelism for one kernel, never progress.
            self.queue.rouse(count - 1);
            TaskScope { in_piece: true, ..*scope }.enter(|| {
                while scope.checkpoint().is_ok()
                    && let Some(piece) = pieces.next()
                {
                    work(piece);
                }
            });
        };
        let wait = || {
            let _ = scope.checkpoint();
            // A helper that takes this long may have lost its core to this very thread.
            std::thread::yield_now();
        };
        slot.run(count, &help, own, wait).unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }

    pub(crate) fn with_guest(&self, run: impl FnOnce()) {
        self.guests.fetch_add(1, Relaxed);
        run();
        self.guests.fetch_sub(1, Relaxed);
    }

    /// Helps with other threads' kernels until a future is queued (true) or all is quiet (false).
    fn search(&self) -> bool {
        let mut since = Instant::now();
        loop {
            for _ in 0..32 {
                if self.queue.has_work() {
                    return true;
                }
                let slots = match self.guests.load(Relaxed) {
                    0 => &self.jobs[..self.threads],
                    _ => &self.jobs[..],
                };
                // Guests come last, and are the more urgent.
                if slots.iter().rev().any(JobSlot::help) {
                    since = Instant::now();
                }
                std::hint::spin_loop();
            }
            if since.elapsed() > SEARCH_TIME {
                return false;
            }
            // The application's threads may be waiting for this core.
            std::thread::yield_now();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::atomic::Ordering;
    use std::sync::mpsc;

    use super::*;

    struct Wanted(usize);

    impl Task for Wanted {
        fn priority(&self) -> usize {
            self.0
        }

        fn check(&self) -> Result<()> {
            Ok(())
        }
    }

    #[test]
    fn every_index_is_visited_once_by_concurrent_jobs() {
        let pool = Pool::new(3).unwrap();
        let (sender, results) = mpsc::channel();
        for count in 0..200 {
            let inner = pool.clone();
            let sender = sender.clone();
            pool.spawn(Arc::new(Wanted(count % 3)), async move {
                let visits: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
                inner.for_each(count, &|index| {
                    inner.for_each(2, &|_| _ = visits[index].fetch_add(1, Ordering::Relaxed));
                });
                sender.send(visits.into_iter().all(|visits| visits.into_inner() == 2)).unwrap();
            });
        }
        drop(sender);
        assert_eq!(results.iter().filter(|&right| right).count(), 200);
    }

    #[test]
    fn a_panic_in_shared_work_reaches_the_owner_and_spares_the_pool() {
        let pool = Pool::new(2).unwrap();
        let (sender, results) = mpsc::channel();
        for bad in [0, 63, 64] {
            let inner = pool.clone();
            let sender = sender.clone();
            pool.spawn(Arc::new(Wanted(1)), async move {
                let work = || inner.for_each(64, &|index| assert_ne!(index, bad));
                sender.send(catch_unwind(AssertUnwindSafe(work)).is_err()).unwrap();
            });
            assert_eq!(results.recv().unwrap(), bad < 64);
        }
    }
}
