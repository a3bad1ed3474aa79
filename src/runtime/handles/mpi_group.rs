//! The processes that MPI has started together.

use std::fmt;
use std::sync::Arc;

use crate::backend::group::ProcessGroup;
use crate::backend::mpi::World;
use crate::error::Result;

/// This process's place among those that `mpirun` has started. It needs the feature `mpi`.
///
/// Give it to [`ClientBuilder::mpi_group`](crate::ClientBuilder::mpi_group) to run programs across
/// them. The process stays a member until it exits. Its partners' launches and messages then fail
/// with `Closed`, and the exit waits until they have all exited too.
///
/// ```no_run
/// use hlostream::{Client, Config, MpiGroup, Program};
///
/// # #[tokio::main] async fn main() -> hlostream::Result<()> {
/// let group = MpiGroup::join()?;
/// let client = Client::builder(Config::default()).mpi_group(&group).build()?;
/// let sum = client.compile(Program::file("all_reduce.mlir")).await?;
/// let outputs = sum.call().args([group.rank() as f32]).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct MpiGroup(pub(super) Arc<World>);

impl MpiGroup {
    /// The first call starts MPI on a thread of its own, and blocks until every process has. A
    /// process that was started alone is a group of one.
    ///
    /// Fails if something else in the process has started MPI.
    pub fn join() -> Result<Self> {
        World::join().map(Self)
    }

    /// This process's number, from 0. It runs that device of each program.
    pub fn rank(&self) -> usize {
        self.0.rank()
    }

    /// How many processes there are.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// Sends bytes to the process `to`, and waits until that [receives](Self::receive) them.
    /// Messages keep their order, and pass whatever launches are running. Once the future has been
    /// polled, dropping it does not take the message back.
    ///
    /// Fails if there is no such rank, it exits first, or the message has 2 GiB or more.
    pub async fn send(&self, to: usize, message: Vec<u8>) -> Result<()> {
        self.0.send(to, message).await
    }

    /// The next message from the process `from`. Dropping the future loses nothing.
    ///
    /// Fails if there is no such rank, or it exits first.
    pub async fn receive(&self, from: usize) -> Result<Vec<u8>> {
        self.0.receive(from).await
    }
}

impl fmt::Debug for MpiGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MpiGroup(rank {} of {})", self.rank(), self.size())
    }
}
