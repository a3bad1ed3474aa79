//! This process's membership of MPI's world, from when it first joins until it exits.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::engine::{EngineHandle, GroupCommand};
use super::launch::MpiLaunch;
use super::library::MOST_BYTES;
use super::thread::{EXIT_PATIENCE, serve};
use crate::backend::group::{GroupLaunch, ProcessGroup};
use crate::channel::Resolver;
use crate::error::{Error, Result, ensure, err};
use crate::host::{background, fork};

static WORLD: OnceLock<Result<Arc<World>>> = OnceLock::new();

/// A message that has been asked for. It outlives a caller that stops waiting, so it is never lost.
type AwaitedMessage = Option<oneshot::Receiver<Result<Vec<u8>>>>;

pub(crate) struct World {
    rank: usize,
    handle: &'static EngineHandle,
    thread: Mutex<Option<JoinHandle<()>>>,
    next_launch: AtomicU64,
    /// One for each rank.
    awaited: Vec<tokio::sync::Mutex<AwaitedMessage>>,
}

fn exiting() -> Error {
    err!(Closed, "the process is exiting")
}

impl World {
    /// The first call starts MPI, and blocks until every process has.
    pub(crate) fn join() -> Result<Arc<Self>> {
        // This also has forks noticed from now on.
        background::handle()?;
        WORLD.get_or_init(|| Self::start().map(Arc::new)).clone()
    }

    fn start() -> Result<Self> {
        let (started, engine) = mpsc::channel();
        let thread = std::thread::Builder::new().name("hlostream-mpi".into());
        let thread = thread.spawn(move || serve(started));
        let thread = thread.map_err(|error| err!(Io, "cannot start a thread: {error}"))?;
        let handle = engine.recv().map_err(|_| err!(Internal, "MPI did not start"))??;

        // SAFETY: the handler uses only statics, and does not unwind. It is registered after MPI's
        // own, so it runs before them.
        unsafe { libc::atexit(leave_at_exit) };

        let engine = handle.engine.lock();
        Ok(Self {
            rank: engine.mpi.rank,
            handle,
            thread: Mutex::new(Some(thread)),
            next_launch: AtomicU64::new(0),
            awaited: (0..engine.mpi.size).map(|_| Default::default()).collect(),
        })
    }

    fn check_rank(&self, rank: usize) -> Result<()> {
        fork::check()?;
        let size = self.size();
        ensure!(rank < size, InvalidArgument, "there is no rank {rank} in a group of {size}");
        Ok(())
    }

    pub(crate) async fn send(&self, to: usize, bytes: Vec<u8>) -> Result<()> {
        self.check_rank(to)?;
        let length = bytes.len();
        ensure!(
            length <= MOST_BYTES,
            LimitExceeded,
            "a message of {length} bytes is 2 GiB or more"
        );

        let (reply, taken) = oneshot::channel();
        self.handle.command(GroupCommand::Send { to, bytes, reply });
        taken.await.map_err(|_| exiting())?
    }

    pub(crate) async fn receive(&self, from: usize) -> Result<Vec<u8>> {
        self.check_rank(from)?;
        let mut awaited = self.awaited[from].lock().await;
        let message = awaited.get_or_insert_with(|| {
            let (reply, message) = oneshot::channel();
            self.handle.command(GroupCommand::Receive { from, reply });
            message
        });

        let message = message.await;
        *awaited = None;
        message.map_err(|_| exiting())?
    }
}

impl ProcessGroup for World {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.awaited.len()
    }

    fn enrol(&self, resolver: &Arc<Resolver>) -> Arc<dyn GroupLaunch> {
        let number = self.next_launch.fetch_add(1, Relaxed);
        Arc::new(MpiLaunch::new(self.handle, number, resolver.clone()))
    }

    /// It counts as a launch that has failed, which keeps the processes in step.
    fn refuse(&self, reason: &Error) {
        if !fork::is_child() {
            let launch = self.next_launch.fetch_add(1, Relaxed);
            self.handle.command(GroupCommand::Fail { launch, reason: reason.clone() });
        }
    }
}

/// Tells the other processes that this one is leaving, waits until they all are, and ends MPI.
extern "C" fn leave_at_exit() {
    let Some(Ok(world)) = WORLD.get().filter(|_| !fork::is_child()) else { return };
    // If MPI itself is ending the process, this very thread has the lock.
    if world.handle.engine.try_lock_for(EXIT_PATIENCE).is_none() {
        return;
    }
    world.handle.command(GroupCommand::Leave);
    if let Some(thread) = world.thread.lock().take() {
        let _ = thread.join();
    }
}
