//! How the replicas of a launch exchange pieces of their memory, which is all that a collective is.

pub(super) mod boards;
pub(super) mod meetings;

use std::sync::Arc;

use futures::future::BoxFuture;

use super::Run;
use crate::channel::Resolver;
use crate::compile::plan::{Exchange, Plan, PlanSlot};
use crate::error::{Error, Result, err};
use crate::memory::{Allocation, Staging};

/// What is needed to connect the replicas of one launch.
#[derive(Clone)]
pub(crate) struct Linkage {
    pub plan: Arc<Plan>,
    pub resolver: Arc<Resolver>,
    pub staging: Staging,
}

/// One replica's way to its partners. Dropping it tells them that the replica has ended.
pub(crate) trait Partners: Send {
    /// Does this replica's part in the exchange at `step`, for which `run` must be idle. The future
    /// fails soon after the launch is cancelled, and must be awaited to its end.
    fn exchange<'a>(
        &'a mut self,
        step: usize,
        exchange: &'a Exchange,
        run: &'a mut dyn Run,
    ) -> BoxFuture<'a, Result<()>>;
}

/// One device's side of an exchange.
pub(super) struct End {
    /// Its place among the program's devices.
    pub index: usize,
    pub source: PieceMemory,
    pub target: PieceMemory,
}

/// Consecutive pieces in a device's memory, which this keeps alive.
pub(super) struct PieceMemory {
    memory: Arc<Allocation>,
    offset_bytes: usize,
    piece_bytes: usize,
}

impl End {
    pub(super) fn of(index: usize, exchange: &Exchange, run: &dyn Run) -> Self {
        let pieces = |slot: &PlanSlot| PieceMemory {
            memory: run.frame().allocation(slot.place.base).clone(),
            offset_bytes: slot.place.offset_bytes,
            piece_bytes: exchange.piece_bytes,
        };
        Self { index, source: pieces(&exchange.source), target: pieces(&exchange.target) }
    }

    pub(super) fn ordinal(&self) -> usize {
        self.source.memory.ordinal()
    }
}

impl PieceMemory {
    pub(super) fn address(&self, piece: usize) -> usize {
        self.memory.address() + self.offset_bytes + piece * self.piece_bytes
    }
}

/// For each device, the lowest member of its party: those that pieces link, however indirectly.
pub(super) fn party_leaders(exchange: &Exchange) -> Vec<usize> {
    let mut leaders: Vec<usize> = (0..exchange.pieces.len()).collect();
    for (reader, pieces) in exchange.pieces.iter().enumerate() {
        for piece in pieces.iter().flatten() {
            let lower = leaders[reader].min(leaders[piece.device]);
            let higher = leaders[reader].max(leaders[piece.device]);
            if lower != higher {
                leaders.iter_mut().filter(|own| **own == higher).for_each(|own| *own = lower);
            }
        }
    }
    leaders
}

/// The error of a replica whose partner has ended, or has gone to another exchange.
pub(super) fn absent(device: usize) -> Error {
    err!(InvalidProgram, "device {device} did not reach this collective")
}
