//! Exchanges between devices that are not the host: partners meet, and the back end moves the
//! pieces.
//!
//! Replicas that are linked by pieces, however indirectly, form a party. Its lowest member waits
//! for the others, has the whole exchange done, and tells them the outcome. So nothing is ever
//! queued on a device for a partner that may not come.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use futures::future::BoxFuture;
use hlostream_backend::Run;
use hlostream_backend::exchange::{Carrier, End};
use tokio::sync::{mpsc, oneshot};

use super::partners::{Linkage, Partners, absent, party_leaders};
use crate::compile::plan::{Exchange, Step};
use crate::error::{Result, err};
use crate::host::background::offload;

struct Arrival {
    step: usize,
    end: End,
    outcome: oneshot::Sender<Result<()>>,
}

/// One replica's channels to the others in its process.
pub(in crate::backend) struct Meetings {
    index: usize,
    linkage: Linkage,
    carrier: Arc<dyn Carrier>,
    /// By step: the replica that leads this one, or those that this one leads.
    leaders: BTreeMap<usize, usize>,
    followers: BTreeMap<usize, Vec<usize>>,
    to: BTreeMap<usize, mpsc::UnboundedSender<Arrival>>,
    from: BTreeMap<usize, mpsc::UnboundedReceiver<Arrival>>,
}

/// The partners of each of a launch's replicas, which are all in this process.
pub(in crate::backend) fn connect(
    linkage: Linkage,
    devices: usize,
    carrier: Arc<dyn Carrier>,
) -> Vec<Box<dyn Partners>> {
    let alone = |index| Meetings::alone(index, linkage.clone(), carrier.clone());
    let mut all: Vec<_> = (0..devices).map(alone).collect();
    for (at, step) in linkage.plan.steps.iter().enumerate() {
        let Step::Exchange(exchange) = step else { continue };
        let members = party_leaders(exchange).into_iter().enumerate();
        for (member, leader) in members.filter(|(member, leader)| member != leader) {
            all[member].leaders.insert(at, leader);
            all[leader].followers.entry(at).or_default().push(member);
            if let Entry::Vacant(vacant) = all[leader].from.entry(member) {
                let (sender, receiver) = mpsc::unbounded_channel();
                vacant.insert(receiver);
                all[member].to.insert(leader, sender);
            }
        }
    }
    all.into_iter().map(|meetings| Box::new(meetings) as _).collect()
}

impl Meetings {
    /// Those of the program's device `index`, which has no partner in this process.
    pub(in crate::backend) fn alone(
        index: usize,
        linkage: Linkage,
        carrier: Arc<dyn Carrier>,
    ) -> Self {
        Self {
            index,
            linkage,
            carrier,
            leaders: BTreeMap::new(),
            followers: BTreeMap::new(),
            to: BTreeMap::new(),
            from: BTreeMap::new(),
        }
    }

    async fn follow(&self, leader: usize, step: usize, end: End) -> Result<()> {
        let (outcome, told) = oneshot::channel();
        let _ = self.to[&leader].send(Arrival { step, end, outcome });
        let told = async { told.await.map_err(|_| absent(leader))? };
        self.linkage.resolver.unless_cancelled(told).await
    }

    async fn lead(&mut self, step: usize, end: End) -> Result<()> {
        let mut ends = vec![end];
        let mut waiting = Vec::new();
        for &member in self.followers.get(&step).into_iter().flatten() {
            let from = self.from.get_mut(&member).ok_or_else(|| absent(member))?;
            let arrival = async {
                let arrival = from.recv().await.filter(|arrival| arrival.step == step);
                arrival.ok_or_else(|| absent(member))
            };
            let arrival = self.linkage.resolver.unless_cancelled(arrival).await?;
            ends.push(arrival.end);
            waiting.push(arrival.outcome);
        }

        let Linkage { plan, resolver, .. } = self.linkage.clone();
        let carrier = self.carrier.clone();
        // It is awaited to its end, so that the memory is free before the launch's token resolves.
        let outcome = offload(move || match &plan.steps[step] {
            Step::Exchange(exchange) => carrier.carry(exchange, &ends, &|| resolver.check()),
            _ => Err(err!(Internal, "step {step} is not an exchange")),
        })
        .await;
        waiting.into_iter().for_each(|member| drop(member.send(outcome.clone())));
        outcome
    }
}

impl Partners for Meetings {
    fn exchange<'a>(
        &'a mut self,
        step: usize,
        exchange: &'a Exchange,
        run: &'a mut dyn Run,
    ) -> BoxFuture<'a, Result<()>> {
        let end = End::of(self.index, exchange, run);
        match self.leaders.get(&step) {
            Some(&leader) => Box::pin(self.follow(leader, step, end)),
            None => Box::pin(self.lead(step, end)),
        }
    }
}
