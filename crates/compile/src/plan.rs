//! A compiled program: a flat list of steps and jumps over pre-planned memory.

use std::ops::Range;
use std::sync::Arc;

use hlostream_ir::tensor::{Literal, Shape};
use hlostream_ir::{Callee, Origin};

use super::kernel::Kernel;
pub use super::place::{Base, Place, PlanSlot};

/// What one device does in one execution. All the devices of a program share one plan.
#[derive(Debug)]
pub struct Plan {
    /// An execution starts at step 0 and ends on reaching `steps.len()`.
    pub steps: Vec<Step>,
    /// Where each step came from.
    pub origins: Vec<Origin>,
    pub arguments: Vec<Shape>,
    pub results: Vec<Shape>,
    /// Pairs of an argument and a result. The result's memory must start out holding the argument
    /// (donated, or else copied), and the steps never mention the argument itself.
    pub aliases: Vec<(usize, usize)>,
    /// Put on each device once, and never written.
    pub constants: Vec<Literal>,
    pub arena_bytes: usize,
    /// In order of their steps: small parts of the arena whose contents are of no use after a kernel.
    pub last_uses: Vec<(usize, Range<usize>)>,
    /// A rough bound on the work of one execution, in nanoseconds on one core. `None` if it loops.
    pub cost_ns: Option<u64>,
}

#[derive(Debug)]
pub enum Step {
    /// The only kind of step that a back end must run.
    Kernel(Kernel),
    Jump {
        to: usize,
    },
    /// Goes on if the byte at `condition` is not zero, and jumps otherwise.
    JumpUnless {
        condition: Place,
        to: usize,
    },
    /// Jumps by the `i32` at `index`; to the last target if it is out of range.
    Switch {
        index: Place,
        targets: Vec<usize>,
    },
    /// Begins so many strands of kernels and jumps, each of which ends at a [`Join`](Self::Join).
    /// None writes what another touches, so they may run at once, and none has a fork of its own.
    Fork {
        strands: usize,
    },
    Join,
    Outfeed {
        consumer: u32,
        tensors: Vec<PlanSlot>,
    },
    Infeed {
        tensors: Vec<PlanSlot>,
    },
    HostCall {
        target: Callee,
        operands: Vec<PlanSlot>,
        results: Vec<PlanSlot>,
    },
    /// See [`hlostream_ir::Op::Fail`].
    Fail {
        message: Arc<str>,
        values: Vec<PlanSlot>,
    },
    /// Stores a random `u64`.
    Seed {
        result: Place,
    },
    /// Stores the device's index within the program as a `u32`.
    DeviceIndex {
        result: Place,
    },
    Exchange(Exchange),
}

/// The one collective: each device copies pieces of its partners' `source` into its own `target`.
/// A device goes on once it has its pieces and its own `source` has been read by all who need it.
#[derive(Debug)]
pub struct Exchange {
    pub source: PlanSlot,
    pub target: PlanSlot,
    pub piece_bytes: usize,
    /// For each device, where the consecutive pieces of its `target` come from. `None` is zeros.
    pub pieces: Vec<Vec<Option<Piece>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    pub device: usize,
    /// Counted in pieces from the start of that device's `source`.
    pub index: usize,
}

impl Step {
    /// The steps to which this one may jump.
    pub fn targets(&self) -> &[usize] {
        match self {
            Self::Jump { to } | Self::JumpUnless { to, .. } => std::slice::from_ref(to),
            Self::Switch { targets, .. } => targets,
            _ => &[],
        }
    }

    pub(crate) fn targets_mut(&mut self) -> &mut [usize] {
        match self {
            Self::Jump { to } | Self::JumpUnless { to, .. } => std::slice::from_mut(to),
            Self::Switch { targets, .. } => targets,
            _ => &mut [],
        }
    }
}

/// The steps of each strand of the fork at `at`, without its join. Any other step has none.
pub fn strands(steps: &[Step], at: usize) -> Vec<Range<usize>> {
    let Step::Fork { strands } = steps[at] else { return Vec::new() };
    let joins = (at..steps.len()).filter(|&step| matches!(steps[step], Step::Join));
    let mut before = at;
    joins.take(strands).map(|join| std::mem::replace(&mut before, join) + 1..join).collect()
}

/// The [`strands`] of each fork.
pub fn forks(steps: &[Step]) -> impl Iterator<Item = Vec<Range<usize>>> {
    (0..steps.len()).map(|at| strands(steps, at)).filter(|strands| !strands.is_empty())
}

/// See [`Plan::cost_ns`].
pub(crate) fn cost_ns(steps: &[Step]) -> Option<u64> {
    steps.iter().enumerate().try_fold(0u64, |total, (index, step)| match step {
        Step::Kernel(kernel) => Some(total.saturating_add(kernel.cost_ns())),
        _ => step.targets().iter().all(|&to| to > index).then_some(total),
    })
}
