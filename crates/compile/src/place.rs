//! Where things lie in an execution's memory.

use hlostream_ir::tensor::Shape;

/// One of the allocations that an execution works on. Only results and the arena are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    Argument(usize),
    Constant(usize),
    Result(usize),
    Arena,
    /// A buffer that has no memory yet. A finished plan has none.
    Draft(usize),
}

/// A byte within an execution's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub base: Base,
    pub offset_bytes: usize,
}

/// A dense, row-major tensor within an execution's memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlanSlot {
    pub place: Place,
    pub shape: Shape,
}
