//! Running a compile on a thread for compiles, for as long as it is wanted.

use std::sync::Arc;
use std::time::Duration;

use crate::error::Result;
use crate::host::background;
use crate::pool::{self, Task};
use crate::runtime::state::client_state::ClientState;
use crate::runtime::state::demand::Demand;

/// How long a compile that has begun goes on after its last waiter has left. Without this, requests
/// whose timeouts are shorter than the compile could never succeed, however often they were retried.
const GRACE: Duration = Duration::from_secs(1);

/// Has `compile` called on a thread for compiles, where [`pool::check`] fails once there is no
/// `demand` for it or the client has stopped. That may be so from the start.
pub(super) fn queue_compile(
    demand: &Arc<Demand>,
    state: &Arc<ClientState>,
    compile: impl FnOnce(&ClientState) + Send + 'static,
) -> Result<()> {
    let task = Arc::new(CompileTask { demand: demand.clone(), state: state.clone() });
    let span = tracing::Span::current();
    background::queue_compile(move || {
        let _span = span.enter();
        let _counted = task.state.compiles.subscribe();
        // One that has not begun gets no grace.
        let _ = task.demand.check(Duration::ZERO);
        pool::on_behalf_of(&(task.clone() as Arc<dyn Task>), || compile(&task.state));
    })
}

struct CompileTask {
    demand: Arc<Demand>,
    state: Arc<ClientState>,
}

impl Task for CompileTask {
    fn priority(&self) -> usize {
        0
    }

    fn check(&self) -> Result<()> {
        self.state.stopped.get().map_or(Ok(()), |reason| Err(reason.clone()))?;
        self.demand.check(GRACE)
    }
}
