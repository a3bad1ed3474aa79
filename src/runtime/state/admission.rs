//! How much work a device takes on.
//!
//! A launch holds a [`Slot`] from the start, which bounds the work in hand. It asks for a
//! [`Permit`] to run only once its inputs are ready, so nothing that runs waits for what is queued.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::config::SchedulerConfig;
use crate::error::{Result, err};
use crate::host::sync::Mutex;

/// How urgent an execution is. A higher one is admitted first, and gets more turns on the threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// Background work.
    Low,
    /// The default.
    #[default]
    Normal,
    /// Work that somebody is waiting for.
    High,
}

/// Room for one launch on one device, from [`Device::reserve`](crate::Device::reserve). Give it to
/// [`Call::slot`](crate::Call::slot); dropping it gives the room back.
///
/// ```
/// # use hlostream::*;
/// # async fn example(device: Device, model: Executable) -> Result<()> {
/// let slot = device.reserve().await?; // Waits, where launching would fail as `Overloaded`.
/// let outputs = model.call().slot(slot).await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Slot(OwnedSemaphorePermit);

pub(crate) struct AdmissionGate {
    slots: Arc<Semaphore>,
    slot_count: usize,
    max_running: usize,
    queue: Mutex<AdmissionQueue>,
}

#[derive(Default)]
struct AdmissionQueue {
    running: usize,
    /// By priority. There are waiters only while `running` is at its limit.
    waiters: [VecDeque<oneshot::Sender<Permit>>; 3],
}

/// Leave to run on a device, which passes to the next waiter when dropped.
pub(crate) struct Permit(Option<Arc<AdmissionGate>>);

/// A place in a gate's queue. Dropping it gives up the place, or the permit if that has come.
pub(crate) enum AdmissionTicket {
    Admitted(Permit),
    Waiting(oneshot::Receiver<Permit>),
}

impl AdmissionGate {
    pub(crate) fn new(config: &SchedulerConfig) -> Arc<Self> {
        let slot_count = config.max_running + config.max_queued;
        let slots = Arc::new(Semaphore::new(slot_count));
        Arc::new(Self {
            slots,
            slot_count,
            max_running: config.max_running,
            queue: Mutex::default(),
        })
    }

    pub(crate) async fn reserve(&self) -> Result<Slot> {
        let slot = self.slots.clone().acquire_owned().await;
        slot.map(Slot).map_err(|_| err!(Closed, "the client has shut down"))
    }

    pub(crate) fn try_reserve(&self) -> Option<Slot> {
        self.slots.clone().try_acquire_owned().ok().map(Slot)
    }

    pub(crate) fn issued(&self, slot: &Slot) -> bool {
        Arc::ptr_eq(slot.0.semaphore(), &self.slots)
    }

    /// Fails those who wait for a slot, now and later.
    pub(crate) fn close(&self) {
        self.slots.close();
    }

    /// The launches in hand, and the slots reserved for launches to come.
    pub(crate) fn in_hand(&self) -> usize {
        self.slot_count - self.slots.available_permits()
    }

    /// Whether a launch would be admitted at once, whatever else became ready meanwhile.
    pub(crate) fn is_clear(&self) -> bool {
        self.in_hand() < self.max_running
    }

    pub(crate) fn running(&self) -> usize {
        self.queue.lock().running
    }

    pub(crate) fn enter(self: &Arc<Self>, priority: Priority) -> AdmissionTicket {
        let mut queue = self.queue.lock();
        if queue.running < self.max_running {
            queue.running += 1;
            return AdmissionTicket::Admitted(Permit(Some(self.clone())));
        }
        let waiters = &mut queue.waiters[priority as usize];
        // Sweeping out those who left, before growing, keeps the queue bounded at constant cost.
        if waiters.len() == waiters.capacity() {
            waiters.retain(|waiter| !waiter.is_closed());
            waiters.reserve(waiters.len());
        }
        let (sender, receiver) = oneshot::channel();
        waiters.push_back(sender);
        AdmissionTicket::Waiting(receiver)
    }

    /// The waiter that a freed permit goes to. If there is none, the permit is counted as free.
    fn next_waiter(&self) -> Option<oneshot::Sender<Permit>> {
        let mut queue = self.queue.lock();
        let waiter = queue.waiters.iter_mut().rev().find_map(VecDeque::pop_front);
        queue.running -= usize::from(waiter.is_none());
        waiter
    }
}

impl AdmissionTicket {
    pub(crate) async fn admitted(self) -> Result<Permit> {
        match self {
            Self::Admitted(permit) => Ok(permit),
            Self::Waiting(turn) => turn.await.map_err(|_| err!(Closed, "the device has gone")),
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Some(gate) = self.0.take() else { return };
        while let Some(waiter) = gate.next_waiter() {
            match waiter.send(Self(Some(gate.clone()))) {
                Ok(()) => return,
                // That waiter has left. Disarming the permit keeps this a loop, not a recursion.
                Err(mut refused) => refused.0 = None,
            }
        }
    }
}

#[cfg(test)]
mod models {
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;
    use crate::host::model::{block_on, check, spawn};
    use crate::host::sync::AtomicUsize;

    fn gate_for_one() -> Arc<AdmissionGate> {
        AdmissionGate::new(&SchedulerConfig { max_running: 1, ..SchedulerConfig::default() })
    }

    /// Waits to be admitted, and checks that nobody else is. Gives its place in the order.
    fn run(ticket: AdmissionTicket, steps: &AtomicUsize) -> usize {
        let _permit = block_on(ticket.admitted()).unwrap();
        let began = steps.fetch_add(1, SeqCst);
        assert_eq!(steps.fetch_add(1, SeqCst), began + 1);
        began / 2
    }

    #[test]
    fn all_who_enter_are_admitted_one_at_a_time() {
        check(|| {
            let gate = gate_for_one();
            let steps = Arc::<AtomicUsize>::default();
            let others = [Priority::Low, Priority::High].map(|priority| {
                let gate = gate.clone();
                let steps = steps.clone();
                spawn(move || run(gate.enter(priority), &steps))
            });
            run(gate.enter(Priority::Normal), &steps);
            others.into_iter().for_each(|other| _ = other.join().unwrap());
            assert_eq!(gate.running(), 0);
        });
    }

    #[test]
    fn a_waiter_that_leaves_as_its_turn_comes_passes_it_on_by_priority() {
        check(|| {
            let gate = gate_for_one();
            let steps = Arc::<AtomicUsize>::default();
            let [holder, low, normal, leaver] =
                [Priority::Low, Priority::Low, Priority::Normal, Priority::High]
                    .map(|priority| gate.enter(priority));
            let own_gate = gate.clone();
            let leaving = spawn(move || {
                // Taking the lock is the step that loom can order against the handing over.
                assert_eq!(own_gate.running(), 1);
                drop(leaver);
            });
            let own_steps = steps.clone();
            let last = spawn(move || run(low, &own_steps));
            drop(holder);
            assert_eq!((run(normal, &steps), last.join().unwrap()), (0, 1));
            leaving.join().unwrap();
            assert_eq!(gate.running(), 0);
        });
    }
}
