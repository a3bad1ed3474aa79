//! The groups that wait, and the rules for which one runs when.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::{Duration, Instant};

use hlostream_ir::error::Result;
use hlostream_pool::Task;
use rustc_hash::{FxHashMap, FxHashSet};

use super::sync::{AtomicBool, AtomicUsize, Mutex};

/// Executions are not waited for once they have spent this long on other kernels, or once none has
/// arrived for this long.
pub(super) const PATIENCE: Duration = Duration::from_millis(2);

/// Two stalls with fewer groups than this between them make a meeting crowded. One alone may be the
/// operating system's doing.
const CALM_GROUPS: usize = 8;
/// A meeting stays crowded for so many times as long as its members lost by waiting.
const CROWDED_FACTOR: u32 = 16;
const LONGEST_CROWDED: Duration = Duration::from_millis(500);

/// The meeting point of a program's executions of one priority.
pub(super) struct Meeting<W> {
    /// The program's products with weights.
    products: usize,
    /// Has [`review`](Self::review) called until that gives `None`.
    pub watch: fn(Arc<Self>),
    /// Executions that exist, for knowing without the lock that one is alone.
    pub present: AtomicUsize,
    /// Expected executions that are in a kernel, and so do not lack a thread.
    pub computing: AtomicUsize,
    /// Whether [`MeetingState::crowded_until`] is set.
    is_crowded: AtomicBool,
    pub state: Mutex<MeetingState<W>>,
}

pub(super) struct MeetingState<W> {
    pub next_id: u64,
    /// Executions on their way to a product.
    pub expected: FxHashSet<u64>,
    /// Oldest first.
    groups: Vec<ProductGroup<W>>,
    is_running: bool,
    /// The execution that has the turn, and for how many more products.
    favoured: Option<(u64, usize)>,
    /// What has become of executions that were taken out of their group, until they look.
    pub verdicts: FxHashMap<u64, Verdict>,
    /// When an execution last arrived, or a group ended.
    progressed: Instant,
    pub is_watched: bool,
    groups_since_stall: usize,
    crowded_until: Option<Instant>,
}

/// What the members of a group have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct GroupKey {
    pub step: usize,
    pub weights_address: usize,
}

struct ProductGroup<W> {
    key: GroupKey,
    members: Vec<GroupMember<W>>,
}

pub(crate) struct GroupMember<W> {
    pub work: W,
    pub(super) id: u64,
    pub(super) task: Option<Arc<dyn Task>>,
    pub(super) waker: Waker,
}

pub(super) enum Verdict {
    Running,
    Done(Result<()>),
    /// It must do the product by itself.
    Dismissed,
}

impl<W> Default for MeetingState<W> {
    fn default() -> Self {
        Self {
            next_id: 0,
            expected: FxHashSet::default(),
            groups: Vec::new(),
            is_running: false,
            favoured: None,
            verdicts: FxHashMap::default(),
            progressed: Instant::now(),
            is_watched: false,
            groups_since_stall: CALM_GROUPS,
            crowded_until: None,
        }
    }
}

impl<W> MeetingState<W> {
    pub(super) fn join(&mut self, key: GroupKey, member: GroupMember<W>) {
        self.expected.remove(&member.id);
        self.progressed = Instant::now();
        match self.groups.iter_mut().find(|group| group.key == key) {
            Some(group) => group.members.push(member),
            None => self.groups.push(ProductGroup { key, members: vec![member] }),
        }
    }

    /// Forgets an execution, wherever it is.
    pub(super) fn remove(&mut self, id: u64) {
        self.expected.remove(&id);
        self.verdicts.remove(&id);
        self.groups.iter_mut().for_each(|group| group.members.retain(|member| member.id != id));
        self.groups.retain(|group| !group.members.is_empty());
    }

    /// The group whose turn it is, once nobody else is expected.
    fn due(&self) -> Option<usize> {
        if self.is_running || !self.expected.is_empty() || self.groups.is_empty() {
            return None;
        }
        let (favoured, _) = self.favoured.filter(|&(_, left)| left > 0).unzip();
        let has_turn =
            |group: &ProductGroup<W>| group.members.iter().any(|m| Some(m.id) == favoured);
        Some(self.groups.iter().position(has_turn).unwrap_or(0))
    }

    /// Whom to wake so that a group that is due gets run.
    pub(super) fn leader(&self) -> Option<Waker> {
        self.due().map(|at| self.groups[at].members[0].waker.clone())
    }

    /// Ends the run of a group. Its members are expected at their next product from now on.
    pub(super) fn finish(&mut self, members: &[GroupMember<W>], outcome: Option<Result<()>>) {
        for member in members {
            let Some(verdict) = self.verdicts.get_mut(&member.id) else { continue };
            *verdict = outcome.clone().map_or(Verdict::Dismissed, Verdict::Done);
            self.expected.extend(outcome.is_some().then_some(member.id));
        }
        self.is_running = false;
        self.progressed = Instant::now();
    }

    /// Takes the `chosen` members out of their groups, to go on by themselves.
    fn dismiss(&mut self, chosen: impl Fn(&GroupMember<W>) -> bool) -> Vec<Waker> {
        let mut wakers = Vec::new();
        for group in &mut self.groups {
            for member in group.members.extract_if(.., |member| chosen(member)) {
                self.verdicts.insert(member.id, Verdict::Dismissed);
                wakers.push(member.waker);
            }
        }
        self.groups.retain(|group| !group.members.is_empty());
        wakers
    }

    /// If the meeting is crowded, keeps it so for long enough to make up for a wait.
    pub(super) fn note_lost_time(&mut self, since: Instant) {
        if let Some(until) = &mut self.crowded_until {
            let now = Instant::now();
            *until = (*until).max(now + ((now - since) * CROWDED_FACTOR).min(LONGEST_CROWDED));
        }
    }
}

impl<W> Meeting<W> {
    pub(super) fn new(products: usize, watch: fn(Arc<Self>)) -> Arc<Self> {
        Arc::new(Self {
            products,
            watch,
            present: AtomicUsize::default(),
            computing: AtomicUsize::default(),
            is_crowded: AtomicBool::default(),
            state: Mutex::default(),
        })
    }

    pub(super) fn is_crowded(&self) -> bool {
        if !self.is_crowded.load(Relaxed) {
            return false;
        }
        let mut state = self.state.lock();
        state.crowded_until.take_if(|until| *until <= Instant::now());
        self.is_crowded.store(state.crowded_until.is_some(), Relaxed);
        state.crowded_until.is_some()
    }

    /// The members of the group that is due. The caller must run it, and then call `finish`.
    pub(super) fn take_due(&self, state: &mut MeetingState<W>) -> Option<Vec<GroupMember<W>>> {
        let members = state.groups.remove(state.due()?).members;
        state.favoured = match state.favoured {
            Some((id, left @ 1..)) if members.iter().any(|member| member.id == id) => {
                Some((id, left - 1))
            }
            _ => Some((members[0].id, self.products)),
        };
        state.verdicts.extend(members.iter().map(|member| (member.id, Verdict::Running)));
        state.is_running = true;
        state.groups_since_stall = state.groups_since_stall.saturating_add(1);
        Some(members)
    }

    /// Releases cancelled members, and stops waiting for executions that are late. Says when to do
    /// so again, unless nobody waits any more.
    pub(super) fn review(&self, now: Instant) -> Option<Instant> {
        let mut state = self.state.lock();
        let is_cancelled = |m: &GroupMember<W>| m.task.as_ref().is_some_and(|t| t.check().is_err());
        let mut wakers = state.dismiss(is_cancelled);

        let deadline = state.progressed + PATIENCE;
        let is_overdue = now >= deadline;
        let is_stalled = is_overdue && !state.is_running && !state.groups.is_empty();
        if is_stalled {
            state.expected.clear();
            let lacks_threads = self.computing.load(Relaxed) == 0;
            if lacks_threads && std::mem::take(&mut state.groups_since_stall) < CALM_GROUPS {
                state.crowded_until = Some(now + PATIENCE * CROWDED_FACTOR);
                self.is_crowded.store(true, Relaxed);
                wakers.extend(state.dismiss(|_| true));
            }
        }
        if is_stalled || !wakers.is_empty() {
            wakers.extend(state.leader());
        }
        state.is_watched = !is_overdue || !state.groups.is_empty();
        let next = state.is_watched.then_some(if is_overdue { now + PATIENCE } else { deadline });
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
        next
    }
}
