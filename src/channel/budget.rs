//! The byte budget of an outfeed receiver, shared by one account for each subscription.
//!
//! A producer reserves in all its subscribers' accounts or in none, so that waiting for a stalled
//! reader never ties up the room of a live one. An empty account admits any one message. Parked
//! producers are woken once half the room is free, so that a wake-up serves many messages.
//!
//! Lock order: the ledgers of several budgets are locked in order of address.

use std::pin::pin;
use std::sync::Arc;

use futures::future::select;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::host::sync::{Mutex, MutexGuard, Notify};

/// Figures for one outfeed receiver. A message counts once for each subscription that it goes to,
/// and its bytes include its bookkeeping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutfeedStatistics {
    /// Produced and not yet taken by a reader.
    pub queued_bytes: usize,
    /// The most that was ever queued.
    pub high_water_bytes: usize,
    /// Messages taken by readers.
    pub delivered_messages: u64,
    /// Times that an execution parked for lack of room.
    pub pauses: u64,
    /// Messages that nobody subscribed to, or that were left in a subscription when it ended.
    pub discarded_messages: u64,
    /// The bytes of those messages.
    pub discarded_bytes: u64,
}

pub(crate) struct Budget {
    limit_bytes: usize,
    account_limit_bytes: usize,
    ledger: Mutex<Ledger>,
    /// The receiver has room again.
    room: Notify,
    /// A callback's account has run empty.
    settled: Notify,
}

#[derive(Default)]
struct Ledger {
    /// The accounts that are open.
    balances: FxHashMap<u64, Balance>,
    next_id: u64,
    /// A producer waits for the receiver's room.
    crowded: bool,
    callbacks_stopped: bool,
    statistics: OutfeedStatistics,
}

#[derive(Default)]
struct Balance {
    bytes: usize,
    messages: u64,
    /// Set while a producer waits for this account to fall to so many bytes. Others wait with it,
    /// or small messages could starve a large one.
    resume_bytes: Option<usize>,
    /// A producer waits for the receiver's room, or for this account to run empty.
    crowded: bool,
    feeds_callback: bool,
}

/// One subscription's share of a budget.
pub(crate) struct Account {
    budget: Arc<Budget>,
    id: u64,
    room: Notify,
}

impl Budget {
    pub(crate) fn new(limit_bytes: usize, account_limit_bytes: usize) -> Arc<Self> {
        let room = Notify::default();
        let settled = Notify::default();
        Arc::new(Self { limit_bytes, account_limit_bytes, ledger: Mutex::default(), room, settled })
    }

    pub(crate) fn open_account(self: &Arc<Self>) -> Arc<Account> {
        let mut ledger = self.ledger.lock();
        let id = ledger.next_id;
        ledger.next_id += 1;
        ledger.balances.insert(id, Balance::default());
        Arc::new(Account { budget: self.clone(), id, room: Notify::default() })
    }

    pub(crate) fn statistics(&self) -> OutfeedStatistics {
        self.ledger.lock().statistics
    }

    /// Counts a message that went to nobody.
    pub(crate) fn count_discarded(&self, bytes: usize) {
        self.ledger.lock().discard(1, bytes);
    }

    /// Closes the accounts that hold messages, which are counted as discarded.
    pub(crate) fn discard_queued(&self) {
        self.close_where(self.ledger.lock(), |balance| balance.messages > 0);
    }

    /// Closes the accounts that feed callbacks, now and from now on.
    pub(crate) fn stop_callbacks(&self) {
        let mut ledger = self.ledger.lock();
        ledger.callbacks_stopped = true;
        self.close_where(ledger, |balance| balance.feeds_callback);
    }

    /// Lets the callbacks that have had all their messages end well, whatever stops the rest later.
    /// Nothing may be posted to them afterwards.
    pub(crate) fn retire_callbacks(&self) {
        let mut ledger = self.ledger.lock();
        ledger
            .balances
            .values_mut()
            .for_each(|balance| balance.feeds_callback &= balance.messages > 0);
    }

    fn close_where(&self, mut ledger: MutexGuard<'_, Ledger>, chosen: fn(&Balance) -> bool) {
        let chosen = ledger.balances.iter().filter(|(_, balance)| chosen(balance));
        let ids: Vec<u64> = chosen.map(|(&id, _)| id).collect();
        ids.into_iter().for_each(|id| ledger.close(id));
        drop(ledger);
        self.room.notify_waiters();
        self.settled.notify_waiters();
    }

    /// Waits until callbacks have handled every message produced for them.
    pub(crate) async fn callbacks_settled(&self) {
        let busy = |balance: &Balance| balance.feeds_callback && balance.messages > 0;
        loop {
            let settled = self.settled.notified();
            if !self.ledger.lock().balances.values().any(busy) {
                return;
            }
            settled.await;
        }
    }

    /// Whether `account` has room for `bytes`, after `others` more in the receiver. If not, it
    /// notes when to wake the producer.
    fn admits(&self, ledger: &mut Ledger, account: u64, bytes: usize, others: usize) -> bool {
        let Some(balance) = ledger.balances.get_mut(&account) else { return true };
        if balance.messages == 0 {
            return true;
        }
        let limit = self.account_limit_bytes;
        if balance.resume_bytes.is_some() || balance.bytes + bytes > limit {
            let resume = limit.saturating_sub(bytes).min(limit / 2);
            balance.resume_bytes = Some(balance.resume_bytes.map_or(resume, |r| r.min(resume)));
            return false;
        }
        let fits = ledger.statistics.queued_bytes + others + bytes <= self.limit_bytes;
        balance.crowded |= !fits;
        ledger.crowded |= !fits;
        fits
    }

    /// Whether the producers that wait for the receiver's room are to be woken now.
    fn relieves(&self, ledger: &mut Ledger) -> bool {
        ledger.statistics.queued_bytes <= self.limit_bytes / 2
            && std::mem::take(&mut ledger.crowded)
    }
}

impl Ledger {
    fn discard(&mut self, messages: u64, bytes: usize) {
        self.statistics.discarded_messages += messages;
        self.statistics.discarded_bytes += bytes as u64;
    }

    fn close(&mut self, account: u64) {
        if let Some(balance) = self.balances.remove(&account) {
            self.statistics.queued_bytes -= balance.bytes;
            self.discard(balance.messages, balance.bytes);
        }
    }

    fn charge(&mut self, account: u64, bytes: usize) {
        let Some(balance) = self.balances.get_mut(&account) else { return self.discard(1, bytes) };
        balance.bytes += bytes;
        balance.messages += 1;
        let statistics = &mut self.statistics;
        statistics.queued_bytes += bytes;
        statistics.high_water_bytes = statistics.high_water_bytes.max(statistics.queued_bytes);
    }
}

impl Account {
    /// Puts accounts in the order that reserving needs.
    pub(crate) fn sort(accounts: &mut [Arc<Self>]) {
        accounts.sort_by_key(|account| Arc::as_ptr(&account.budget));
    }

    /// Charges one message to each of the sorted `accounts`, or returns one that has no room. A
    /// closed account counts the message as discarded.
    pub(crate) fn try_reserve(accounts: &[Arc<Self>], bytes: usize) -> Result<(), &Self> {
        let groups = || accounts.chunk_by(|a, b| Arc::ptr_eq(&a.budget, &b.budget));
        let mut ledgers = SmallVec::<[MutexGuard<'_, Ledger>; 2]>::new();
        for group in groups() {
            let budget = &group[0].budget;
            let mut ledger = budget.ledger.lock();
            for (earlier, account) in group.iter().enumerate() {
                if !budget.admits(&mut ledger, account.id, bytes, earlier * bytes) {
                    return Err(account);
                }
            }
            ledgers.push(ledger);
        }
        for (group, ledger) in groups().zip(&mut ledgers) {
            group.iter().for_each(|account| ledger.charge(account.id, bytes));
        }
        Ok(())
    }

    /// Like [`try_reserve`](Self::try_reserve), but waits. Dropping the future reserves nothing.
    pub(crate) async fn reserve(accounts: &[Arc<Self>], bytes: usize) {
        let mut attempt = Self::try_reserve(accounts, bytes);
        if let Err(full) = attempt {
            full.budget.ledger.lock().statistics.pauses += 1;
        }
        while let Err(full) = attempt {
            // Listening begins before the attempt that it follows, so no release is missed.
            let own = pin!(full.room.notified());
            let shared = pin!(full.budget.room.notified());
            attempt = Self::try_reserve(accounts, bytes);
            if attempt.is_err_and(|still| std::ptr::eq(still, full)) {
                select(own, shared).await;
            }
        }
    }

    /// Returns a message's bytes. `false` if the account is closed, and the message was discarded.
    pub(crate) fn take(&self, bytes: usize) -> bool {
        self.release(bytes, true)
    }

    /// Gives back a reservation whose message could not be made.
    pub(crate) fn refund(&self, bytes: usize) {
        self.release(bytes, false);
    }

    fn release(&self, bytes: usize, delivered: bool) -> bool {
        let mut guard = self.budget.ledger.lock();
        let ledger = &mut *guard;
        let Some(balance) = ledger.balances.get_mut(&self.id) else { return false };
        balance.bytes -= bytes;
        balance.messages -= 1;
        let empty = balance.messages == 0;
        let resumes = balance.resume_bytes.take_if(|resume| balance.bytes <= *resume).is_some();
        let own_room = (empty && std::mem::take(&mut balance.crowded)) || resumes;
        let settled = empty && balance.feeds_callback;
        ledger.statistics.queued_bytes -= bytes;
        ledger.statistics.delivered_messages += u64::from(delivered);
        let shared_room = self.budget.relieves(ledger);
        drop(guard);
        self.wake(own_room, shared_room, settled);
        true
    }

    /// Discards what is queued and whatever comes later.
    pub(crate) fn close(&self) {
        let mut ledger = self.budget.ledger.lock();
        ledger.close(self.id);
        let shared_room = self.budget.relieves(&mut ledger);
        drop(ledger);
        self.wake(true, shared_room, true);
    }

    fn wake(&self, own_room: bool, shared_room: bool, settled: bool) {
        let budget = &self.budget;
        for (wanted, event) in
            [(own_room, &self.room), (shared_room, &budget.room), (settled, &budget.settled)]
        {
            if wanted {
                event.notify_waiters();
            }
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.budget.ledger.lock().balances.contains_key(&self.id)
    }

    /// Makes shutdown wait for this account to run empty.
    pub(crate) fn feed_callback(&self) {
        let mut ledger = self.budget.ledger.lock();
        ledger.balances.entry(self.id).and_modify(|balance| balance.feeds_callback = true);
        let stopped = ledger.callbacks_stopped;
        drop(ledger);
        if stopped {
            self.close();
        }
    }
}
