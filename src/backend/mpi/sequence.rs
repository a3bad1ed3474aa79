//! This process's way through the group's launches, one roll call after another.
//!
//! It goes on whether or not an execution waits for it. So an execution that is cancelled can leave
//! at once, and its process still does all that it has told the others it would.

use std::collections::BTreeMap;
use std::sync::Arc;

use hlostream_backend::exchange::End;
use rustc_hash::FxHashMap;
use tokio::sync::{SetOnce, oneshot};

use super::library::{MpiLibrary, Operations};
use super::notices::{Notices, has_left};
use super::roll_call::{Answer, RollCall, RollCallVerdict, Standing, judge};
use super::transfer::{self, PieceRoute};
use crate::channel::Resolver;
use crate::compile::plan::{Exchange, Plan, Step};
use crate::error::{Error, Result, err};

/// Routes are worked out afresh after this many, so that those of old programs are not kept.
const MOST_ROUTES: usize = 1 << 12;

/// How the sequence reaches a launch's execution.
pub(super) struct LaunchSignals {
    pub number: u64,
    pub resolver: Arc<Resolver>,
    /// Set when the earlier launches have ended.
    pub turn: SetOnce<()>,
    /// Set when all processes know how it has ended.
    pub outcome: SetOnce<Result<()>>,
}

/// What is known of a launch that has not ended everywhere.
#[derive(Default)]
struct LaunchRecord {
    /// A launch that was refused has none.
    signals: Option<Arc<LaunchSignals>>,
    program: u64,
    plan: Option<Arc<Plan>>,
    /// How it has ended in this process.
    ending: Option<Result<()>>,
}

/// An exchange that the current launch has come to.
struct WantedExchange {
    step: usize,
    end: End,
    /// Dropped to wake the execution, if that has parked.
    waker: Option<oneshot::Sender<()>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Activity {
    Idle,
    RollCall,
    Transfer,
    /// The launch has failed, and the notice with the reason is on its way.
    AwaitingReason,
    /// MPI may no longer be called.
    Closed,
}

/// How far this process is on its way out of the group.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ExitStage {
    Staying,
    Leaving,
    AllAreLeaving,
    /// All are leaving, and this one has nothing in flight.
    Gone,
}

pub(super) struct Sequence {
    /// The number of the first launch that has not ended everywhere.
    pub current: u64,
    pub activity: Activity,
    pub exit: ExitStage,
    launches: BTreeMap<u64, LaunchRecord>,
    wanted: Option<WantedExchange>,
    /// Why no launch can run any more.
    broken: Option<Error>,
    roll_call: RollCall,
    transfers: Operations,
    /// By program and step.
    routes: FxHashMap<(u64, usize), PieceRoute>,
}

fn exchange_at(plan: &Plan, step: usize) -> &Exchange {
    match &plan.steps[step] {
        Step::Exchange(exchange) => exchange,
        _ => unreachable!("a replica asks only for its plan's exchanges"),
    }
}

impl Sequence {
    pub(super) fn new(size: usize) -> Self {
        Self {
            current: 0,
            activity: Activity::Idle,
            exit: ExitStage::Staying,
            launches: BTreeMap::new(),
            wanted: None,
            broken: None,
            roll_call: RollCall::new(size),
            transfers: Operations::default(),
            routes: FxHashMap::default(),
        }
    }

    /// Notes a launch that is ready to run, and tells it when its turn has come.
    pub(super) fn begin(&mut self, signals: &Arc<LaunchSignals>, program: u64, plan: Arc<Plan>) {
        if let Some(reason) = &self.broken {
            signals.resolver.cancel(reason.clone());
            return;
        }
        let record = self.launches.entry(signals.number).or_default();
        record.signals = Some(signals.clone());
        record.program = program;
        record.plan = Some(plan);
        if signals.number == self.current {
            let _ = signals.turn.set(());
        }
    }

    /// Notes how a launch has ended in this process. It may fail after it has succeeded, which
    /// counts unless the others have heard of the success.
    pub(super) fn end(
        &mut self,
        mpi: &mut MpiLibrary,
        notices: &mut Notices,
        number: u64,
        ending: Result<()>,
    ) {
        if self.broken.is_some() || number < self.current {
            return;
        }
        if let Err(reason) = &ending {
            notices.report_failure(mpi, number, reason);
        }
        self.launches.entry(number).or_default().ending = Some(ending);
    }

    /// Cancels the launches that another process has given up.
    pub(super) fn heed(&self, notices: &Notices) {
        for signals in self.launches.values().filter_map(|record| record.signals.as_ref()) {
            if let Some(reason) = notices.reason(signals.number) {
                signals.resolver.cancel(reason);
            }
        }
    }

    /// Asks for the exchange at `step` of the current launch's plan.
    ///
    /// # Safety
    ///
    /// `end` is of that exchange and of host memory. Its run does not touch that memory while the
    /// sequence [is exchanging](Self::is_exchanging).
    pub(super) unsafe fn want_exchange(&mut self, step: usize, end: End) {
        self.wanted = Some(WantedExchange { step, end, waker: None });
    }

    pub(super) fn is_exchanging(&self) -> bool {
        self.wanted.is_some()
    }

    /// Resolves when the exchange is over or its launch has ended, unless that is so already.
    pub(super) fn exchange_waker(&mut self) -> Option<oneshot::Receiver<()>> {
        let wanted = self.wanted.as_mut()?;
        let (waker, woken) = oneshot::channel();
        wanted.waker = Some(waker);
        Some(woken)
    }

    /// Whether the others may still count on launch `number`: for an exchange, or to succeed.
    pub(super) fn has_promised(&self, number: u64) -> bool {
        number == self.current
            && matches!(self.activity, Activity::RollCall | Activity::Transfer)
            && self.roll_call.own_standing() != Standing::Failed
    }

    /// Whether it waits for others on behalf of a launch, and not just for them to leave.
    pub(super) fn is_within_launch(&self) -> bool {
        self.activity != Activity::Idle
            && !matches!(self.roll_call.own_standing(), Standing::Leaving | Standing::Gone)
    }

    /// Fails every launch from now on. What MPI has begun still goes on to its end.
    pub(super) fn break_off(&mut self, reason: Error) {
        let reason = self.broken.get_or_insert(reason);
        for signals in self.launches.values().filter_map(|record| record.signals.as_ref()) {
            signals.resolver.cancel(reason.clone());
            let _ = signals.outcome.set(Err(reason.clone()));
        }
    }

    /// Does all that it can without waiting, and says whether that was anything.
    pub(super) fn advance(&mut self, mpi: &mut MpiLibrary, notices: &mut Notices) -> bool {
        let mut has_moved = false;
        loop {
            match self.activity {
                Activity::Idle => {
                    let Some(answer) = self.next_answer() else { return has_moved };
                    self.roll_call.begin(mpi, answer);
                    self.activity = Activity::RollCall;
                }
                Activity::RollCall if self.roll_call.is_over(mpi) => {
                    self.activity = Activity::Idle;
                    if self.roll_call.answers()[mpi.rank].is_leaving() {
                        self.note_leavers();
                        return true;
                    }
                    self.follow_verdict(mpi, notices);
                }
                Activity::Transfer if mpi.test(&mut self.transfers) => {
                    self.activity = Activity::Idle;
                    self.wanted = None;
                }
                Activity::AwaitingReason if let Some(reason) = notices.reason(self.current) => {
                    self.activity = Activity::Idle;
                    self.settle(Err(reason), notices);
                }
                _ => return has_moved,
            }
            has_moved = true;
        }
    }

    /// What to say in the next roll call, once there is something.
    fn next_answer(&self) -> Option<Answer> {
        match self.exit {
            ExitStage::Staying if self.broken.is_some() => return None,
            ExitStage::Staying => {}
            ExitStage::Gone => return Some(Answer::new(0, Standing::Gone)),
            _ => return Some(Answer::new(0, Standing::Leaving)),
        }

        let record = self.launches.get(&self.current)?;
        match &record.ending {
            Some(Ok(())) => return Some(Answer::new(record.program, Standing::Succeeded)),
            Some(Err(_)) => return Some(Answer::new(record.program, Standing::Failed)),
            None => {}
        }

        let WantedExchange { step, end, .. } = self.wanted.as_ref()?;
        let exchange = exchange_at(record.plan.as_ref()?, *step);
        let mut answer = Answer::new(record.program, Standing::AtExchange(*step));
        if transfer::is_carried(exchange) {
            // SAFETY: `want_exchange` was given this exchange's end, whose run is held up for it.
            unsafe { transfer::pack(exchange, end, &mut answer) };
        }
        Some(answer)
    }

    fn follow_verdict(&mut self, mpi: &mut MpiLibrary, notices: &mut Notices) {
        let plan = self.launches[&self.current].plan.as_deref();
        match judge(self.roll_call.answers(), mpi.rank, plan) {
            RollCallVerdict::Exchange => self.exchange(mpi),
            RollCallVerdict::AskAgain => {}
            RollCallVerdict::Succeeded => self.settle(Ok(()), notices),
            RollCallVerdict::Failed => self.activity = Activity::AwaitingReason,
            RollCallVerdict::Mismatch(error) => self.settle(Err(error), notices),
            RollCallVerdict::Left(rank) => {
                self.break_off(has_left(rank));
                self.wanted = None;
                self.launches.clear();
            }
        }
    }

    fn exchange(&mut self, mpi: &mut MpiLibrary) {
        let record = &self.launches[&self.current];
        let (Some(plan), Some(WantedExchange { step, end, .. })) = (&record.plan, &self.wanted)
        else {
            unreachable!("only a process that has answered with an exchange is told to do one");
        };
        let exchange = exchange_at(plan, *step);
        if transfer::is_carried(exchange) {
            // SAFETY: `want_exchange` was given this exchange's end, whose run is held up for it.
            unsafe { transfer::unpack(exchange, end, self.roll_call.answers()) };
            self.wanted = None;
            return;
        }

        if self.routes.len() == MOST_ROUTES {
            self.routes.clear();
        }
        let route = self.routes.entry((record.program, *step));
        let route = route.or_insert_with(|| PieceRoute::of(exchange, mpi.rank));
        // SAFETY: the end is kept, and its run held up, until the transfers are over. The partners
        // have had the same verdict.
        unsafe { transfer::begin(mpi, &mut self.transfers, exchange, route, end) };
        self.activity = Activity::Transfer;
    }

    /// Ends the current launch, as every process does after the same roll call.
    fn settle(&mut self, outcome: Result<()>, notices: &mut Notices) {
        // The memory is free before the outcome is set, and that is set before the execution wakes.
        let waker = self.wanted.take().and_then(|wanted| wanted.waker);
        if let Some(signals) = self.launches.remove(&self.current).and_then(|own| own.signals) {
            let _ = signals.outcome.set(outcome);
        }
        drop(waker);

        self.current += 1;
        notices.forget_before(self.current);
        if let Some(next) = self.launches.get(&self.current).and_then(|next| next.signals.as_ref())
        {
            let _ = next.turn.set(());
        }
    }

    /// Begins to leave the group, and so ends every launch.
    pub(super) fn leave(&mut self) {
        self.exit = ExitStage::Leaving;
        self.break_off(err!(Closed, "the process is exiting"));
    }

    fn note_leavers(&mut self) {
        let answers = self.roll_call.answers();
        if answers.iter().all(|answer| answer.standing() == Standing::Gone) {
            self.activity = Activity::Closed;
        } else if self.exit == ExitStage::Leaving && answers.iter().all(Answer::is_leaving) {
            self.exit = ExitStage::AllAreLeaving;
        }
    }
}
