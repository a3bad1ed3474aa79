//! One execution's part in the batching.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use hlostream_ir::error::{Result, err};
use hlostream_pool::Task;

use super::meeting::{GroupKey, GroupMember, Meeting, PATIENCE, Verdict};

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Away,
    /// On its way, with the time spent on kernels since its last product.
    Expected(Duration),
    /// Too long on its way; away until it arrives.
    Late,
    Waiting {
        since: Instant,
    },
}

pub(crate) struct BatchTicket<W> {
    meeting: Arc<Meeting<W>>,
    id: u64,
    task: Option<Arc<dyn Task>>,
    status: Status,
}

impl<W> BatchTicket<W> {
    pub(super) fn new(meeting: Arc<Meeting<W>>, task: Option<Arc<dyn Task>>) -> Self {
        meeting.present.fetch_add(1, Relaxed);
        let mut state = meeting.state.lock();
        state.next_id += 1;
        let id = state.next_id;
        drop(state);
        Self { meeting, id, task, status: Status::Away }
    }

    /// This ticket, unless no other execution exists or the meeting is crowded; then it steps out.
    pub(crate) fn in_company(&mut self) -> Option<&mut Self> {
        let is_waiting = matches!(self.status, Status::Waiting { .. });
        if is_waiting || self.meeting.present.load(Relaxed) > 1 && !self.meeting.is_crowded() {
            return Some(self);
        }
        if self.status != Status::Late {
            self.park();
        }
        None
    }

    /// Has others wait for this execution, unless it is late.
    pub(super) fn set_out(&mut self) {
        if self.status == Status::Away {
            self.meeting.state.lock().expected.insert(self.id);
            self.status = Status::Expected(Duration::ZERO);
        }
    }

    /// Runs kernels that are not shared, as an execution on its way to a product.
    pub(crate) fn travel<T>(&mut self, kernels: impl FnOnce() -> T) -> T {
        self.set_out();
        let Status::Expected(earlier) = self.status else { return kernels() };
        let start = Instant::now();
        self.meeting.computing.fetch_add(1, Relaxed);
        let outcome = kernels();
        self.meeting.computing.fetch_sub(1, Relaxed);
        match earlier + start.elapsed() {
            spent if spent < PATIENCE => self.status = Status::Expected(spent),
            _ => self.withdraw(Status::Late),
        }
        outcome
    }

    pub(crate) fn park(&mut self) {
        self.withdraw(Status::Away);
    }

    fn withdraw(&mut self, status: Status) {
        if matches!(std::mem::replace(&mut self.status, status), Status::Away | Status::Late) {
            return;
        }
        let mut state = self.meeting.state.lock();
        state.remove(self.id);
        let leader = state.leader();
        drop(state);
        leader.into_iter().for_each(Waker::wake);
    }

    /// Has a product done, by `multiply` on this thread or by another execution. `multiply` may be
    /// given other executions' work, with the task to do it for, and must be safe to repeat.
    pub(crate) fn poll_product(
        &mut self,
        waker: &Waker,
        key: GroupKey,
        work: impl Fn() -> W,
        mut multiply: impl FnMut(&Arc<dyn Task>, &[GroupMember<W>]) -> Result<()>,
    ) -> Poll<Result<()>> {
        let member = || GroupMember {
            work: work(),
            id: self.id,
            task: self.task.clone(),
            waker: waker.clone(),
        };
        let mut state = self.meeting.state.lock();
        let since = match self.status {
            Status::Waiting { since } => since,
            _ => {
                state.join(key, member());
                Instant::now()
            }
        };
        self.status = Status::Waiting { since };
        if let Some(members) = self.meeting.take_due(&mut state) {
            drop(state);
            RunningGroup { ticket: self, members, outcome: None }.run(&mut multiply);
            state = self.meeting.state.lock();
        }

        if matches!(state.verdicts.get(&self.id), None | Some(Verdict::Running)) {
            let is_watched = std::mem::replace(&mut state.is_watched, true);
            drop(state);
            if !is_watched {
                (self.meeting.watch)(self.meeting.clone());
            }
            return Poll::Pending;
        }
        state.note_lost_time(since);
        let verdict = state.verdicts.remove(&self.id);
        drop(state);
        if let Some(Verdict::Done(outcome)) = verdict {
            self.status = Status::Expected(Duration::ZERO);
            return Poll::Ready(outcome);
        }
        let alone = [member()];
        self.status = Status::Away;
        Poll::Ready(multiply(&self.together_with(&[]), &alone))
    }

    fn together_with(&self, members: &[GroupMember<W>]) -> Arc<dyn Task> {
        let tasks = members.iter().map(|member| &member.task).chain([&self.task]);
        Arc::new(Everyone(tasks.flatten().cloned().collect()))
    }
}

impl<W> Drop for BatchTicket<W> {
    fn drop(&mut self) {
        self.withdraw(Status::Away);
        self.meeting.present.fetch_sub(1, Relaxed);
    }
}

/// A group being run. Dropping it, even in a panic, sends its members on.
struct RunningGroup<'a, W> {
    ticket: &'a BatchTicket<W>,
    members: Vec<GroupMember<W>>,
    /// `None` if it was cut short.
    outcome: Option<Result<()>>,
}

impl<W> RunningGroup<'_, W> {
    fn run(mut self, multiply: &mut impl FnMut(&Arc<dyn Task>, &[GroupMember<W>]) -> Result<()>) {
        let everyone = self.ticket.together_with(&self.members);
        let outcome = multiply(&everyone, &self.members);
        self.outcome = everyone.check().is_ok().then_some(outcome);
    }
}

impl<W> Drop for RunningGroup<'_, W> {
    fn drop(&mut self) {
        let panicked = || Err(err!(Internal, "a shared product panicked"));
        let outcome = self.outcome.take().or_else(|| std::thread::panicking().then(panicked));
        let mut state = self.ticket.meeting.state.lock();
        state.finish(&self.members, outcome);
        let leader = state.leader();
        drop(state);
        // The members' memory is let go of before any of them can end.
        let others = self.members.drain(..).filter(|member| member.id != self.ticket.id);
        let wakers: Vec<_> = others.map(|member| member.waker).chain(leader).collect();
        wakers.into_iter().for_each(Waker::wake);
    }
}

/// A shared product stops as soon as any of those involved is cancelled. The rest do theirs again.
struct Everyone(Vec<Arc<dyn Task>>);

impl Task for Everyone {
    fn priority(&self) -> usize {
        self.0.first().map_or(1, |task| task.priority())
    }

    fn check(&self) -> Result<()> {
        self.0.iter().try_for_each(|task| task.check())
    }
}
