//! Lets executions of one program do their matrix products together, reading the weights once.
//!
//! An execution that reaches a product with weights joins the group waiting at that step for the
//! same weights. When no execution is still on its way to a product, one group is run. Executions
//! that are parked, finished, late or of another priority do not count as on their way, so a lone
//! execution never waits and a stalled one holds up nobody.
//!
//! The turn stays with one execution for a whole pass through the program's products. On that pass
//! its group catches up with any other in the same loop, and from then on they travel as one.
//!
//! Waiting for a group costs a trip through the pool's queue. While other work makes those trips
//! long, the meeting is *crowded*, and every execution does its own products.

mod meeting;
#[cfg(test)]
mod models;
mod sync;
mod ticket;

use std::sync::Arc;
use std::time::Instant;

use hlostream_pool as pool;
use hlostream_pool::background;
use meeting::Meeting;
pub(super) use meeting::{GroupKey, GroupMember};
pub(super) use ticket::BatchTicket;

/// Where one program's executions meet. `W` describes one execution's part in a product.
pub(super) struct Batcher<W> {
    by_priority: [Arc<Meeting<W>>; 3],
}

impl<W: Send + 'static> Batcher<W> {
    /// For a program with so many products that can be shared.
    pub(super) fn new(products: usize) -> Self {
        Self { by_priority: std::array::from_fn(|_| Meeting::new(products, watch)) }
    }

    /// A ticket for the execution that this thread is working for.
    pub(super) fn enter(&self) -> BatchTicket<W> {
        let task = pool::current_task();
        let priority = task.as_ref().map_or(1, |task| task.priority());
        BatchTicket::new(self.by_priority[priority].clone(), task)
    }
}

/// Keeps time for the members that wait, since all the compute threads may be busy.
fn watch<W: Send + 'static>(meeting: Arc<Meeting<W>>) {
    background::spawn(async move {
        while let Some(next) = meeting.review(Instant::now()) {
            background::sleep_until(next).await;
        }
    });
}
