//! The process around the runtime: its lock, its objects, and threads for work that may block.
//!
//! Lock order: the host lock comes first. No lock of this crate is held while taking it, or while
//! running a host object's destructor, so code under the host lock may call any API.

pub(crate) mod background;
pub(crate) mod fork;
mod garbage;
mod lock;
#[cfg(test)]
pub(crate) mod model;
mod references;
pub(crate) mod sync;
mod threads;
mod traceback;

pub use garbage::GarbageStatistics;
pub(crate) use lock::block_on;
pub use lock::{HostLock, MutexLock};
pub use references::{Managed, ReferenceManager};
pub use traceback::Traceback;
