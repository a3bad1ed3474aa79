//! What a back end needs to move the pieces of a collective.

use std::sync::Arc;

use hlostream_compile::plan::{Exchange, PlanSlot};
use hlostream_ir::error::Result;

use super::memory::Allocation;
use super::run::Run;

/// Says whether to go on waiting: an error is the reason to give up.
pub type Patience<'a> = &'a dyn Fn() -> Result<()>;

/// Moves pieces between devices.
pub trait Carrier: Send + Sync {
    /// Does the part of an exchange that falls to `ends`, which are all the partners in this
    /// process, and blocks until it is over. It gives up waiting for another process once
    /// `patience` fails.
    fn carry(&self, exchange: &Exchange, ends: &[End], patience: Patience<'_>) -> Result<()>;
}

/// One device's side of an exchange.
pub struct End {
    /// Its place among the program's devices.
    pub index: usize,
    pub source: PieceMemory,
    pub target: PieceMemory,
}

/// Consecutive pieces in a device's memory, which this keeps alive.
pub struct PieceMemory {
    memory: Arc<Allocation>,
    offset_bytes: usize,
    piece_bytes: usize,
}

impl End {
    pub fn of(index: usize, exchange: &Exchange, run: &dyn Run) -> Self {
        let pieces = |slot: &PlanSlot| PieceMemory {
            memory: run.frame().allocation(slot.place.base).clone(),
            offset_bytes: slot.place.offset_bytes,
            piece_bytes: exchange.piece_bytes,
        };
        Self { index, source: pieces(&exchange.source), target: pieces(&exchange.target) }
    }

    pub fn ordinal(&self) -> usize {
        self.source.memory.ordinal()
    }
}

impl PieceMemory {
    pub fn address(&self, piece: usize) -> usize {
        self.memory.address() + self.offset_bytes + piece * self.piece_bytes
    }
}
