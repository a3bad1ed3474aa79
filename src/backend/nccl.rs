//! A group of processes with a GPU each, joined by NCCL.
//!
//! Each launch follows the one before. After a failure the processes are out of step for good, so
//! every later launch fails as that one did.

use std::future::ready;
use std::sync::Arc;

use futures::future::BoxFuture;
use hlostream_backend::exchange::Carrier;
use parking_lot::Mutex;

use crate::backend::exchange::meetings::Meetings;
use crate::backend::exchange::{Linkage, Partners};
use crate::backend::group::{GroupLaunch, Membership, ProcessGroup};
use crate::channel::{Resolver, Token};
use crate::error::{Error, Result};

pub(in crate::backend) struct NcclGroup {
    membership: Membership,
    carrier: Arc<dyn Carrier>,
    latest: Mutex<Token>,
}

struct NcclLaunch {
    rank: usize,
    carrier: Arc<dyn Carrier>,
    previous: Token,
}

impl NcclGroup {
    pub(in crate::backend) fn new(membership: Membership, carrier: Arc<dyn Carrier>) -> Self {
        Self { membership, carrier, latest: Mutex::default() }
    }
}

impl ProcessGroup for NcclGroup {
    fn rank(&self) -> usize {
        self.membership.rank
    }

    fn size(&self) -> usize {
        self.membership.size
    }

    fn enrol(&self, resolver: &Arc<Resolver>) -> Arc<dyn GroupLaunch> {
        let previous = std::mem::replace(&mut *self.latest.lock(), resolver.token());
        Arc::new(NcclLaunch { rank: self.rank(), carrier: self.carrier.clone(), previous })
    }

    /// The others cannot be told. They wait until this process tries again.
    fn refuse(&self, _reason: &Error) {}
}

impl GroupLaunch for NcclLaunch {
    fn begin(&self, _program: u64, linkage: Linkage) -> BoxFuture<'_, Result<Box<dyn Partners>>> {
        Box::pin(async move {
            self.previous.clone().await?;
            Ok(Box::new(Meetings::alone(self.rank, linkage, self.carrier.clone())) as _)
        })
    }

    fn end(&self, outcome: Result<()>) -> BoxFuture<'_, Result<()>> {
        Box::pin(ready(outcome))
    }
}
