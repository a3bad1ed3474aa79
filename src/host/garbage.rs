//! The queue of dropped host objects, and the task that destroys them.
//!
//! Objects leave the queue under the host lock, or are leaked if that cannot be had.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::select;

use super::HostLock;
use super::background::{self, offload, panic_message};
use super::sync::{Mutex, Notify};
use crate::config::GarbageConfig;

/// Figures for the garbage of one [`ReferenceManager`](crate::ReferenceManager).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GarbageStatistics {
    /// Objects that have been dropped and not yet destroyed.
    pub pending: u64,
    /// Objects destroyed under the host lock.
    pub destroyed: u64,
    /// Objects left alone because the host lock could not be taken.
    pub leaked: u64,
    /// Batches destroyed.
    pub collections: u64,
}

pub(super) struct Garbage {
    pub lock: Arc<dyn HostLock>,
    config: GarbageConfig,
    queue: Mutex<GarbageQueue>,
    changed: Notify,
}

#[derive(Default)]
struct GarbageQueue {
    objects: Vec<Box<dyn Send>>,
    bytes: usize,
    closed: bool,
    statistics: GarbageStatistics,
}

impl Garbage {
    pub(super) fn new(lock: Arc<dyn HostLock>, config: GarbageConfig) -> Self {
        Self { lock, config, queue: Mutex::default(), changed: Notify::default() }
    }

    fn is_due(&self, queue: &GarbageQueue) -> bool {
        queue.objects.len() >= self.config.max_objects || queue.bytes >= self.config.max_bytes
    }

    pub(super) fn add(&self, object: Box<dyn Send>, size_bytes: usize) {
        let mut queue = self.queue.lock();
        queue.objects.push(object);
        queue.bytes = queue.bytes.saturating_add(size_bytes);
        queue.statistics.pending += 1;
        let wake = queue.objects.len() == 1 || self.is_due(&queue);
        drop(queue);
        if wake {
            self.changed.notify_one();
        }
    }

    pub(super) fn close(&self) {
        self.queue.lock().closed = true;
        self.changed.notify_one();
    }

    /// Waits until the queue is closed or meets `condition`, and says whether it is still open.
    async fn until(&self, condition: impl Fn(&GarbageQueue) -> bool) -> bool {
        loop {
            {
                let queue = self.queue.lock();
                if queue.closed || condition(&queue) {
                    return !queue.closed;
                }
            }
            self.changed.notified().await;
        }
    }

    /// Waits until a collection is due, and says whether there can be another after it.
    async fn until_due<D: Future>(&self, delay: impl FnOnce() -> D) -> bool {
        let open = self.until(|queue| !queue.objects.is_empty()).await;
        select(pin!(self.until(|queue| self.is_due(queue))), pin!(delay())).await;
        open
    }

    pub(super) async fn run(self: Arc<Self>) {
        let delay = Duration::from_millis(self.config.max_delay_ms);
        let mut open = true;
        while open {
            open = self.until_due(|| background::sleep(delay)).await;
            let this = self.clone();
            // A lock that panics, or a thread that cannot start, leaves the objects for the next try.
            let collect = move || {
                this.collect();
                Ok(())
            };
            if self.statistics().pending > 0 && offload(collect).await.is_err() {
                background::sleep(delay).await;
            }
        }
    }

    pub(super) fn statistics(&self) -> GarbageStatistics {
        self.queue.lock().statistics
    }

    pub(super) fn collect_if_due(&self) -> bool {
        let due = self.is_due(&self.queue.lock());
        if due {
            self.collect();
        }
        due
    }

    pub(super) fn collect(&self) {
        // Objects that another thread is destroying still count, so this waits for that thread.
        if self.queue.lock().statistics.pending == 0 {
            return;
        }
        let _span = tracing::debug_span!("collect_garbage").entered();
        if self.lock.with_lock(&mut || while self.destroy_batch() {}).is_err() {
            let objects = self.take_batch();
            let statistics = &mut self.queue.lock().statistics;
            statistics.pending -= objects.len() as u64;
            statistics.leaked += objects.len() as u64;
            std::mem::forget(objects);
        }
    }

    fn take_batch(&self) -> Vec<Box<dyn Send>> {
        let mut queue = self.queue.lock();
        queue.bytes = 0;
        std::mem::take(&mut queue.objects)
    }

    /// Says whether there was anything, in which case destructors may have queued more.
    fn destroy_batch(&self) -> bool {
        let objects = self.take_batch();
        let count = objects.len() as u64;
        for object in objects {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| drop(object))) {
                tracing::error!("a host object's destructor panicked: {}", panic_message(&*panic));
            }
        }
        let statistics = &mut self.queue.lock().statistics;
        statistics.pending -= count;
        statistics.destroyed += count;
        statistics.collections += u64::from(count > 0);
        count > 0
    }
}

#[cfg(test)]
mod models {
    use std::future::{pending, ready};

    use super::*;
    use crate::error::Result;
    use crate::host::model::{block_on, check, spawn};
    use crate::host::sync::SetOnce;

    #[derive(Default)]
    struct Lock(Mutex<()>);

    impl HostLock for Lock {
        fn with_lock(&self, work: &mut dyn FnMut()) -> Result<()> {
            let _held = self.0.lock();
            work();
            Ok(())
        }

        fn without_lock(&self, wait: &mut (dyn FnMut() + Send)) {
            wait();
        }
    }

    struct Object(Arc<SetOnce<()>>);

    impl Drop for Object {
        fn drop(&mut self) {
            self.0.set(()).unwrap();
        }
    }

    /// Drops an object, and returns what is set once that is destroyed.
    fn drop_one(garbage: &Garbage) -> Arc<SetOnce<()>> {
        let destroyed = Arc::<SetOnce<()>>::default();
        garbage.add(Box::new(Object(destroyed.clone())), 0);
        destroyed
    }

    /// Runs `host`, which drops two objects, beside a garbage task with a threshold of two.
    fn with_task<D: Future + 'static>(delay: fn() -> D, host: fn(&Arc<Garbage>)) {
        let config = GarbageConfig { max_objects: 2, ..GarbageConfig::default() };
        check(move || {
            let garbage = Arc::new(Garbage::new(Arc::new(Lock::default()), config.clone()));
            let own = garbage.clone();
            let task = spawn(move || {
                while block_on(own.until_due(delay)) {
                    own.collect();
                }
                own.collect();
            });
            host(&garbage);
            garbage.close();
            task.join().unwrap();
            let statistics = garbage.statistics();
            assert_eq!((statistics.destroyed, statistics.pending), (2, 0));
        });
    }

    #[test]
    fn reaching_the_threshold_from_two_threads_wakes_the_task() {
        with_task(pending::<()>, |garbage| {
            let own = garbage.clone();
            let other = spawn(move || drop_one(&own));
            block_on(drop_one(garbage).wait());
            other.join().unwrap();
        });
    }

    #[test]
    fn an_object_dropped_during_a_collection_starts_the_timer_again() {
        with_task(|| ready(()), |garbage| (0..2).for_each(|_| *block_on(drop_one(garbage).wait())));
    }

    #[test]
    fn collecting_waits_for_the_task_and_closing_leaves_nothing() {
        with_task(
            || ready(()),
            |garbage| {
                let destroyed = drop_one(garbage);
                garbage.collect();
                assert!(destroyed.initialized());
                drop_one(garbage);
            },
        );
    }
}
