//! Groups of processes, each of which runs one of a program's devices.
//!
//! Every process makes the same launches in the same order, and that order is all that pairs a
//! launch with its partners. So a group's launches run one after another.

use std::sync::Arc;

use futures::future::BoxFuture;
pub(crate) use hlostream_cuda::{GROUP_ID_BYTES, Membership};

use super::exchange::{Linkage, Partners};
use crate::channel::Resolver;
use crate::error::{Error, Result};

/// The group that a client is to be a member of.
pub(crate) enum GroupChoice {
    Nccl(Membership),
    #[cfg(feature = "mpi")]
    Mpi(Arc<dyn ProcessGroup>),
}

/// This process's part in a group. Its methods are quick, and may be called on a tokio worker.
pub(crate) trait ProcessGroup: Send + Sync {
    fn rank(&self) -> usize;

    fn size(&self) -> usize;

    /// Gives a launch the next place in the group's order. The group may cancel it.
    fn enrol(&self, resolver: &Arc<Resolver>) -> Arc<dyn GroupLaunch>;

    /// Says that a launch was refused here, which the other processes may have made.
    fn refuse(&self, reason: &Error);
}

/// This process's part in one launch across a group. Its futures are polled on the compute pool.
pub(crate) trait GroupLaunch: Send + Sync {
    /// Waits for the earlier launches to end. `program` is equal in all processes that have the
    /// same one.
    fn begin(&self, program: u64, linkage: Linkage) -> BoxFuture<'_, Result<Box<dyn Partners>>>;

    /// Takes this process's outcome, whether or not it began, and gives that of the launch.
    fn end(&self, outcome: Result<()>) -> BoxFuture<'_, Result<()>>;
}
