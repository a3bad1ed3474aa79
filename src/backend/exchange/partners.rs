//! What a device needs of the others in a collective.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::super::Run;
use crate::channel::Resolver;
use crate::compile::plan::{Exchange, Plan};
use crate::error::{Error, Result, err};
use crate::memory::Staging;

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

/// For each device, the lowest member of its party: those that pieces link, however indirectly.
pub(crate) fn party_leaders(exchange: &Exchange) -> Vec<usize> {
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
pub(crate) fn absent(device: usize) -> Error {
    err!(InvalidProgram, "device {device} did not reach this collective")
}
