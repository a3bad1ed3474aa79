//! One launch's part in the group, as its execution sees it.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::{BoxFuture, select};
use hlostream_backend::exchange::End;

use super::engine::{EngineHandle, GroupCommand};
use super::sequence::LaunchSignals;
use crate::backend::Run;
use crate::backend::exchange::{Linkage, Partners};
use crate::backend::group::GroupLaunch;
use crate::channel::Resolver;
use crate::compile::plan::Exchange;
use crate::error::{Error, Result, err};
use crate::host::background;

/// How long a launch that has failed waits for the others to answer a roll call that it has already
/// answered. After that its token resolves, but the exchange's memory is kept until they have.
const GRACE: Duration = Duration::from_millis(250);

pub(super) struct MpiLaunch {
    handle: &'static EngineHandle,
    signals: Arc<LaunchSignals>,
    has_ended: AtomicBool,
}

struct MpiPartners {
    handle: &'static EngineHandle,
    signals: Arc<LaunchSignals>,
    rank: usize,
}

impl MpiLaunch {
    pub(super) fn new(handle: &'static EngineHandle, number: u64, resolver: Arc<Resolver>) -> Self {
        let signals = LaunchSignals {
            number,
            resolver,
            turn: Default::default(),
            outcome: Default::default(),
        };
        Self { handle, signals: Arc::new(signals), has_ended: AtomicBool::new(false) }
    }

    /// Tells the sequence how the launch has ended here, and says whether the others may still
    /// count on an earlier answer.
    fn report(&self, ending: Result<()>) -> bool {
        let number = self.signals.number;
        let mut engine = self.handle.engine.lock();
        self.has_ended.store(true, Relaxed);
        engine.end_launch(number, ending);
        self.handle.drive(&mut engine, |sequence| sequence.current != number);
        engine.sequence.has_promised(number)
    }

    async fn outcome(&self) -> Result<()> {
        self.signals.outcome.wait().await.clone()
    }

    /// Fails the launch everywhere, unless all the processes have already said that it succeeded.
    async fn fail(&self, reason: Error) -> Result<()> {
        if self.report(Err(reason.clone())) {
            select(pin!(self.outcome()), pin!(background::sleep(GRACE))).await;
        }
        match self.signals.outcome.get() {
            Some(Ok(())) => Ok(()),
            _ => Err(reason),
        }
    }
}

impl GroupLaunch for MpiLaunch {
    fn begin(&self, program: u64, linkage: Linkage) -> BoxFuture<'_, Result<Box<dyn Partners>>> {
        Box::pin(async move {
            let rank = {
                let engine = &mut *self.handle.engine.lock();
                engine.sequence.begin(&self.signals, program, linkage.plan);
                if let Some(reason) = engine.notices.reason(self.signals.number) {
                    return Err(reason);
                }
                engine.mpi.rank
            };
            self.signals.turn.wait().await;
            Ok(Box::new(MpiPartners { handle: self.handle, signals: self.signals.clone(), rank })
                as _)
        })
    }

    fn end(&self, outcome: Result<()>) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let mut outcome = outcome;
            if outcome.is_ok() {
                self.report(Ok(()));
                outcome = self.signals.resolver.unless_cancelled(self.outcome()).await;
            }
            match outcome {
                Ok(()) => Ok(()),
                Err(reason) => self.fail(reason).await,
            }
        })
    }
}

impl Drop for MpiLaunch {
    fn drop(&mut self) {
        if !*self.has_ended.get_mut() {
            let reason = err!(Internal, "the launch was dropped before it ended");
            self.handle.command(GroupCommand::Fail { launch: self.signals.number, reason });
        }
    }
}

impl MpiPartners {
    /// Fails if the launch has ended in the middle, as all processes then know.
    fn check(&self) -> Result<()> {
        self.signals.outcome.get().cloned().unwrap_or(Ok(()))
    }
}

impl Partners for MpiPartners {
    fn exchange<'a>(
        &'a mut self,
        step: usize,
        exchange: &'a Exchange,
        run: &'a mut dyn Run,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let end = End::of(self.rank, exchange, run);
            let parked = {
                let mut engine = self.handle.engine.lock();
                self.check()?;
                // SAFETY: an MPI group's clients are on the CPU. This future borrows the run until
                // the exchange is over, or else fails, after which the run takes no further step.
                unsafe { engine.sequence.want_exchange(step, end) };
                self.handle.drive(&mut engine, |sequence| !sequence.is_exchanging());
                engine.sequence.exchange_waker()
            };

            if let Some(woken) = parked {
                let woken = async { Ok(woken.await) };
                let _ = self.signals.resolver.unless_cancelled(woken).await?;
            }
            self.check()
        })
    }
}
