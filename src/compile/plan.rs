//! A compiled program: a flat list of steps and jumps over pre-planned memory.

use super::kernel::Kernel;
use crate::ir::{Callee, Origin};
use crate::tensor::{Literal, Shape};

/// What one device does in one execution. All the devices of a program share one plan.
#[derive(Debug)]
pub(crate) struct Plan {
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
    /// A rough bound on the work of one execution, in nanoseconds on one core. `None` if it loops.
    pub cost_ns: Option<u64>,
}

/// One of the allocations that an execution works on. Only results and the arena are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Base {
    Argument(usize),
    Constant(usize),
    Result(usize),
    Arena,
    /// A buffer that has no memory yet. A finished plan has none.
    Draft(usize),
}

/// A byte within an execution's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub base: Base,
    pub offset_bytes: usize,
}

/// A dense, row-major tensor within an execution's memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Slot {
    pub place: Place,
    pub shape: Shape,
}

#[derive(Debug)]
pub(crate) enum Step {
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
    Outfeed {
        consumer: u32,
        tensors: Vec<Slot>,
    },
    Infeed {
        tensors: Vec<Slot>,
    },
    HostCall {
        target: Callee,
        operands: Vec<Slot>,
        results: Vec<Slot>,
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
pub(crate) struct Exchange {
    pub source: Slot,
    pub target: Slot,
    pub piece_bytes: usize,
    /// For each device, where the consecutive pieces of its `target` come from. `None` is zeros.
    pub pieces: Vec<Vec<Option<Piece>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Piece {
    pub device: usize,
    /// Counted in pieces from the start of that device's `source`.
    pub index: usize,
}

impl Step {
    /// The steps to which this one may jump.
    pub(crate) fn targets(&self) -> &[usize] {
        match self {
            Self::Jump { to } | Self::JumpUnless { to, .. } => std::slice::from_ref(to),
            Self::Switch { targets, .. } => targets,
            _ => &[],
        }
    }

    pub(super) fn targets_mut(&mut self) -> &mut [usize] {
        match self {
            Self::Jump { to } | Self::JumpUnless { to, .. } => std::slice::from_mut(to),
            Self::Switch { targets, .. } => targets,
            _ => &mut [],
        }
    }
}

/// See [`Plan::cost_ns`].
pub(super) fn cost_ns(steps: &[Step]) -> Option<u64> {
    steps.iter().enumerate().try_fold(0u64, |total, (index, step)| match step {
        Step::Kernel(kernel) => Some(total.saturating_add(kernel.cost_ns())),
        _ => step.targets().iter().all(|&to| to > index).then_some(total),
    })
}
