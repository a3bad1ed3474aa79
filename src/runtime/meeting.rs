//! Collectives on devices that are not the host: partners meet, and the back end moves the pieces.
//!
//! Replicas that are linked by pieces, however indirectly, form a party. Its lowest member waits for
//! the others, has the whole exchange done, and tells them the outcome. So nothing is ever queued on
//! a device for a partner that may not come.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::replica::Shared;
use crate::backend::End;
use crate::compile::plan::{Exchange, Plan, Step};
use crate::error::{Error, Result, err};
use crate::host::background::offload;

struct Arrival {
    step: usize,
    end: End,
    outcome: oneshot::Sender<Result<()>>,
}

/// One replica's channels. With none, it is alone in its process.
#[derive(Default)]
pub(super) struct Meetings {
    /// By step: the replica that leads this one, or those that this one leads.
    leaders: BTreeMap<usize, usize>,
    followers: BTreeMap<usize, Vec<usize>>,
    to: BTreeMap<usize, mpsc::UnboundedSender<Arrival>>,
    from: BTreeMap<usize, mpsc::UnboundedReceiver<Arrival>>,
}

/// For each device, the lowest member of its party.
fn leaders(exchange: &Exchange) -> Vec<usize> {
    let mut leaders: Vec<usize> = (0..exchange.pieces.len()).collect();
    for (reader, pieces) in exchange.pieces.iter().enumerate() {
        for piece in pieces.iter().flatten() {
            let a = leaders[reader];
            let b = leaders[piece.device];
            leaders.iter_mut().filter(|leader| **leader == a.max(b)).for_each(|l| *l = a.min(b));
        }
    }
    leaders
}

/// The meetings of each replica.
pub(super) fn arrange(plan: &Plan, devices: usize) -> Vec<Meetings> {
    let mut all: Vec<_> = (0..devices).map(|_| Meetings::default()).collect();
    for (at, step) in plan.steps.iter().enumerate().filter(|_| devices > 1) {
        let Step::Exchange(exchange) = step else { continue };
        for (member, leader) in leaders(exchange).into_iter().enumerate().filter(|(m, l)| m != l) {
            all[member].leaders.insert(at, leader);
            all[leader].followers.entry(at).or_default().push(member);
            if let Entry::Vacant(vacant) = all[leader].from.entry(member) {
                let (sender, receiver) = mpsc::unbounded_channel();
                vacant.insert(receiver);
                all[member].to.insert(leader, sender);
            }
        }
    }
    all
}

fn absent(device: usize) -> Error {
    err!(InvalidProgram, "device {device} did not reach this collective")
}

impl Meetings {
    /// Takes part in the exchange at `step`. The replica's run must be idle.
    pub(super) async fn attend(
        &mut self,
        shared: &Arc<Shared>,
        step: usize,
        end: End,
    ) -> Result<()> {
        if let Some(&leader) = self.leaders.get(&step) {
            let (outcome, told) = oneshot::channel();
            let _ = self.to[&leader].send(Arrival { step, end, outcome });
            let told = async { told.await.map_err(|_| absent(leader))? };
            return shared.resolver.unless_cancelled(told).await;
        }
        let mut ends = vec![end];
        let mut waiting = Vec::new();
        for &member in self.followers.get(&step).into_iter().flatten() {
            let from = self.from.get_mut(&member).ok_or_else(|| absent(member))?;
            let arrival = async {
                from.recv().await.filter(|a| a.step == step).ok_or_else(|| absent(member))
            };
            let arrival = shared.resolver.unless_cancelled(arrival).await?;
            ends.push(arrival.end);
            waiting.push(arrival.outcome);
        }
        let shared = shared.clone();
        // It is awaited to its end, so that the memory is free before the launch's token resolves.
        let outcome = offload(move || match &shared.compiled.plan().steps[step] {
            Step::Exchange(exchange) => {
                shared.state.backend.exchange(exchange, &ends, &|| shared.resolver.check())
            }
            _ => Err(err!(Internal, "step {step} is not an exchange")),
        })
        .await;
        waiting.into_iter().for_each(|member| drop(member.send(outcome.clone())));
        outcome
    }
}
