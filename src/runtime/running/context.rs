//! What the replicas of one launch share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tracing::Instrument;

use super::profile::Profile;
use crate::backend::exchange::Linkage;
use crate::channel::{Functions, Resolver};
use crate::error::Result;
use crate::runtime::program::compiled::Compiled;
use crate::runtime::state::client_state::ClientState;
use crate::runtime::state::supply::Claim;

pub(super) struct LaunchContext {
    pub state: Arc<ClientState>,
    pub id: u64,
    pub resolver: Arc<Resolver>,
    pub compiled: Arc<Compiled>,
    pub functions: Arc<Functions>,
    pub profile: Option<Profile>,
    pub claim: Claim,
    /// Whether the launch has logged its one warning about a full queue.
    pub warned: AtomicBool,
    /// How many of its devices have not finished.
    pub unfinished: AtomicUsize,
}

impl LaunchContext {
    /// Waits for something outside the launch, unless the launch is cancelled first.
    pub(super) async fn park<T>(
        &self,
        reason: &'static str,
        wait: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let _pause = self.claim.pause();
        self.resolver.unless_cancelled(wait).instrument(tracing::debug_span!("park", reason)).await
    }

    /// What a back end needs to connect the replicas.
    pub(super) fn linkage(&self) -> Linkage {
        Linkage {
            plan: self.compiled.parts.plan.clone(),
            resolver: self.resolver.clone(),
            staging: self.state.staging.clone(),
        }
    }
}
