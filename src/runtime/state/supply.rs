//! Taking device memory in one step, and waiting for it only while that can help.
//!
//! Every launch that can make progress by itself has a [`Claim`] on the memory that it will let go
//! of. A request that does not fit waits while those claims could cover it, and otherwise fails,
//! since a parked launch may be waiting for the very caller that asks.

use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures::future::select;

use crate::error::{ErrorKind, Result};
use crate::host::background::{self, offload};
use crate::host::sync::{AtomicUsize, Notify};
use crate::memory::{Allocation, DeviceAllocator};

/// How long a request outwaits launches that are all parked. It covers the gaps in which one is
/// handing over to another, or has been woken and not yet run.
const GRACE: Duration = Duration::from_millis(100);
/// It also lasts this many attempts, because on a busy machine the time can pass with nothing run.
const GRACE_ATTEMPTS: u32 = 4;

/// A device's ordinal and a number of bytes.
pub(crate) type Request = (usize, usize);

pub(crate) struct Supply {
    pub allocator: Arc<dyn DeviceAllocator>,
    /// For each device. It can wrap below zero while claims change on two threads.
    claimed_bytes: Vec<AtomicUsize>,
    released: Notify,
    /// Requests wait in turn, and share what they learn, so that a long line fails promptly.
    line: tokio::sync::Mutex<FailedAttempts>,
}

/// The attempts that have failed since waiting last looked worthwhile.
struct FailedAttempts {
    since: Instant,
    count: u32,
}

impl FailedAttempts {
    fn none() -> Self {
        Self { since: Instant::now(), count: 0 }
    }
}

impl Supply {
    pub(crate) fn new(allocator: Arc<dyn DeviceAllocator>, devices: usize) -> Arc<Self> {
        Arc::new(Self {
            allocator,
            claimed_bytes: (0..devices).map(|_| AtomicUsize::default()).collect(),
            released: Notify::default(),
            line: FailedAttempts::none().into(),
        })
    }

    /// All the blocks or none, without blocking.
    pub(crate) fn try_allocate(&self, requests: &[Request]) -> Result<Vec<Allocation>> {
        self.attempt(requests, false)
    }

    fn attempt(&self, requests: &[Request], retry: bool) -> Result<Vec<Allocation>> {
        let allocate = |&(ordinal, bytes)| Allocation::new(&self.allocator, ordinal, bytes, retry);
        requests.iter().map(allocate).collect()
    }

    /// All the blocks or none. `relieve` is called, on a thread that may block, to free what it can.
    pub(crate) async fn allocate(
        self: &Arc<Self>,
        requests: &[Request],
        relieve: impl Fn() + Clone + Send + 'static,
    ) -> Result<Vec<Allocation>> {
        let attempt = || {
            let this = self.clone();
            let requests = requests.to_vec();
            let relieve = relieve.clone();
            offload(move || {
                this.try_allocate(&requests).or_else(|_| {
                    relieve();
                    this.attempt(&requests, true)
                })
            })
        };
        self.persist(requests, attempt, || background::sleep(GRACE / 4)).await
    }

    /// Repeats `attempt` while that can help: whenever a claim ends, and after each `nap`.
    async fn persist<A: Future<Output = Result<Vec<Allocation>>>, N: Future>(
        &self,
        requests: &[Request],
        attempt: impl Fn() -> A,
        nap: impl Fn() -> N,
    ) -> Result<Vec<Allocation>> {
        let is_short = |outcome: &Result<_>| {
            outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory)
        };
        let outcome = attempt().await;
        if !is_short(&outcome) || !self.could_ever_fit(requests) {
            return outcome;
        }
        let began = Instant::now();
        let mut failed = self.line.lock().await;
        if failed.since < began {
            *failed = FailedAttempts::none();
        }
        loop {
            let released = pin!(self.released.notified());
            let was_claimed = self.is_claimed(requests);
            let outcome = attempt().await;
            failed.count = failed.count.saturating_add(1);
            if was_claimed || outcome.is_ok() || self.is_claimed(requests) {
                *failed = FailedAttempts::none();
            }
            if !is_short(&outcome)
                || (failed.count >= GRACE_ATTEMPTS && failed.since.elapsed() >= GRACE)
            {
                return outcome;
            }
            select(released, pin!(nap())).await;
        }
    }

    fn could_ever_fit(&self, requests: &[Request]) -> bool {
        totals(requests).all(|(ordinal, bytes)| {
            self.allocator.statistics(ordinal).is_none_or(|memory| bytes <= memory.limit_bytes)
        })
    }

    /// Whether launches that are under way will free enough.
    fn is_claimed(&self, requests: &[Request]) -> bool {
        let claimed = |ordinal: usize| {
            self.claimed_bytes[ordinal].load(Relaxed).cast_signed().max(0).cast_unsigned()
        };
        totals(requests).any(|(ordinal, _)| claimed(ordinal) > 0)
            && totals(requests).all(|(ordinal, bytes)| {
                self.allocator.statistics(ordinal).is_none_or(|memory| {
                    let free = memory.limit_bytes.saturating_sub(memory.live_bytes);
                    bytes <= free.saturating_add(claimed(ordinal))
                })
            })
    }

    /// Notes a launch that works on `bytes` on each of `devices`.
    pub(crate) fn claim(self: &Arc<Self>, devices: Range<usize>, bytes: usize) -> Claim {
        let bytes = bytes.min(isize::MAX as usize >> 20) as isize;
        let claim = Claim { supply: self.clone(), devices, bytes, pauses: AtomicUsize::default() };
        claim.add(bytes);
        claim
    }
}

/// Sums requests, which are grouped by device.
fn totals(requests: &[Request]) -> impl Iterator<Item = Request> {
    let total = |group: &[Request]| group.iter().fold(0usize, |sum, r| sum.saturating_add(r.1));
    requests.chunk_by(|a, b| a.0 == b.0).map(move |group| (group[0].0, total(group)))
}

/// Drop it after the memory that it stands for.
pub(crate) struct Claim {
    supply: Arc<Supply>,
    devices: Range<usize>,
    bytes: isize,
    pauses: AtomicUsize,
}

pub(crate) struct Pause<'a>(&'a Claim);

impl Claim {
    fn add(&self, bytes: isize) {
        for claimed in &self.supply.claimed_bytes[self.devices.clone()] {
            claimed.fetch_add(bytes.cast_unsigned(), Relaxed);
        }
    }

    /// Suspends the claim while any part of the launch waits for something outside it.
    pub(crate) fn pause(&self) -> Pause<'_> {
        if self.pauses.fetch_add(1, Relaxed) == 0 {
            self.add(-self.bytes);
        }
        Pause(self)
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        if self.0.pauses.fetch_sub(1, Relaxed) == 1 {
            self.0.add(self.0.bytes);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.add(-self.bytes);
        self.supply.released.notify_waiters();
    }
}

#[cfg(test)]
mod models {
    use std::future::pending;

    use super::*;
    use crate::host::model::{block_on, check, spawn};
    use crate::memory::{MemoryPool, SystemMemory};

    const ALL: [Request; 1] = [(0, 64)];

    /// A supply with room for one block, and the step that stands for a use of its allocator.
    struct Scarce(Arc<Supply>, AtomicUsize);

    impl Scarce {
        fn new() -> Arc<Self> {
            let pool = MemoryPool::new(Arc::new(SystemMemory), [64], usize::MAX, None);
            Arc::new(Self(Supply::new(Arc::new(pool), 1), AtomicUsize::default()))
        }

        /// Takes the block as a launch does. It never naps, so a lost wake-up is a deadlock.
        fn take(&self) -> (Vec<Allocation>, Claim) {
            let claim = self.0.claim(0..1, 64);
            let attempt = async || {
                self.1.fetch_add(1, Relaxed);
                self.0.try_allocate(&ALL)
            };
            let pause = claim.pause();
            let blocks = block_on(self.0.persist(&ALL, &attempt, pending::<()>)).unwrap();
            drop(pause);
            (blocks, claim)
        }

        fn give_back(&self, (blocks, claim): (Vec<Allocation>, Claim)) {
            self.1.fetch_add(1, Relaxed);
            drop(blocks);
            drop(claim);
        }
    }

    #[test]
    fn launches_that_wait_for_one_block_all_get_it() {
        check(|| {
            let scarce = Scarce::new();
            let held = scarce.take();
            let waiters = [scarce.clone(), scarce.clone()]
                .map(|scarce| spawn(move || scarce.give_back(scarce.take())));
            scarce.give_back(held);
            waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
            assert_eq!(scarce.0.claimed_bytes[0].load(Relaxed), 0);
        });
    }

    #[test]
    fn a_claim_counts_once_none_of_its_replicas_is_parked() {
        check(|| {
            let scarce = Scarce::new();
            let claim = Arc::new(scarce.0.claim(0..1, 64));
            let own = claim.clone();
            let other = spawn(move || drop(own.pause()));
            let pause = claim.pause();
            drop(claim.pause());
            other.join().unwrap();
            assert!(!scarce.0.is_claimed(&ALL));
            drop(pause);
            assert_eq!(scarce.0.claimed_bytes[0].load(Relaxed), 64);
        });
    }
}
