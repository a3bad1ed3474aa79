//! The queue of futures that are ready to run, and the sleeping and waking of the pool's threads.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use crate::sync::{AtomicBool, AtomicUsize, Condvar, Mutex};

pub(crate) const PRIORITIES: usize = 3;

/// Which priority each turn favours: every level is served twice as often as the one below.
const TURNS: [usize; 7] = [2, 1, 2, 0, 2, 1, 2];

pub(crate) struct RunQueue<T> {
    lanes: Mutex<PriorityQueues<T>>,
    wake: Condvar,
    /// The total length of the lanes, for looking without the lock.
    queued: AtomicUsize,
    /// Threads that are awake and looking for work.
    searching: AtomicUsize,
    /// Threads that wait on `wake` and have not been notified. Changed only under the lock.
    sleeping: AtomicUsize,
    closed: AtomicBool,
}

struct PriorityQueues<T> {
    by_priority: [VecDeque<T>; PRIORITIES],
    turn: usize,
}

impl<T> Default for PriorityQueues<T> {
    fn default() -> Self {
        Self { by_priority: Default::default(), turn: 0 }
    }
}

impl<T> RunQueue<T> {
    pub(crate) fn new() -> Self {
        Self {
            lanes: Mutex::default(),
            wake: Condvar::default(),
            queued: AtomicUsize::default(),
            searching: AtomicUsize::default(),
            sleeping: AtomicUsize::default(),
            closed: AtomicBool::default(),
        }
    }

    /// Whether anything waits for a thread. It costs one relaxed load.
    pub(crate) fn has_work(&self) -> bool {
        self.queued.load(Relaxed) > 0
    }

    pub(crate) fn push(&self, priority: usize, item: T) {
        let mut lanes = self.lanes.lock();
        lanes.by_priority[priority].push_back(item);
        let queued = self.queued.fetch_add(1, Relaxed) + 1;
        // A searcher stops counting itself before it takes the lock to pop or sleep, so one that is
        // counted here will see this entry.
        if queued > self.searching.load(Relaxed) {
            self.notify(1);
        }
    }

    /// Takes the item of this priority that has waited longest, out of turn.
    pub(crate) fn take_first(&self, priority: usize) -> Option<T> {
        let mut lanes = self.lanes.lock();
        let item = lanes.by_priority[priority].pop_front()?;
        self.queued.fetch_sub(1, Relaxed);
        Some(item)
    }

    /// Takes every item that is `chosen`, out of turn.
    pub(crate) fn take_all(&self, chosen: impl Fn(&T) -> bool) -> Vec<T> {
        let mut lanes = self.lanes.lock();
        let mut taken = Vec::new();
        for lane in &mut lanes.by_priority {
            for _ in 0..lane.len() {
                match lane.pop_front() {
                    Some(item) if chosen(&item) => taken.push(item),
                    other => lane.extend(other),
                }
            }
        }
        self.queued.fetch_sub(taken.len(), Relaxed);
        taken
    }

    /// Sets up to `count` sleepers searching. It may miss one that is just falling asleep.
    pub(crate) fn rouse(&self, count: usize) {
        if self.sleeping.load(Relaxed) > 0 {
            let _lock = self.lanes.lock();
            self.notify(count);
        }
    }

    /// Ends every call of [`serve`](Self::serve).
    pub(crate) fn close(&self) {
        let _lock = self.lanes.lock();
        self.closed.store(true, Relaxed);
        self.notify(usize::MAX);
    }

    /// Wakes up to `count` sleepers. The lock must be held.
    fn notify(&self, count: usize) {
        for _ in 0..count.min(self.sleeping.load(Relaxed)) {
            self.sleeping.fetch_sub(1, Relaxed);
            self.wake.notify_one();
        }
    }

    /// The life of one thread. Between items it calls `search`, which says whether it saw work.
    pub(crate) fn serve(&self, run: impl Fn(T), search: impl Fn() -> bool) {
        let mut may_sleep = true;
        while !self.closed.load(Relaxed) {
            if let Some(item) = self.pop(may_sleep) {
                run(item);
            }
            self.searching.fetch_add(1, Relaxed);
            may_sleep = !search();
            self.searching.fetch_sub(1, Relaxed);
        }
    }

    /// Takes the next item. With none, it may sleep until there is work of any kind.
    fn pop(&self, may_sleep: bool) -> Option<T> {
        let mut lanes = self.lanes.lock();
        if !self.has_work() && may_sleep && !self.closed.load(Relaxed) {
            self.sleeping.fetch_add(1, Relaxed);
            self.wake.wait(&mut lanes);
        }
        let favoured = TURNS[lanes.turn];
        let item =
            [favoured, 2, 1, 0].into_iter().find_map(|at| lanes.by_priority[at].pop_front())?;
        lanes.turn = (lanes.turn + 1) % TURNS.len();
        self.queued.fetch_sub(1, Relaxed);
        Some(item)
    }
}

#[cfg(test)]
mod models {
    use std::sync::Arc;

    use hlostream_model::{SetOnce, block_on, check, spawn};

    use super::*;

    type Queue = RunQueue<Box<dyn FnOnce() + Send>>;

    /// Runs `application` beside two threads, and then closes the queue on them.
    fn with_threads(application: fn(&Arc<Queue>)) {
        check(move || {
            let queue = Arc::new(Queue::new());
            let threads = [queue.clone(), queue.clone()]
                .map(|queue| spawn(move || queue.serve(|item| item(), || queue.has_work())));
            application(&queue);
            queue.close();
            threads.into_iter().for_each(|thread| thread.join().unwrap());
        });
    }

    #[test]
    fn a_wake_is_not_lost_on_threads_that_search_or_fall_asleep() {
        with_threads(|queue| {
            queue.rouse(1);
            let done = Arc::new(SetOnce::default());
            let inner = queue.clone();
            let finish = done.clone();
            let resumed = Box::new(move || finish.set(()).unwrap());
            queue.push(0, Box::new(move || inner.push(2, resumed)));
            block_on(done.wait());
        });
    }

    #[test]
    fn a_busy_thread_does_not_leave_the_other_asleep_beside_work() {
        with_threads(|queue| {
            let second_ran = Arc::new(SetOnce::default());
            let awaited = second_ran.clone();
            let own = second_ran.clone();
            queue.push(1, Box::new(move || *block_on(awaited.wait())));
            queue.push(1, Box::new(move || own.set(()).unwrap()));
            block_on(second_ran.wait());
        });
    }

    #[test]
    fn closing_ends_threads_in_any_state() {
        with_threads(|queue| queue.push(1, Box::new(|| ())));
    }
}
