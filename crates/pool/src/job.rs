//! Sharing one kernel's pieces with idle threads.
//!
//! The owner never waits for a helper to arrive, only for those inside a piece to leave. It takes
//! pieces from the front and helpers take them from the back, so that from one kernel to the next a
//! thread tends to meet the data that is already in its cache.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{iter, ptr, thread};

use crate::sync::{AtomicUsize, Mutex, spin_loop};

/// Set in [`JobSlot::state`] while a job is on offer.
const OFFERED: usize = 1 << (usize::BITS - 1);

/// The indices of the pieces that one thread claims. It must do each one that it takes.
pub(crate) type ClaimedPieces<'a> = &'a mut dyn Iterator<Item = usize>;

struct SharedJob<'a> {
    help: &'a (dyn Fn(ClaimedPieces) + Sync),
    count: usize,
    /// Attempts to take a piece from either end; the first `count` succeed.
    claims: AtomicUsize,
    taken_from_back: AtomicUsize,
    panic: Mutex<Option<thread::Result<()>>>,
}

impl SharedJob<'_> {
    fn lend(&self, mut next: impl FnMut() -> usize, work: impl FnOnce(ClaimedPieces)) {
        let claim = || (self.claims.fetch_add(1, Relaxed) < self.count).then(&mut next);
        let outcome = catch_unwind(AssertUnwindSafe(|| work(&mut iter::from_fn(claim))));
        if outcome.is_err() {
            *self.panic.lock() = Some(outcome);
        }
    }
}

/// Where one thread offers its job. Aligned so that neighbours share no cache line.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct JobSlot {
    /// [`OFFERED`], and the number of threads that are in [`help`](Self::help).
    state: AtomicUsize,
    /// The address of the job on offer.
    job: AtomicUsize,
}

impl JobSlot {
    /// Offers `count` pieces to threads that will `help`, and does its `own` share. It then calls
    /// `wait` now and then until the helpers have left. Only the slot's own thread may call this.
    pub(crate) fn run(
        &self,
        count: usize,
        help: &(dyn Fn(ClaimedPieces) + Sync),
        own: impl FnOnce(ClaimedPieces),
        wait: impl Fn(),
    ) -> thread::Result<()> {
        let job = SharedJob {
            help,
            count,
            claims: AtomicUsize::default(),
            taken_from_back: AtomicUsize::default(),
            panic: Mutex::default(),
        };
        self.job.store(ptr::from_ref(&job).expose_provenance(), Relaxed);
        self.state.fetch_add(OFFERED, Release);
        let mut front = 0..;
        job.lend(|| front.next().unwrap_or_default(), own);

        // One word orders this with each helper's arrival: either it finds the offer gone, or it
        // is counted here.
        self.state.fetch_sub(OFFERED, Relaxed);
        let mut spins = 0u32;
        while self.state.load(Acquire) > 0 {
            spins = spins.wrapping_add(1);
            if spins.is_multiple_of(256) {
                // The helpers still use this stack frame, so no panic may leave it.
                job.lend(|| 0, |_| wait());
            }
            spin_loop();
        }
        job.panic.lock().take().unwrap_or(Ok(()))
    }

    /// Works on the job on offer, and says whether there was one.
    pub(crate) fn help(&self) -> bool {
        if self.state.load(Relaxed) & OFFERED == 0 {
            return false;
        }
        if self.state.fetch_add(1, Acquire) & OFFERED != 0 {
            // SAFETY: the owner keeps the job alive until it has withdrawn it and seen no helper,
            // and this thread was counted before it was withdrawn.
            let job =
                unsafe { &*ptr::with_exposed_provenance::<SharedJob>(self.job.load(Relaxed)) };
            job.lend(|| job.count - 1 - job.taken_from_back.fetch_add(1, Relaxed), job.help);
        }
        self.state.fetch_sub(1, Release);
        // Stay out for a moment, so that the owner can see the slot free of helpers.
        (0..4).for_each(|_| std::hint::spin_loop());
        true
    }
}

#[cfg(test)]
mod models {
    use std::sync::Arc;

    use hlostream_model::{check, spawn};
    use loom::cell::UnsafeCell;

    use super::*;

    /// Loom fails the model if two accesses to one of these are not ordered.
    struct Visits(Vec<UnsafeCell<usize>>);

    // SAFETY: loom runs one thread at a time, and reports the races that this would allow.
    unsafe impl Sync for Visits {}

    impl Visits {
        fn add(&self, piece: usize) -> usize {
            // SAFETY: as for `Sync`.
            self.0[piece].with_mut(|visits| unsafe { visits.replace(*visits + 1) })
        }
    }

    /// Runs jobs of these sizes one after another, beside helpers that take at most `most` pieces.
    fn share(jobs: &'static [usize], helpers: usize, most: usize) {
        check(move || {
            let slot = Arc::new(JobSlot::default());
            let helper = |slot: Arc<JobSlot>| spawn(move || slot.help());
            let helpers: Vec<_> = iter::repeat_n(slot.clone(), helpers).map(helper).collect();
            for &count in jobs {
                let visits = Visits((0..count).map(|_| UnsafeCell::new(0)).collect());
                let visit = |piece| assert_eq!(visits.add(piece), 0);
                let help = |pieces: ClaimedPieces| pieces.take(most).for_each(visit);
                slot.run(count, &help, |pieces| pieces.for_each(visit), || ()).unwrap();
                assert!((0..count).all(|piece| visits.add(piece) == 1));
            }
            helpers.into_iter().for_each(|helper| _ = helper.join().unwrap());
        });
    }

    #[test]
    fn each_piece_is_done_once_and_before_the_owner_returns() {
        share(&[3], 2, usize::MAX);
    }

    #[test]
    fn a_helper_may_leave_early_or_arrive_between_two_jobs() {
        share(&[3, 2], 1, 1);
    }
}
