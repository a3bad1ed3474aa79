//! The small all-gather in which every process says where it is, and the verdict on its answers.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};

use super::library::{MpiLibrary, Operations, Tag, WorldCollective};
use crate::backend::exchange::partners::party_leaders;
use crate::compile::plan::{Plan, Step};
use crate::error::{Error, err};

/// The longest source that travels within an answer, which then fills one cache line.
pub(super) const CARRIED_BYTES: usize = 48;

/// Where a process is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// It is ready for the exchange at this step, and will do its part whatever happens.
    AtExchange(usize),
    Succeeded,
    /// It, or another that has failed, has sent every process the reason.
    Failed,
    /// It makes no more launches.
    Leaving,
    /// It is leaving, and has nothing in flight.
    Gone,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Answer {
    program: u64,
    /// A step, or below zero for the other standings.
    standing: i64,
    pub carried: [u8; CARRIED_BYTES],
}

impl Answer {
    pub(super) fn new(program: u64, standing: Standing) -> Self {
        let standing = match standing {
            Standing::AtExchange(step) => step as i64,
            Standing::Succeeded => -1,
            Standing::Failed => -2,
            Standing::Leaving => -3,
            Standing::Gone => -4,
        };
        Self { program, standing, carried: [0; CARRIED_BYTES] }
    }

    pub(super) fn standing(&self) -> Standing {
        match self.standing {
            step @ 0.. => Standing::AtExchange(step as usize),
            -1 => Standing::Succeeded,
            -2 => Standing::Failed,
            -3 => Standing::Leaving,
            _ => Standing::Gone,
        }
    }

    pub(super) fn is_leaving(&self) -> bool {
        matches!(self.standing(), Standing::Leaving | Standing::Gone)
    }
}

/// The memory of a process's roll calls. It is never freed, since MPI may be using it.
pub(super) struct RollCall {
    own: &'static mut Answer,
    all: &'static mut [Answer],
    operations: Operations,
    is_under_way: bool,
}

impl RollCall {
    pub(super) fn new(size: usize) -> Self {
        Self {
            own: Box::leak(Box::new(Answer::zeroed())),
            all: vec![Answer::zeroed(); size].leak(),
            operations: Operations::default(),
            is_under_way: false,
        }
    }

    pub(super) fn begin(&mut self, mpi: &mut MpiLibrary, answer: Answer) {
        const BYTES: usize = size_of::<Answer>();

        assert!(!self.is_under_way, "roll calls follow each other");
        self.is_under_way = true;
        *self.own = answer;
        self.all[mpi.rank] = answer;

        let operations = &mut self.operations;
        let own = std::ptr::from_mut(self.own).expose_provenance();
        let all = self.all.as_mut_ptr().expose_provenance();
        // SAFETY: the answers last for ever, and are not touched until the roll call is over. Any
        // other collective comes after a roll call that all have answered, so this is next for all.
        unsafe {
            if mpi.size == 2 {
                // MPI's non-blocking collectives take longer to set up than one swap does to end.
                let other = 1 - mpi.rank;
                mpi.send(operations, own, BYTES, other, Tag::RollCall);
                mpi.receive(operations, all + other * BYTES, BYTES, other, Tag::RollCall);
            } else {
                mpi.collect(operations, WorldCollective::AllGather, own, all, BYTES);
            }
        }
    }

    pub(super) fn own_standing(&self) -> Standing {
        self.own.standing()
    }

    /// Whether every process has answered.
    pub(super) fn is_over(&mut self, mpi: &mut MpiLibrary) -> bool {
        self.is_under_way = !mpi.test(&mut self.operations);
        !self.is_under_way
    }

    /// Every process's answer, by rank.
    pub(super) fn answers(&self) -> &[Answer] {
        assert!(!self.is_under_way, "MPI is writing the answers");
        self.all
    }
}

/// What follows from a roll call for one process. All but the first two are the same for all.
#[derive(Debug)]
pub(super) enum RollCallVerdict {
    /// Its partners are at its exchange.
    Exchange,
    /// Other processes have an exchange to do first.
    AskAgain,
    Succeeded,
    /// The launch has failed, for the reason in a notice.
    Failed,
    /// The launch cannot go on.
    Mismatch(Error),
    /// This process has left the group.
    Left(usize),
}

/// The verdict for the process `rank`. It has a `plan` unless it has failed or is leaving.
pub(super) fn judge(answers: &[Answer], rank: usize, plan: Option<&Plan>) -> RollCallVerdict {
    if let Some(leaver) = answers.iter().position(Answer::is_leaving) {
        return RollCallVerdict::Left(leaver);
    }
    let has_failure = answers.iter().any(|answer| answer.standing() == Standing::Failed);
    let Some(plan) = plan.filter(|_| !has_failure) else { return RollCallVerdict::Failed };

    let first = &answers[0];
    if let Some(other) = answers.iter().position(|answer| answer.program != first.program) {
        return RollCallVerdict::Mismatch(err!(
            InvalidArgument,
            "ranks 0 and {other} have launched different programs"
        ));
    }
    match first.standing() {
        standing if answers.iter().any(|answer| answer.standing() != standing) => {
            judge_parties(answers, rank, plan)
        }
        Standing::Succeeded => RollCallVerdict::Succeeded,
        _ => RollCallVerdict::Exchange,
    }
}

/// The verdict when the processes are at different steps, as parties that exchange only among
/// themselves may be.
fn judge_parties(answers: &[Answer], rank: usize, plan: &Plan) -> RollCallVerdict {
    let mut leaders_by_step = BTreeMap::new();
    let mut stuck = None;
    let mut any_can_go = false;
    for (waiter, answer) in answers.iter().enumerate() {
        let Standing::AtExchange(step) = answer.standing() else { continue };
        let Some(Step::Exchange(exchange)) = plan.steps.get(step) else { continue };
        let leaders = leaders_by_step.entry(step).or_insert_with(|| party_leaders(exchange));

        let mut party = (0..answers.len()).filter(|&member| leaders[member] == leaders[waiter]);
        match party.find(|&member| answers[member].standing() != answer.standing()) {
            None if waiter == rank => return RollCallVerdict::Exchange,
            None => any_can_go = true,
            Some(absent) => _ = stuck.get_or_insert((waiter, absent)),
        }
    }

    match stuck {
        _ if any_can_go => RollCallVerdict::AskAgain,
        Some((waiter, absent)) => RollCallVerdict::Mismatch(err!(
            InvalidProgram,
            "device {absent} did not reach the collective at which device {waiter} waits"
        )),
        None => RollCallVerdict::Mismatch(err!(Internal, "the processes have different plans")),
    }
}
